"""Variables: the named tensors of a Program."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from staticflow._engine.graph import DType, Shape, TensorType, known, shapes_agree
from staticflow._engine.program.scope import Scope, Tensor, global_scope
from staticflow._engine.program.transaction import user_line

if TYPE_CHECKING:
    from staticflow._engine.program.block import Block
    from staticflow._engine.program.operator import Operator

MAX_RANK = 9


def check_limits(type: TensorType) -> None:
    sizes = [size for size in type.shape if known(size)]
    if min(sizes, default=0) < 0:
        raise ValueError(f"shape {list(type.shape)} has a negative size")
    if len(type.shape) > MAX_RANK:
        raise ValueError(f"shape {list(type.shape)} has more than {MAX_RANK} axes")
    if type.with_shape(sizes).nbytes >= 2**63:
        raise ValueError(f"shape {list(type.shape)} of {type.dtype} takes 2^63 bytes or more")


class VariableKind(enum.Enum):
    """Paddle's kinds of variables. There are only the first two here, but scripts ask for all."""

    LOD_TENSOR = 7
    LOD_TENSOR_ARRAY = 13
    SELECTED_ROWS = 8
    FEED_MINIBATCH = 9
    FETCH_LIST = 10
    READER = 15
    RAW = 17


class Variable:
    """A tensor that has a name and a type while the Program is built, and a value when it runs.

    Its operators, and the functions that double as methods, are attached by `staticflow.tensor`.
    """

    __array_ufunc__ = None  # Makes `numpy_scalar * variable` use the reflected operators.
    _is_dynamic = False
    _is_array = False
    """Whether it is a list of tensors. Its type is then that of an item."""

    if TYPE_CHECKING:
        _Binary = Callable[["Variable", "Variable | float"], "Variable"]
        __add__: ClassVar[_Binary]
        __radd__: ClassVar[_Binary]
        __sub__: ClassVar[_Binary]
        __rsub__: ClassVar[_Binary]
        __mul__: ClassVar[_Binary]
        __rmul__: ClassVar[_Binary]
        __truediv__: ClassVar[_Binary]
        __rtruediv__: ClassVar[_Binary]
        __floordiv__: ClassVar[_Binary]
        __mod__: ClassVar[_Binary]
        __pow__: ClassVar[_Binary]
        __rpow__: ClassVar[_Binary]
        __matmul__: ClassVar[_Binary]
        __lt__: ClassVar[_Binary]
        __le__: ClassVar[_Binary]
        __gt__: ClassVar[_Binary]
        __ge__: ClassVar[_Binary]
        __and__: ClassVar[_Binary]
        __or__: ClassVar[_Binary]
        __xor__: ClassVar[_Binary]
        __neg__: ClassVar[Callable[[Variable], Variable]]
        __invert__: ClassVar[Callable[[Variable], Variable]]
        __getitem__: ClassVar[Callable[[Variable, Any], Variable]]

        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...
        def __hash__(self) -> int: ...
        def __getattr__(self, name: str) -> Any: ...

    def __init__(
        self,
        block: Block,
        name: str,
        type: TensorType,
        *,
        persistable: bool = False,
        stop_gradient: bool = False,
        is_data: bool = False,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a variable's name must be a non-empty string, not {name!r}")
        check_limits(type)
        self.block = block
        self.stop_gradient = stop_gradient
        self.is_data = is_data
        self._name = name
        self._type = type
        self._persistable = persistable

    @property
    def name(self) -> str:
        return self._name

    @property
    def shape(self) -> Shape:
        """The sizes, with -1 for those that a feed decides."""
        return tuple(map(int, self._type.shape))

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    @property
    def persistable(self) -> bool:
        """Whether the value lives in the Scope, from one run to the next."""
        return self._persistable

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        self._persistable = bool(persistable)
        self.block.program._version += 1

    @property
    def op(self) -> Operator | None:
        """The last op that writes this variable."""
        writers = (op for op in reversed(self.block.ops) if self.name in op.output_arg_names)
        return next(writers, None)

    @property
    def grad_name(self) -> str:
        return f"{self.name}@GRAD"

    @property
    def is_parameter(self) -> bool:
        return isinstance(self, Parameter)

    @property
    def type(self) -> VariableKind:
        """Whether it is a tensor or an array, as in `core.VarDesc.VarType`."""
        return VariableKind.LOD_TENSOR_ARRAY if self._is_array else VariableKind.LOD_TENSOR

    def to_string(self, throw_on_error: bool = True, with_details: bool = False) -> str:
        """Return `str(self)`."""
        return str(self)

    @property
    def lod_level(self) -> int:
        """1 if its rows form sequences, and else 0."""
        return int(self.name in self.block.program._feeding.tables)

    def dim(self) -> int:
        return self.ndim

    ndimension = dim

    def element_size(self) -> int:
        """Return the bytes that one element takes."""
        return self.dtype.itemsize

    def get_value(self, scope: Scope | None = None) -> Tensor:
        """Return the tensor that a Scope, by default the global one, holds for this variable."""
        found = (global_scope() if scope is None else scope).find_var(self.name)
        if found is None:
            raise ValueError(f"the Scope has no value for '{self.name}'; run the startup program")
        return found.get_tensor()

    def set_value(self, value: ArrayLike, scope: Scope | None = None) -> None:
        """Replace what `get_value` holds with an array of the same shape and dtype."""
        array = np.asarray(value)
        if array.dtype != self.dtype or not shapes_agree(array.shape, self._type.shape):
            given = TensorType(array.shape, array.dtype)
            raise ValueError(f"cannot set '{self.name}', which is {self._type}, to {given}")
        self.get_value(scope).set(array, None)

    def _counterpart(self, block: Block) -> Variable:
        """Return the static variable that stands for it in `block`."""
        return self

    def numpy(self) -> Any:
        raise TypeError(
            f"'{self.name}' ({user_line()}) has no value while the program is built; "
            "pass it to Executor.run in fetch_list"
        )

    def __iter__(self) -> Iterator[Variable]:
        if not self.ndim or self.shape[0] == -1:
            raise TypeError(
                f"cannot iterate over '{self.name}' ({user_line()}), which is {self._type}: "
                "the first axis needs a fixed size"
            )
        return (self[i] for i in range(self.shape[0]))

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise RuntimeError(
            f"'{self.name}' ({user_line()}) cannot be changed in place; "
            "write x = static.setitem(x, index, value)"
        )

    def __bool__(self) -> bool:
        raise TypeError(
            f"'{self.name}' ({user_line()}) has no value while the program is built, so Python "
            "cannot branch on it; branch inside the program, with static.nn.cond or where"
        )

    def __repr__(self) -> str:
        kind = "data" if self.is_data else "state" if self.persistable else "var"
        kind = "param" if isinstance(self, Parameter) else kind
        return f"{kind} {self.name}: {self._type}" + " stop_gradient" * self.stop_gradient


class Parameter(Variable):
    """A persistable variable of a model, with the settings that optimizers read."""

    def __init__(
        self,
        block: Block,
        name: str,
        type: TensorType,
        *,
        trainable: bool = True,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        need_clip: bool = True,
        do_model_average: bool = True,
    ) -> None:
        super().__init__(block, name, type, persistable=True, stop_gradient=not trainable)
        self.trainable = trainable
        self.optimize_attr = {"learning_rate": learning_rate}
        self.regularizer = regularizer
        self.need_clip = need_clip
        self.do_model_average = do_model_average


def type_of(variable: Variable) -> TensorType:
    """Unlike `shape`, it keeps unknown sizes unknown under arithmetic."""
    return variable._type


def set_type(variable: Variable, type: TensorType) -> None:
    variable._type = type


def is_tensor_array(variable: Variable) -> bool:
    return variable._is_array


def set_tensor_array(variable: Variable, is_array: bool) -> None:
    variable._is_array = is_array
