"""Makes a program's inputs on the IPUs, so that a run needs no feed."""

from __future__ import annotations

from collections.abc import Mapping

from staticflow._engine.graph import TensorType
from staticflow._engine.ops.dtypes import dtype_code
from staticflow._engine.program import Block, Operator

_FLOAT_SOURCES = {2: "gaussian_random", 3: "uniform_random"}
_DISTRIBUTIONS = {"mean": 0.0, "std": 1.0, "min": 0.0, "max": 1.0}


def synthetic_inputs(block: Block, types: Mapping[str, TensorType], mode: int) -> list[Operator]:
    """Return the ops that make the inputs, under `synthetic_data_mode`.

    Integers are zeros in every mode, since nothing else is sure to be a valid index.
    """
    ops = []
    for name, type in types.items():
        op_type = _FLOAT_SOURCES.get(mode if type.is_float else 0, "fill_constant")
        attrs = {"shape": list(type.shape), "dtype": dtype_code(type.dtype), **_DISTRIBUTIONS}
        if reader := next((op for op in block.ops if name in op.input_arg_names), None):
            attrs |= {x: reader.attr(x) for x in ("ipu_index", "ipu_stage") if reader.has_attr(x)}
        ops.append(Operator(block, op_type, {}, {"Out": [name]}, attrs, "synthetic_data_mode"))
    return ops
