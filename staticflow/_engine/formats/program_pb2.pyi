from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ProgramDesc(_message.Message):
    __slots__ = ("blocks", "version")
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    blocks: _containers.RepeatedCompositeFieldContainer[BlockDesc]
    version: Version
    def __init__(self, blocks: _Optional[_Iterable[_Union[BlockDesc, _Mapping]]] = ..., version: _Optional[_Union[Version, _Mapping]] = ...) -> None: ...

class Version(_message.Message):
    __slots__ = ("number", "is_untranslated", "weights_digest")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    IS_UNTRANSLATED_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_DIGEST_FIELD_NUMBER: _ClassVar[int]
    number: int
    is_untranslated: bool
    weights_digest: bytes
    def __init__(self, number: _Optional[int] = ..., is_untranslated: _Optional[bool] = ..., weights_digest: _Optional[bytes] = ...) -> None: ...

class BlockDesc(_message.Message):
    __slots__ = ("index", "parent_index", "vars", "ops", "forward_block_index")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    PARENT_INDEX_FIELD_NUMBER: _ClassVar[int]
    VARS_FIELD_NUMBER: _ClassVar[int]
    OPS_FIELD_NUMBER: _ClassVar[int]
    FORWARD_BLOCK_INDEX_FIELD_NUMBER: _ClassVar[int]
    index: int
    parent_index: int
    vars: _containers.RepeatedCompositeFieldContainer[VarDesc]
    ops: _containers.RepeatedCompositeFieldContainer[OpDesc]
    forward_block_index: int
    def __init__(self, index: _Optional[int] = ..., parent_index: _Optional[int] = ..., vars: _Optional[_Iterable[_Union[VarDesc, _Mapping]]] = ..., ops: _Optional[_Iterable[_Union[OpDesc, _Mapping]]] = ..., forward_block_index: _Optional[int] = ...) -> None: ...

class VarDesc(_message.Message):
    __slots__ = ("name", "type", "persistable", "is_data", "is_parameter", "stop_gradient")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    PERSISTABLE_FIELD_NUMBER: _ClassVar[int]
    IS_DATA_FIELD_NUMBER: _ClassVar[int]
    IS_PARAMETER_FIELD_NUMBER: _ClassVar[int]
    STOP_GRADIENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: VarType
    persistable: bool
    is_data: bool
    is_parameter: bool
    stop_gradient: bool
    def __init__(self, name: _Optional[str] = ..., type: _Optional[_Union[VarType, _Mapping]] = ..., persistable: _Optional[bool] = ..., is_data: _Optional[bool] = ..., is_parameter: _Optional[bool] = ..., stop_gradient: _Optional[bool] = ...) -> None: ...

class VarType(_message.Message):
    __slots__ = ("kind", "dense", "item")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        TENSOR: _ClassVar[VarType.Kind]
        FEED: _ClassVar[VarType.Kind]
        FETCH: _ClassVar[VarType.Kind]
        STEP_SCOPES: _ClassVar[VarType.Kind]
        TENSOR_ARRAY: _ClassVar[VarType.Kind]
        SELECTED_ROWS: _ClassVar[VarType.Kind]
        LOD_RANK_TABLE: _ClassVar[VarType.Kind]
        PLACE_LIST: _ClassVar[VarType.Kind]
        READER: _ClassVar[VarType.Kind]
        RAW: _ClassVar[VarType.Kind]
        TUPLE: _ClassVar[VarType.Kind]
        STRING: _ClassVar[VarType.Kind]
        STRINGS: _ClassVar[VarType.Kind]
        VOCAB: _ClassVar[VarType.Kind]
        FEED_LIST: _ClassVar[VarType.Kind]
        SPARSE_COO: _ClassVar[VarType.Kind]
        SPARSE_CSR: _ClassVar[VarType.Kind]
    TENSOR: VarType.Kind
    FEED: VarType.Kind
    FETCH: VarType.Kind
    STEP_SCOPES: VarType.Kind
    TENSOR_ARRAY: VarType.Kind
    SELECTED_ROWS: VarType.Kind
    LOD_RANK_TABLE: VarType.Kind
    PLACE_LIST: VarType.Kind
    READER: VarType.Kind
    RAW: VarType.Kind
    TUPLE: VarType.Kind
    STRING: VarType.Kind
    STRINGS: VarType.Kind
    VOCAB: VarType.Kind
    FEED_LIST: VarType.Kind
    SPARSE_COO: VarType.Kind
    SPARSE_CSR: VarType.Kind
    class Dense(_message.Message):
        __slots__ = ("tensor", "lod_level")
        TENSOR_FIELD_NUMBER: _ClassVar[int]
        LOD_LEVEL_FIELD_NUMBER: _ClassVar[int]
        tensor: TensorDesc
        lod_level: int
        def __init__(self, tensor: _Optional[_Union[TensorDesc, _Mapping]] = ..., lod_level: _Optional[int] = ...) -> None: ...
    KIND_FIELD_NUMBER: _ClassVar[int]
    DENSE_FIELD_NUMBER: _ClassVar[int]
    ITEM_FIELD_NUMBER: _ClassVar[int]
    kind: VarType.Kind
    dense: VarType.Dense
    item: VarType.Dense
    def __init__(self, kind: _Optional[_Union[VarType.Kind, str]] = ..., dense: _Optional[_Union[VarType.Dense, _Mapping]] = ..., item: _Optional[_Union[VarType.Dense, _Mapping]] = ...) -> None: ...

