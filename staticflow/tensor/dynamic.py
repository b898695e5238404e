"""The methods that only a dynamic Tensor has, and those that a Variable has otherwise."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from staticflow._engine.eager import autograd
from staticflow._engine.eager.constants import constant_value
from staticflow._engine.eager.running import array_of
from staticflow._engine.eager.state import set_contents
from staticflow._engine.eager.tensor import Tensor, keep_in_cell, seed_for, tensor_of
from staticflow._engine.graph import Array, TensorType, as_bits, from_bits, wide
from staticflow._engine.program import Parameter, Variable, builder
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.transaction import user_line
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime.places import CPUPlace, IPUPlace, as_place
from staticflow.tensor.creation import converted, to_tensor
from staticflow.tensor.math import abs as absolute
from staticflow.tensor.printing import described

_copies = itertools.count()
_OF_THE_RECORDING = ("_value", "_stored", "_grad", "_is_grad_zero", "_hooks", "_view", "_views")


def _only_element(x: Tensor, purpose: str) -> Any:
    if type_of(x).size != 1:
        raise ValueError(f"only a tensor of one element can be {purpose}, not shape {x.shape}")
    return array_of(x).item()


def _restored(kind: type[Tensor], array: Array, is_state: bool, fields: dict[str, Any]) -> Tensor:
    tensor = tensor_of(np.array(array, order="C"))
    tensor.__class__ = kind
    vars(tensor).update(fields)
    if is_state:
        keep_in_cell(tensor, array)
    return tensor


class _Methods(Tensor):
    def __init__(self, value: Any = (), place: object = None, **settings: Any) -> None:
        """Hold a copy of `value`. It takes a `name`, `stop_gradient` and `persistable`."""
        vars(self).update(vars(tensor_of(np.array(to_tensor(value)))))
        settings.pop("zero_copy", None)
        for name, setting in settings.items():
            if name not in ("name", "stop_gradient", "persistable"):
                raise TypeError(f"Tensor has no argument '{name}'")
            setattr(self, name, setting)

    def numpy(self) -> Array:
        """Return a copy of the values. As in Paddle, bfloat16 comes as its bits."""
        return as_bits(array_of(self).copy())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(array_of(self), dtype)

    def item(self, *position: int) -> Any:
        """Return the only element, or that at a flat or a full position, as a Python number."""
        return array_of(self).item(*position) if position else _only_element(self, "an item")

    def tolist(self) -> Any:
        """Return the values as nested lists."""
        return array_of(self).astype(wide(self.dtype), copy=False).tolist()

    def __bool__(self) -> bool:
        return bool(_only_element(self, "a condition"))

    def __float__(self) -> float:
        return float(_only_element(self, "a number"))

    def __int__(self) -> int:
        return int(_only_element(self, "a number"))

    def __abs__(self) -> Variable:
        return absolute(self)

    def __index__(self) -> int:
        if type_of(self).is_float or type_of(self).size != 1:
            raise TypeError(f"only a single integer can be an index, not {type_of(self)}")
        return operator.index(array_of(self).item())

    def __len__(self) -> int:
        if not type_of(self).shape:
            raise TypeError("a tensor without axes has no length")
        return type_of(self).shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __format__(self, spec: str) -> str:
        is_number = not type_of(self).shape or (spec and type_of(self).size == 1)
        return format(self.item(), spec) if is_number else object.__format__(self, spec)

    def __repr__(self) -> str:
        heading = "Parameter containing:\n" if isinstance(self, Parameter) else ""
        return heading + described(array_of(self), self.stop_gradient)

    @property
    def size(self) -> int:
        """The number of elements."""
        return type_of(self).size

    @property
    def place(self) -> CPUPlace:
        return CPUPlace()

    @builder
    def backward(self, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
        """Add to the `grad` of each leaf that it follows from. Its own gradient is by default 1."""
        autograd.backward([self], [seed_for(self, grad_tensor)], retain_graph)

    @builder
    def set_value(self, value: Any, scope: object = None) -> None:
        """Replace the values by those of an array or a tensor of the same shape and dtype."""
        array = from_bits(np.asarray(value), self.dtype)
        if (given := TensorType(array.shape, array.dtype)) != type_of(self):
            raise ValueError(f"cannot set '{self.name}', which is {type_of(self)}, to {given}")
        set_contents(self, array)

    def cpu(self) -> Tensor:
        """Return itself: every tensor is in the host's memory."""
        return self

    pin_memory = contiguous = value = get_tensor = cpu

    def is_contiguous(self) -> bool:
        return True

    def set(self, array: Any, place: object = None) -> None:
        """Replace the values, whatever their shape and dtype, as `get_tensor().set` does."""
        set_contents(self, np.asarray(to_tensor(np.asarray(array))))

    @builder
    def to(self, *targets: Any, **named: Any) -> Any:
        """Take a device, a dtype or a tensor to match, and return it in that dtype."""
        result: Any = self
        for target in [*targets, *named.values()]:
            is_device = isinstance(target, str) and target.startswith(("cpu", "ipu", "gpu", "xpu"))
            if is_device or isinstance(target, CPUPlace | IPUPlace):
                as_place(target)
            elif not isinstance(target, bool | None):
                result = converted(result, target.dtype if isinstance(target, Tensor) else target)
        return result

    def __dlpack__(self, **options: Any) -> Any:
        return array_of(self).copy().__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return np.empty(0).__dlpack_device__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        fields = {name: x for name, x in vars(self).items() if name not in _OF_THE_RECORDING}
        return _restored, (type(self), array_of(self), self.persistable, fields)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        MODE.show_dynamic()
        _, (kind, array, is_state, fields) = self.__reduce_ex__(0)
        fields = copy.deepcopy(fields, memo) | {"_name": f"{self.name}_deepcopy_{next(_copies)}"}
        return _restored(kind, array, is_state, fields)


def _of_a_constant(name: str) -> Callable[..., Any]:
    """Let Python read a static Variable that follows from constants alone."""
    refuse = vars(Variable).get(name, vars(Variable)["numpy"])

    def read(x: Variable) -> Any:
        array = constant_value(x)
        return refuse(x) if array is None else getattr(tensor_of(array), name)()

    return read


def _refuse_backward(x: Variable, *args: object, **kwargs: object) -> NoReturn:
    reason = (
        f"{MODE.shown_at} has used a default Program" if MODE.shown_at else "it is in a Program"
    )
    raise RuntimeError(
        f"'{x.name}' ({user_line()}) is static, since {reason}. Train it with minimize, or call "
        "disable_static() before the model is made"
    )


def attach_methods() -> None:
    readers = ("__bool__", "__float__", "__int__", "numpy", "tolist")
    for name, reader in {name: _of_a_constant(name) for name in readers}.items():
        setattr(Variable, name, reader)
    setattr(Variable, "backward", _refuse_backward)  # noqa: B010
    for name, member in vars(_Methods).items():
        if callable(member) or isinstance(member, property):
            if callable(member):
                member.__qualname__ = f"Tensor.{member.__name__}"
            setattr(Tensor, name, member)
