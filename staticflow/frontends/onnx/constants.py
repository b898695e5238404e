"""What is known of small tensors while a Program is built.

ONNX passes axes and sizes as tensors, which exporters compute from shapes. A Variable needs its
rank at once, so those computations are followed here, entry by entry.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine import ops
from staticflow._engine.graph import Array
from staticflow._engine.program import Block, Operator, Program, Variable
from staticflow._engine.program.operator import desc_of
from staticflow._engine.program.variable import is_tensor_array, type_of

OPEN = -(2**31) + 7
"""In a vector of sizes, an entry that only a feed decides."""

_LARGEST_FOLDED = 256
_MOVES = {"assign", "concat", "gather", "reshape2", "split", "squeeze2", "stack", "unsqueeze2"}
_MOVES |= {"slice", "strided_slice", "cast"}
_INDEX_DTYPES = g.INT32, g.INT64


class NotConstant(NotImplementedError):
    """The translation of a node depends on something that only a run decides."""

    def __init__(self, what: str, variable: Variable) -> None:
        super().__init__(
            f"{what} must be known when the model is loaded, but depends on a feed; fix the "
            "inputs' sizes with `shapes` or --shape, or use staticflow.onnx.backend"
        )
        self.variable = variable


class Quantized(NamedTuple):
    """Stands for (integers - zero) * scale. Both have one element, or lie along `axis`."""

    integers: Variable
    scale: Variable
    zero: Variable | None
    axis: int | None


class Constants:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._arrays: dict[str, Array] = {}
        self._seen: Counter[int] = Counter()
        """How many ops of each block."""
        self.weights: dict[str, Array] = {}
        self.quantized: dict[str, Quantized] = {}
        """The integers behind each dequantized tensor."""
        self.answers: dict[tuple[int, Hashable], bool] = {}
        """By block and question, what holds in each run of the block."""

    def rewind(self, block: Block, count: int) -> None:
        """Prepare for the block to keep only its first ops."""
        self._seen[block.idx] = min(self._seen[block.idx], count)

    def partial(self, x: Variable) -> Array | None:
        """Return the value, in which integers may be OPEN."""
        self._catch_up()
        return self._partial(x)

    def _partial(self, x: Variable) -> Array | None:
        if x.name in self._arrays:
            return self._arrays[x.name]
        if x.dtype in _INDEX_DTYPES and _is_small(x):
            return np.full(x.shape, OPEN, x.dtype)
        return None

    def forget(self, x: Variable) -> None:
        """Treat `x` as open, because a loop will write it."""
        self._catch_up()
        self._arrays.pop(x.name, None)
        self.quantized.pop(x.name, None)

    def rename(self, old: str, new: str) -> None:
        self._catch_up()
        if old in self._arrays:
            self._arrays[new] = self._arrays.pop(old)
        if old in self.quantized:
            self.quantized[new] = self.quantized.pop(old)

    def _catch_up(self) -> None:
        for block in self._program.blocks:
            for op in block.ops[self._seen[block.idx] :]:
                results = [block._var_recursive(name) for name in op.output_arg_names]
                for x in results:
                    self._arrays.pop(x.name, None)
                if op.type == "assign_value" or all(map(_is_small, results)):
                    self._arrays.update(self._folded(op))
            self._seen[block.idx] = len(block.ops)

    def _folded(self, op: Operator) -> dict[str, Array]:
        definition, find = ops.lookup(op.type), op.block._var_recursive
        if definition is None or definition.draws is not None:
            return {}
        if op.type == "shape":
            sizes = [OPEN if n == -1 else n for n in find(op.input("Input")[0]).shape]
            return {op.output("Out")[0]: np.array(sizes, find(op.output("Out")[0]).dtype)}
        if op.type == "assign_value":
            return {op.output("Out")[0]: desc_of(op).attrs["values"]}
        moves = op.type in _MOVES and find(op.output_arg_names[0]).dtype in _INDEX_DTYPES
        inputs: dict[str, list[g.Value]] = {}
        for slot, names in desc_of(op).inputs.items():
            for array in (self._partial(find(name)) for name in names):
                if array is None or (has_open(array) and not (moves and slot in ("X", "Input"))):
                    return {}
                inputs.setdefault(slot, []).append(g.constant(array))
        results = definition.apply(inputs, desc_of(op).attrs)
        outputs = {
            name: value
            for slot, names in desc_of(op).outputs.items()
            for name, value in zip(names, results[slot], strict=True)
        }
        try:
            arrays = g.evaluate(g.prune(g.Graph((), tuple(outputs.values()))), [])
        except (IndexError, ZeroDivisionError):  # It may lie in a branch that is never taken.
            return {}
        return dict(zip(outputs, arrays, strict=True))


def _is_small(x: Variable) -> bool:
    return not is_tensor_array(x) and -1 not in x.shape and type_of(x).size <= _LARGEST_FOLDED


def has_open(array: Array) -> bool:
    return array.dtype in _INDEX_DTYPES and bool((array == OPEN).any())


_current: ContextVar[Constants] = ContextVar("constants")


@contextmanager
def following(constants: Constants) -> Iterator[None]:
    token = _current.set(constants)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Constants:
    return _current.get()


def known(x: Variable) -> Array | None:
    """Return the value if it is the same in every run."""
    array = current().partial(x)
    return None if array is None or has_open(array) else array


def required(what: str, x: Variable) -> Array:
    """Return a setting that decides the translation. A weight gives the value that it starts at."""
    array = current().weights.get(x.name, known(x))
    if array is None:
        raise NotConstant(what, x)
    return array