class TensorDesc(_message.Message):
    __slots__ = ("dtype", "dims")
    class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        BOOL: _ClassVar[TensorDesc.DataType]
        INT16: _ClassVar[TensorDesc.DataType]
        INT32: _ClassVar[TensorDesc.DataType]
        INT64: _ClassVar[TensorDesc.DataType]
        FLOAT16: _ClassVar[TensorDesc.DataType]
        FLOAT32: _ClassVar[TensorDesc.DataType]
        FLOAT64: _ClassVar[TensorDesc.DataType]
        UINT8: _ClassVar[TensorDesc.DataType]
        INT8: _ClassVar[TensorDesc.DataType]
        BFLOAT16: _ClassVar[TensorDesc.DataType]
        SIZE_T: _ClassVar[TensorDesc.DataType]
        COMPLEX64: _ClassVar[TensorDesc.DataType]
        COMPLEX128: _ClassVar[TensorDesc.DataType]
        PSTRING: _ClassVar[TensorDesc.DataType]
    BOOL: TensorDesc.DataType
    INT16: TensorDesc.DataType
    INT32: TensorDesc.DataType
    INT64: TensorDesc.DataType
    FLOAT16: TensorDesc.DataType
    FLOAT32: TensorDesc.DataType
    FLOAT64: TensorDesc.DataType
    UINT8: TensorDesc.DataType
    INT8: TensorDesc.DataType
    BFLOAT16: TensorDesc.DataType
    SIZE_T: TensorDesc.DataType
    COMPLEX64: TensorDesc.DataType
    COMPLEX128: TensorDesc.DataType
    PSTRING: TensorDesc.DataType
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    DIMS_FIELD_NUMBER: _ClassVar[int]
    dtype: TensorDesc.DataType
    dims: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dtype: _Optional[_Union[TensorDesc.DataType, str]] = ..., dims: _Optional[_Iterable[int]] = ...) -> None: ...

