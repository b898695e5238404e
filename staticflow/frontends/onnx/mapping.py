"""Stands in for `onnx.mapping`, which PopART programs import and onnx has dropped."""

from onnx import helper

TENSOR_TYPE_TO_NP_TYPE = {
    code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()
}
NP_TYPE_TO_TENSOR_TYPE = {dtype: code for code, dtype in TENSOR_TYPE_TO_NP_TYPE.items()}
