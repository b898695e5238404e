"""Lowers each kind of node once, so that a model's equal layers cost little more than one.

A lowering sees only a node's primitive and type, and how its operands lie in memory. Where those
recur, its ops are copied onto other buffers.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from staticflow._engine.graph import Assemble, TensorType, Value
from staticflow._engine.loops.loop_ops import LoopOp
from staticflow._engine.loops.loops import Loops
from staticflow._engine.loops.views import Base, Buffer, View


class Layout:
    """All about a view but which buffer it reads. Equal layouts are one object."""

    __slots__ = ("example",)

    def __init__(self, example: View) -> None:
        self.example = example


Tensor = tuple[Buffer | None, Layout]
"""A buffer and the layout in which it is read. The buffer is None if no memory is read."""


def view_of(tensor: Tensor) -> View:
    buffer, layout = tensor
    return View(buffer, *layout.example[1:]) if buffer else layout.example


class _Recipe(NamedTuple):
    """What a lowering did. It numbers the operands' buffers, and after those the new ones."""

    allocations: list[tuple[TensorType, bool]]
    """The type of each new buffer, and whether it follows from fixed weights alone."""
    ops: list[tuple[LoopOp, list[int | Base]]]
    """The ops, each with the bases of its accesses."""
    results: list[tuple[int | None, Layout]]


class Recipes:
    """The recipes known so far. They serve every graph that has the same lowerings."""

    def __init__(self) -> None:
        self.layouts: dict[Hashable, Layout] = {}
        self.by_node: dict[Hashable, _Recipe] = {}


class Lowerer:
    """Appends a node's ops to `loops`, by a recipe or else by calling `lower`."""

    def __init__(
        self, loops: Loops, recipes: Recipes, lower: Callable[[Value, list[View]], list[View]]
    ) -> None:
        self._loops, self._lower = loops, lower
        self._layouts, self._known = recipes.layouts, recipes.by_node

    def tensor(self, view: View) -> Tensor:
        base = view.base
        buffer = base if isinstance(base, Buffer) else None
        key = view[1:], buffer.type if buffer else base, base in self._loops.fixed
        return buffer, self._layouts.get(key) or self._layouts.setdefault(key, Layout(view))

    def lower(self, node: Value, operands: Sequence[Tensor]) -> list[Tensor]:
        buffers, layouts = zip(*operands, strict=True) if operands else ((), ())
        key = node.primitive, node.type, layouts, *map(buffers.index, buffers)
        if recipe := self._known.get(key):
            return self._follow(recipe, [*buffers])
        loops = self._loops
        first, before = len(loops.ops), (len(loops.nested), len(loops.packed))
        results = list(map(self.tensor, self._lower(node, list(map(view_of, operands)))))
        only_adds_ops = before == (len(loops.nested), len(loops.packed))
        # Fills of 0.0 and -0.0 would pass for equal.
        may_recur = only_adds_ops and not isinstance(node.primitive, Assemble)
        if may_recur and (recipe := self._noted(buffers, loops.ops[first:], results)):
            self._known[key] = recipe
        return results

    def _noted(
        self, given: Sequence[Buffer | None], ops: list[LoopOp], results: list[Tensor]
    ) -> _Recipe | None:
        """Return a recipe for these ops, or None if they use other memory, such as a constant."""
        made = [x for x in dict.fromkeys(op.buffer for op in ops) if x not in given]
        numbers: dict[Base | None, int] = {x: i for i, x in enumerate([*given, *made]) if x}
        read = [*(x.base for op in ops for x in op.operands), *(x for x, _ in results)]
        if any(isinstance(x, Buffer) and x not in numbers for x in read):
            return None
        return _Recipe(
            [(x.type, x in self._loops.fixed) for x in made],
            [(op, [numbers.get(x.base, x.base) for x in op.accesses]) for op in ops],
            [(numbers.get(buffer), layout) for buffer, layout in results],
        )

    def _follow(self, recipe: _Recipe, buffers: list[Buffer]) -> list[Tensor]:
        loops = self._loops
        for type, is_fixed in recipe.allocations:
            buffers.append(Buffer(type, loops.provenance))
            if is_fixed:
                loops.fixed.add(buffers[-1])
        for op, places in recipe.ops:
            bases = [buffers[x] if isinstance(x, int) else x for x in places]
            loops.ops.append(op.on(bases, loops.provenance))
        return [(None if i is None else buffers[i], layout) for i, layout in recipe.results]
