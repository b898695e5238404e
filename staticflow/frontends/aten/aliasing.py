"""Gives tensors that share and overwrite memory a meaning in Variables, which do neither."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from staticflow import tensor as sf
from staticflow._engine.program import Variable, default_main_program
from staticflow._engine.program.block import enclosing_blocks
from staticflow.frontends.aten.tensors import as_constant
from staticflow.tensor.elementwise import detach


@dataclass(frozen=True)
class View:
    read: Callable[[Variable], Variable]
    """From the base's value to the view's."""
    inverse: Callable[[Variable, Variable], Variable] | None
    """From the view's new value and the base's old one to the base's new one."""

    def written(self, new: Variable, base: Variable) -> Variable:
        if self.inverse is not None:
            return self.inverse(new, base)
        size = math.prod(base.shape)
        positions = self.read(sf.reshape(sf.arange(size), base.shape))
        flat = sf.index_put(sf.flatten(base), (sf.flatten(positions),), sf.flatten(new))
        return sf.reshape(flat, base.shape)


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


class Alias:
    """One tensor's window on a Memory: the whole of it, or a view of another window."""

    def __init__(self, memory: Memory, source: tuple[Alias, View] | None = None) -> None:
        self.memory = memory
        self._source = source
        self._last_read: tuple[int, Variable] | None = None

    def viewed(self, view: View) -> Alias:
        return Alias(self.memory, (self, view))

    def read(self, tensor: torch.Tensor | None = None) -> Variable:
        """Return the present value. Given its `tensor`, a part of a constant is taken from that."""
        memory = self.memory
        if self._last_read is not None:
            version, value = self._last_read
            is_visible = value.block in enclosing_blocks(default_main_program().current_block())
            if version == memory.version and is_visible:
                return value
        if memory.variable is None and tensor is not None:
            value = as_constant(tensor)
        elif self._source is not None:
            base, view = self._source
            value = view.read(base.read())
        else:
            value = as_constant(memory.constant) if memory.variable is None else memory.variable
        self._last_read = memory.version, value
        return value

    def write(self, new: Variable) -> None:
        if self._source is None:
            self.memory.variable = new
            self.memory.version += 1
        else:
            base, view = self._source
            base.write(view.written(new, base.read()))
        self._last_read = self.memory.version, new


def unseen_write(new: Variable, old: Variable) -> Variable:
    """Return `new` with the gradient of `old`, as after a write that autograd does not record."""
    if old.stop_gradient:
        return detached(new)
    return detached(new) + sf.where(sf.isfinite(old), old - detach(old), 0)


def detached(x: Variable) -> Variable:
    return x if x.stop_gradient else detach(x)
