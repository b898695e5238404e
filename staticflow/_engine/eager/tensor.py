"""Dynamic tensors: handles whose value an in-place change replaces."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from staticflow._engine.eager.running import array_of, pending, settle
from staticflow._engine.eager.sharing import counterpart
from staticflow._engine.eager.values import LEDGER, Lazy
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program import Block, Parameter, Variable, default_main_program
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.store import Absent, Cell
from staticflow._engine.program.variable import check_limits

if TYPE_CHECKING:
    from staticflow._engine.eager.views import View

_numbers = itertools.count()
_DEFAULT_SETTINGS = {
    "trainable": True,
    "regularizer": None,
    "need_clip": True,
    "do_model_average": True,
}


class Sizes(list[int]):
    """A shape. It is a list, as in Paddle's dynamic mode, that also mixes with static tuples."""

    def __eq__(self, other: object) -> bool:
        return list.__eq__(self, list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __getitem__(self, index: Any) -> Any:
        found = list.__getitem__(self, index)
        return Sizes(found) if type(found) is list else found

    def __add__(self, other: Any) -> Any:
        return Sizes([*self, *other]) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return (*other, *self) if isinstance(other, tuple) else NotImplemented

    def __call__(self) -> list[int]:
        """Static scripts call `shape()` on what `load` gives, even before they prove static."""
        return list(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return list, (list(self),)


class HookHandle:
    """Keeps a hook among `hooks` until `remove` is called."""

    def __init__(self, hooks: dict[Any, Callable[..., Any]], hook: Callable[..., Any]) -> None:
        self._hooks = hooks
        hooks[self] = hook

    def remove(self) -> bool:
        """Return whether the hook was still there."""
        return self._hooks.pop(self, None) is not None


class Tensor(Variable):
    """A tensor of dynamic mode. It has a value, which is computed when it is first needed.

    Its methods are attached by `staticflow.tensor`.
    """

    _is_dynamic = True
    _value: Lazy
    _stored: Lazy | None = None
    """If it is persistable, the value that its cell holds. A newer `_value` will go there."""
    _name = ""
    _grad: Tensor | None = None
    _is_grad_zero = False
    """Whether its gradient has been cleared to zeros, which take no memory."""
    _hooks: dict[Any, Callable[..., Any]] | None = None
    _is_buffer = False
    """If so, it becomes state as soon as a Program uses it."""
    _view: View | None = None
    _views: list[weakref.ref[Tensor]] | None = None
    """The tensors that are views of it."""
    has_sparse_gradient = False
    """Whether a sparse embedding has read it, which changes the steps of Adam."""
    is_data = False
    lod_level = 0

    @property
    def name(self) -> str:
        self._name = self._name or f"generated_tensor_{next(_numbers)}"
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def shape(self) -> Any:
        """The sizes, as a list."""
        return Sizes(self._type.shape)

    @property
    def persistable(self) -> bool:
        """Whether it is state, which is updated in place and which a Program can share."""
        return self._stored is not None

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        if persistable and not self._stored:
            keep_in_cell(self, array_of(self))
        elif self._stored and not persistable:
            array = array_of(self).copy()
            self._value, self._stored = Lazy(self._type, array=array), None

    @property
    def block(self) -> Block:  # type: ignore[override]
        """The default Program's. A script that asks is static, unless it has shown otherwise."""
        if MODE.journal is not None:
            MODE.show_static()
        return default_main_program().global_block() if self._is_dynamic else self.block

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op that passes gradients has made it."""
        return not self._value.is_derived

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients of the backward passes since it was last cleared."""
        if self._is_grad_zero:
            self._grad, self._is_grad_zero = tensor_of(np.zeros(*self._type)), False
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        self._grad, self._is_grad_zero = seed_for(self, grad), False

    def gradient(self) -> Array | None:
        """Return `grad` as an array."""
        return None if self.grad is None else np.array(self.grad)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Make `grad` zeros, or None. One that is None stays so."""
        self._is_grad_zero = set_to_zero and (self._is_grad_zero or self._grad is not None)
        self._grad = None

    clear_gradient = clear_grad

    def retain_grads(self) -> None:
        """Have backward passes fill its `grad` although it is no leaf."""
        self._value.holder = weakref.ref(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
        """Call `hook` with its gradient in each backward pass. A result replaces that."""
        if self.stop_gradient:
            raise RuntimeError("a tensor that stops gradients cannot have a hook on them")
        if self._value.is_derived:
            hooks = self._value.hooks = self._value.hooks or {}
        else:
            hooks = self._hooks = self._hooks or {}
        return HookHandle(hooks, hook)

    def _counterpart(self, block: Block) -> Variable:
        return counterpart(self, block)


class EagerParameter(Tensor, Parameter):
    """A parameter of dynamic mode. Its maker gives it a value, with `keep_in_cell`."""

    def __init__(
        self, name: str, type: TensorType, *, learning_rate: float = 1.0, **settings: Any
    ) -> None:
        check_limits(type)
        self._name, self._type, self.optimize_attr = name, type, {"learning_rate": learning_rate}
        for setting, value in (_DEFAULT_SETTINGS | settings).items():
            setattr(self, setting, value)

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable
        self._was_made_trainable = bool(trainable)  # A static parameter keeps the two apart.


def new_tensor(value: Lazy, stop_gradient: bool = True) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._value, tensor._type, tensor.stop_gradient = value, value.type, stop_gradient
    return tensor


def tensor_of(array: Array) -> Tensor:
    """Return a tensor that takes a row-major array for its own."""
    pending().fed_bytes += array.nbytes
    return new_tensor(Lazy(TensorType(array.shape, array.dtype), array=array))


def seed_for(target: Tensor, given: object) -> Tensor | None:
    if given is not None and not isinstance(given, Tensor):
        raise TypeError(f"a gradient must be a Tensor, not {type(given).__name__}")
    if given is not None and given._type != target._type:
        raise ValueError(f"the tensor is {target._type}, but its gradient is {given._type}")
    return given


def clear_grads(parameters: Iterable[object], set_to_zero: bool) -> None:
    """A step that is pending runs now, since it no longer has to keep its gradients."""
    for x in parameters:
        if isinstance(x, Tensor) and not x.stop_gradient:
            x.clear_grad(set_to_zero)
    if pending().has_update:
        settle()


def with_gradients(tensors: Iterable[Tensor]) -> list[tuple[Tensor, Tensor | None]]:
    """Pair each tensor that is trained and has a gradient with it. None stands for zeros."""
    return [
        (x, x._grad)
        for x in tensors
        if not x.stop_gradient and (x._grad is not None or x._is_grad_zero)
    ]


def mark_as_buffer(tensor: Tensor) -> None:
    tensor._is_buffer = True


def keep_in_cell(tensor: Tensor, contents: Array | Absent | Cell) -> None:
    """Make the tensor state: a copy of an array, what is made on first use, or this very cell."""
    cell = contents if isinstance(contents, Cell) else Cell(tensor.name, LEDGER)
    if isinstance(contents, Absent):
        cell.absent = contents
    elif not isinstance(contents, Cell):
        cell.set(contents)
    assert cell.type is not None
    tensor._type = cell.type
    tensor._value = tensor._stored = Lazy(cell.type)
    tensor._value.cell = cell


def replace_value(tensor: Tensor, value: Lazy) -> None:
    """Change a tensor in place. What has been recorded so far keeps the old value."""
    if tensor._stored and value.type != tensor._type:
        state = new_tensor(value)
        keep_in_cell(tensor, array_of(state))
        return
    tensor._value, tensor._type = value, value.type
    pending().tensors.append(weakref.ref(tensor))
