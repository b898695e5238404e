"""Which ops may run in 16 bits."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from numpy.typing import DTypeLike

from staticflow._engine.graph import FLOAT16, DType, is_half
from staticflow._engine.ops import as_dtype
from staticflow._engine.program import Operator, Role, builder
from staticflow._engine.program.operator import desc_of, role_of
from staticflow.tensor.arguments import as_choice

Names = Iterable[str] | None

_PRODUCTS = """
    addmm baddbmm bmm conv2d conv2d_transpose conv3d conv3d_transpose depthwise_conv2d
    depthwise_conv2d_transpose einsum matmul_v2 mul
"""
_OF_WIDE_RANGE = """
    bce_loss cosh cumprod cumsum dist erfinv exp expm1 frobenius_norm group_norm huber_loss
    kldiv_loss layer_norm log log10 log2 log_loss log_softmax lookup_table_v2 nll_loss p_norm pow
    reciprocal reduce_mean reduce_prod reduce_sum rsqrt sigmoid_cross_entropy_with_logits sinh
    softmax softmax_with_cross_entropy softplus square tan
"""
_OF_COUNTS = "data_norm histogram linspace range"


class AutoMixedPrecisionLists:
    """The op types that run in 16 bits (`white_list`) and in float32 (`black_list`).

    Those in `unsupported_list`, and ops that touch a variable in `black_varnames`, stay in float32
    at every level. All four are sets that may be edited.
    """

    @builder
    def __init__(
        self,
        custom_white_list: Names = None,
        custom_black_list: Names = None,
        custom_black_varnames: Names = None,
        dtype: str = "float16",
    ) -> None:
        white, black = as_names(custom_white_list), as_names(custom_black_list)
        if both := sorted(white & black):
            raise ValueError(f"{both} cannot run both in 16 bits and in float32")
        self.amp_dtype = as_half(dtype).name
        self.white_list = {*_PRODUCTS.split(), *white} - black
        self.black_list = {*_OF_WIDE_RANGE.split(), *black} - white
        self.unsupported_list = set(_OF_COUNTS.split()) - white
        self.black_varnames = as_names(custom_black_varnames)
        self._black_by_default = self.black_list - black


CustomOpLists = AutoMixedPrecisionLists


def as_names(given: Names) -> set[str]:
    names = set(given or ())
    if isinstance(given, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"expected a list or a set of names, not {given!r}")
    return names


def as_half(dtype: DTypeLike) -> DType:
    if not is_half(as_dtype(dtype)):
        raise ValueError(f"the dtype must be float16 or bfloat16, not {as_dtype(dtype)}")
    return as_dtype(dtype)


def guard_name(dtype: DType) -> str:
    return "__use_fp16__" if dtype == FLOAT16 else "__use_bf16__"


@dataclass(frozen=True)
class Policy:
    """At "OD" the white list runs in 16 bits, at "O1" all but the black list, and at "O2" all."""

    dtype: DType
    lists: AutoMixedPrecisionLists
    level: str
    guards: Collection[str] = ()
    """If there are any, an op must be in a name scope of one of them."""
    promotes: bool = False

    def __post_init__(self) -> None:
        as_choice("level", self.level, ["O0", "OD", "O1", "O2"])
        if not isinstance(self.lists, AutoMixedPrecisionLists):
            raise TypeError(f"amp_lists must be a CustomOpLists, not {self.lists!r}")

    def admits(self, op: Operator) -> bool:
        lists, names = self.lists, op.input_arg_names + op.output_arg_names
        if (
            self.level == "O0"
            or role_of(op) is not Role.FORWARD
            or op.type in lists.unsupported_list
        ):
            return False
        if self.guards and not any(
            x in desc_of(op).attrs.get("op_namescope", "") for x in self.guards
        ):
            return False
        if any("learning_rate" in x or x in (lists.black_varnames or ()) for x in names):
            return False
        if op.type in lists.black_list:
            return self.level == "O2" and op.type in lists._black_by_default
        return self.level != "OD" or op.type in lists.white_list

    def yields_to_float32(self, op: Operator) -> bool:
        """Whether one float32 input keeps an admitted op in float32."""
        return self.promotes and op.type not in self.lists.white_list