class OpDesc(_message.Message):
    __slots__ = ("inputs", "outputs", "type", "attrs", "source")
    class Slot(_message.Message):
        __slots__ = ("name", "vars")
        NAME_FIELD_NUMBER: _ClassVar[int]
        VARS_FIELD_NUMBER: _ClassVar[int]
        name: str
        vars: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, name: _Optional[str] = ..., vars: _Optional[_Iterable[str]] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    ATTRS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[OpDesc.Slot]
    outputs: _containers.RepeatedCompositeFieldContainer[OpDesc.Slot]
    type: str
    attrs: _containers.RepeatedCompositeFieldContainer[Attr]
    source: str
    def __init__(self, inputs: _Optional[_Iterable[_Union[OpDesc.Slot, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[OpDesc.Slot, _Mapping]]] = ..., type: _Optional[str] = ..., attrs: _Optional[_Iterable[_Union[Attr, _Mapping]]] = ..., source: _Optional[str] = ...) -> None: ...

class Attr(_message.Message):
    __slots__ = ("name", "type", "int_value", "float_value", "string_value", "ints", "floats", "strings", "bool_value", "bools", "block_index", "long_value", "block_indices", "longs", "float64s", "float64_value", "var_name", "var_names", "scalar", "scalars")
    class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        INT: _ClassVar[Attr.Type]
        FLOAT: _ClassVar[Attr.Type]
        STRING: _ClassVar[Attr.Type]
        INTS: _ClassVar[Attr.Type]
        FLOATS: _ClassVar[Attr.Type]
        STRINGS: _ClassVar[Attr.Type]
        BOOL: _ClassVar[Attr.Type]
        BOOLS: _ClassVar[Attr.Type]
        BLOCK: _ClassVar[Attr.Type]
        LONG: _ClassVar[Attr.Type]
        BLOCKS: _ClassVar[Attr.Type]
        LONGS: _ClassVar[Attr.Type]
        FLOAT64S: _ClassVar[Attr.Type]
        VAR: _ClassVar[Attr.Type]
        VARS: _ClassVar[Attr.Type]
        FLOAT64: _ClassVar[Attr.Type]
        SCALAR: _ClassVar[Attr.Type]
        SCALARS: _ClassVar[Attr.Type]
    INT: Attr.Type
    FLOAT: Attr.Type
    STRING: Attr.Type
    INTS: Attr.Type
    FLOATS: Attr.Type
    STRINGS: Attr.Type
    BOOL: Attr.Type
    BOOLS: Attr.Type
    BLOCK: Attr.Type
    LONG: Attr.Type
    BLOCKS: Attr.Type
    LONGS: Attr.Type
    FLOAT64S: Attr.Type
    VAR: Attr.Type
    VARS: Attr.Type
    FLOAT64: Attr.Type
    SCALAR: Attr.Type
    SCALARS: Attr.Type
    class Complex(_message.Message):
        __slots__ = ("real", "imaginary")
        REAL_FIELD_NUMBER: _ClassVar[int]
        IMAGINARY_FIELD_NUMBER: _ClassVar[int]
        real: float
        imaginary: float
        def __init__(self, real: _Optional[float] = ..., imaginary: _Optional[float] = ...) -> None: ...
    class Scalar(_message.Message):
        __slots__ = ("type", "bool_value", "long_value", "float64_value", "complex_value")
        class Type(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            BOOL: _ClassVar[Attr.Scalar.Type]
            LONG: _ClassVar[Attr.Scalar.Type]
            FLOAT64: _ClassVar[Attr.Scalar.Type]
            COMPLEX128: _ClassVar[Attr.Scalar.Type]
        BOOL: Attr.Scalar.Type
        LONG: Attr.Scalar.Type
        FLOAT64: Attr.Scalar.Type
        COMPLEX128: Attr.Scalar.Type
        TYPE_FIELD_NUMBER: _ClassVar[int]
        BOOL_VALUE_FIELD_NUMBER: _ClassVar[int]
        LONG_VALUE_FIELD_NUMBER: _ClassVar[int]
        FLOAT64_VALUE_FIELD_NUMBER: _ClassVar[int]
        COMPLEX_VALUE_FIELD_NUMBER: _ClassVar[int]
        type: Attr.Scalar.Type
        bool_value: bool
        long_value: int
        float64_value: float
        complex_value: Attr.Complex
        def __init__(self, type: _Optional[_Union[Attr.Scalar.Type, str]] = ..., bool_value: _Optional[bool] = ..., long_value: _Optional[int] = ..., float64_value: _Optional[float] = ..., complex_value: _Optional[_Union[Attr.Complex, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    INT_VALUE_FIELD_NUMBER: _ClassVar[int]
    FLOAT_VALUE_FIELD_NUMBER: _ClassVar[int]
    STRING_VALUE_FIELD_NUMBER: _ClassVar[int]
    INTS_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    BOOL_VALUE_FIELD_NUMBER: _ClassVar[int]
    BOOLS_FIELD_NUMBER: _ClassVar[int]
    BLOCK_INDEX_FIELD_NUMBER: _ClassVar[int]
    LONG_VALUE_FIELD_NUMBER: _ClassVar[int]
    BLOCK_INDICES_FIELD_NUMBER: _ClassVar[int]
    LONGS_FIELD_NUMBER: _ClassVar[int]
    FLOAT64S_FIELD_NUMBER: _ClassVar[int]
    FLOAT64_VALUE_FIELD_NUMBER: _ClassVar[int]
    VAR_NAME_FIELD_NUMBER: _ClassVar[int]
    VAR_NAMES_FIELD_NUMBER: _ClassVar[int]
    SCALAR_FIELD_NUMBER: _ClassVar[int]
    SCALARS_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: Attr.Type
    int_value: int
    float_value: float
    string_value: str
    ints: _containers.RepeatedScalarFieldContainer[int]
    floats: _containers.RepeatedScalarFieldContainer[float]
    strings: _containers.RepeatedScalarFieldContainer[str]
    bool_value: bool
    bools: _containers.RepeatedScalarFieldContainer[bool]
    block_index: int
    long_value: int
    block_indices: _containers.RepeatedScalarFieldContainer[int]
    longs: _containers.RepeatedScalarFieldContainer[int]
    float64s: _containers.RepeatedScalarFieldContainer[float]
    float64_value: float
    var_name: str
    var_names: _containers.RepeatedScalarFieldContainer[str]
    scalar: Attr.Scalar
    scalars: _containers.RepeatedCompositeFieldContainer[Attr.Scalar]
    def __init__(self, name: _Optional[str] = ..., type: _Optional[_Union[Attr.Type, str]] = ..., int_value: _Optional[int] = ..., float_value: _Optional[float] = ..., string_value: _Optional[str] = ..., ints: _Optional[_Iterable[int]] = ..., floats: _Optional[_Iterable[float]] = ..., strings: _Optional[_Iterable[str]] = ..., bool_value: _Optional[bool] = ..., bools: _Optional[_Iterable[bool]] = ..., block_index: _Optional[int] = ..., long_value: _Optional[int] = ..., block_indices: _Optional[_Iterable[int]] = ..., longs: _Optional[_Iterable[int]] = ..., float64s: _Optional[_Iterable[float]] = ..., float64_value: _Optional[float] = ..., var_name: _Optional[str] = ..., var_names: _Optional[_Iterable[str]] = ..., scalar: _Optional[_Union[Attr.Scalar, _Mapping]] = ..., scalars: _Optional[_Iterable[_Union[Attr.Scalar, _Mapping]]] = ...) -> None: ...
