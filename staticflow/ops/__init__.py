"""Each Paddle op and update rule, once, as a function of primitives. Internal."""

from staticflow.ops import (
    activation,
    creation,
    elementwise,
    linalg,
    loss,
    manipulation,
    normalization,
    random,
    reduction,
    updates,
    windows,
)
from staticflow.ops.dtypes import as_dtype, dtype_code, dtype_from_code
from staticflow.ops.registry import OpDef, lookup, op_types

__all__ = [
    "OpDef",
    "activation",
    "as_dtype",
    "creation",
    "dtype_code",
    "dtype_from_code",
    "elementwise",
    "linalg",
    "lookup",
    "loss",
    "manipulation",
    "normalization",
    "op_types",
    "random",
    "reduction",
    "updates",
    "windows",
]
