"""Gives tensors that share and overwrite memory a meaning in Variables, which do neither."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from staticflow import tensor as sf
from staticflow._engine.program import Variable, default_main_program
from staticflow._engine.program.block import Block, enclosing_blocks
from staticflow.frontends.aten.tensors import as_constant
from staticflow.tensor.elementwise import detach


@dataclass(frozen=True)
class View:
    read: Callable[[Variable], Variable]
    """From the base's value to the view's."""
    inverse: Callable[[Variable, Variable], Variable] | None
    """From the view's new value and the base's old one to the base's new one."""
    repeats: bool = False
    """Whether it shows an element of the base more than once."""
    is_detached: bool = False
    """Whether autograd knows nothing of the link between the two."""

    def written(self, new: Variable, base: Variable) -> Variable:
        changed = self.inverse(new, base) if self.inverse else self._scattered(new, base)
        return unseen_write(changed, base) if self.is_detached else changed

    def _scattered(self, new: Variable, base: Variable) -> Variable:
        if 0 in new.shape:
            return base
        positions = self.read(sf.reshape(sf.arange(math.prod(base.shape)), base.shape))
        flat = sf.index_put(sf.flatten(base), (sf.flatten(positions),), sf.flatten(new))
        return sf.reshape(flat, base.shape)

    def after(self, inner: View) -> View:
        """Return this view of `inner` as one. A write through it touches only what it shows."""
        is_detached = self.is_detached or inner.is_detached
        return View(lambda x: self.read(inner.read(x)), None, False, is_detached)


DETACHED = View(lambda x: x, lambda new, _: new, is_detached=True)


@dataclass(eq=False)
class Memory:
    """What a tensor shares with its views."""

    variable: Variable | None = None
    """The value of the whole. It is None while PyTorch holds it, as a constant."""
    constant: torch.Tensor | None = None
    is_foreign: bool = False
    """Whether it is a constant that was there before the forward pass."""
    version: int = 0
    written_in: object = None
    """The block in which it last got a value."""
    written_at: str = ""
    """The user's line that last changed it."""
    frozen_because: str = ""
    """Why it must not be written, if it must not."""
    may_be_copied: bool = False
    """Whether strides have decided if a tensor shares it or has a copy, as in `reshape`."""
    has_views: bool = False
    outlasts_the_call: bool = False
    """Whether it is an argument's or the model's."""
    home: Block = field(default_factory=lambda: default_main_program().current_block())
    """The Program's block in which it was made."""


class Alias:
    """One tensor's window on a Memory: the whole of it, or a view of another window."""

    def __init__(self, memory: Memory, source: tuple[Alias, View] | None = None) -> None:
        self.memory = memory
        self._source = source
        self._last_read: tuple[int, Variable] | None = None

    @property
    def is_view(self) -> bool:
        """Whether autograd links it to a base."""
        return self._source is not None and not self._source[1].is_detached

    def viewed(self, view: View) -> Alias:
        self.memory.has_views = True
        return Alias(self.memory, (self, view))

    def read(self, tensor: torch.Tensor | None = None) -> Variable:
        """Return the present value. Given its `tensor`, a part of a constant is taken from that."""
        memory, here = self.memory, default_main_program().current_block()
        visible = [here] if memory.variable is None else enclosing_blocks(here)
        version, last = self._last_read or (None, None)
        last = last if last is not None and last.block in visible else None
        if last is not None and version == memory.version:
            return last
        if memory.variable is None and tensor is not None:
            value = as_constant(tensor)
        elif self._source is not None:
            base, view = self._source
            value = view.read(base.read())
            if view.is_detached:  # It keeps the history that it has of its own.
                value = detached(value) if last is None else unseen_write(value, last)
        else:
            value = as_constant(memory.constant) if memory.variable is None else memory.variable
        if last is None or last.block is here:
            self.remember(value)
        return value

    def remember(self, value: Variable) -> None:
        """Have reads give this Variable, which has the present value, but perhaps not gradient."""
        self._last_read = self.memory.version, value

    def write(self, new: Variable) -> None:
        if self._source is None:
            self.memory.variable = new
            self.memory.version += 1
        else:
            base, view = self._source
            while (source := base._source) is not None and base._is_within_repeats():
                base, view = source[0], view.after(source[1])
            base.write(view.written(new, base.read()))
        self.remember(new)

    def _is_within_repeats(self) -> bool:
        """If so, its old value would be written over the new one in another place."""
        source = self._source
        return source is not None and (source[1].repeats or source[0]._is_within_repeats())


def repeats_elements(tensor: torch.Tensor) -> bool:
    """Whether two of its positions may have one address, as after `expand`."""
    reach = 0
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and step <= reach:
            return bool(tensor.numel())
        reach += step * max(size - 1, 0)
    return False


def unshared(x: Variable) -> Variable:
    """Copy a value that is an input or state: the one is no op's result, the other may change."""
    return sf.clone(x) if x.persistable or x.is_data else x


def unseen_write(new: Variable, old: Variable) -> Variable:
    """Return `new` with the gradient of `old`, as after a write that autograd does not record."""
    if old.stop_gradient:
        return detached(new)
    return detached(new) + sf.where(sf.isfinite(old), old - detach(old), 0)


def detached(x: Variable) -> Variable:
    return x if x.stop_gradient else detach(x)
