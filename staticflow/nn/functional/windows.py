"""The arguments that convolution, pooling and their like share: formats, sizes and padding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.tensor import squeeze, unsqueeze, unstack
from staticflow.tensor.arguments import Ints, Size, as_choice, as_ints, as_sizes, as_variable

Padding = str | Ints | Sequence[Sequence[int]]
""""SAME", "VALID", one width, one per spatial axis, two per spatial axis, or a pair per axis."""

FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def is_channels_last(data_format: str) -> bool:
    """Accept the format of any rank."""
    formats = ["NC", *(each for pair in FORMATS.values() for each in pair)]
    return as_choice("data_format", data_format, formats).index("C") != 1


def size_entries(name: str, given: Any, at_least: int | None = None) -> list[Size]:
    """Accept integers and Variables that hold one each, or a Variable that holds them all."""
    sizes = as_sizes(name, given, at_least)
    if not isinstance(sizes, Variable):
        return sizes
    if sizes.ndim > 1 or -1 in sizes.shape:
        raise ValueError(f"{name} must be a vector of a fixed length, but is {type_of(sizes)}")
    return [*unstack(sizes)] if sizes.ndim else [sizes]


def per_axis(
    name: str, given: Any, rank: int, at_least: int = 1, may_vary: bool = False
) -> list[Any]:
    """Accept one size for all of `rank` axes, or one for each. Variables only if it `may_vary`."""
    sizes: list[Any] = (size_entries if may_vary else as_ints)(name, given, at_least)
    if len(sizes) not in (1, rank):
        raise ValueError(f"{name} must be one size or {rank}, not {given!r}")
    return sizes * (rank // len(sizes))


class Space:
    """The spatial axes of a data format.

    There are no ops for one such axis, so a sequence goes through them as an image of height 1.
    """

    def __init__(self, rank: int, data_format: str | None = None) -> None:
        data_format = FORMATS[rank][0] if data_format is None else data_format
        self.data_format = as_choice("data_format", data_format, FORMATS[rank])
        self.rank, self.op_rank = rank, max(rank, 2)
        self.channel = data_format.index("C")
        self.axes = [axis for axis in range(1, rank + 2) if axis != self.channel]
        self.op_format = FORMATS[self.op_rank][self.channel != 1]

    def checked(self, x: Variable) -> Variable:
        if as_variable(x).ndim != self.rank + 2:
            wanted = f"{self.rank + 2} axes, {self.data_format}"
            raise ValueError(f"'{x.name}' must have {wanted}, but is {type_of(x)}")
        return x

    def to_op(self, x: Variable) -> Variable:
        return unsqueeze(self.checked(x), self.axes[0]) if self.rank == 1 else self.checked(x)

    def from_op(self, x: Variable) -> Variable:
        return squeeze(x, self.axes[0]) if self.rank == 1 else x

    def sizes(self, name: str, given: Any, at_least: int = 1, may_vary: bool = False) -> list[Any]:
        """Return the attribute for `given`. The height of a sequence gets the least size."""
        sizes = per_axis(name, given, self.rank, at_least, may_vary)
        return [at_least] * (self.op_rank - self.rank) + sizes

    def widths(self, padding: Any) -> list[int]:
        """Return one width for each spatial axis, or two if that is how they are given."""
        if isinstance(padding, list | tuple) and padding and isinstance(padding[0], list | tuple):
            lengths = [len(pair) for pair in padding]
            if lengths != [2] * (self.rank + 2) or any([*padding[0], *padding[self.channel]]):
                raise ValueError(f"padding {padding} needs a pair per axis, with zeros for N and C")
            padding = [width for axis in self.axes for width in padding[axis]]
        widths = as_ints("padding", padding, at_least=0)
        if len(widths) not in (1, self.rank, 2 * self.rank):
            raise ValueError(f"padding {padding} needs one width, or one or two per spatial axis")
        return widths * self.rank if len(widths) == 1 else widths

    def pairs(self, padding: Any) -> list[tuple[int, int]]:
        """Return the widths before and after each spatial axis."""
        widths = self.widths(padding)
        count = len(widths) // self.rank
        return list(zip(widths[::count], widths[count - 1 :: count], strict=True))

    def attrs(self, padding: Padding) -> dict[str, Any]:
        """Return the attributes for the padding and the format."""
        algorithm = "EXPLICIT"
        if isinstance(padding, str):
            algorithm, padding = as_choice("padding", padding.upper(), ("SAME", "VALID")), 0
        widths = self.widths(padding)
        return {
            "paddings": [0] * len(widths) + widths if self.rank == 1 else widths,
            "padding_algorithm": algorithm,
            "data_format": self.op_format,
        }
