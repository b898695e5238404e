"""Layers: reusable pieces of a model that own their parameters."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from numpy.typing import DTypeLike

from staticflow.nn.initializer import Initializer
from staticflow.nn.parameters import AttrLike, make_parameter
from staticflow.program import Parameter, atomic, builder, ipu_shard_guard, names

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])")


class Layer:
    """Subclass it, make parameters and sublayers in `__init__`, and append ops in `forward`."""

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = "float32") -> None:
        self.training = True
        self._dtype = dtype
        self._shard: tuple[int, int] | None = None
        self._full_name = names.generate(
            name_scope or _WORD_START.sub("_", type(self).__name__).lower()
        )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if "_full_name" not in vars(self):
            raise ValueError(f"{type(self).__name__}.__init__ must call super().__init__() first")
        with atomic(), nullcontext() if self._shard is None else ipu_shard_guard(*self._shard):
            return self.forward(*inputs, **kwargs)

    def full_name(self) -> str:
        """Return the numbered name that the layer's parameters start with."""
        return self._full_name

    @builder
    def create_parameter(
        self,
        shape: Sequence[int],
        attr: AttrLike = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:
        """Make a Parameter, to be stored in an attribute. With `attr=False`, return None."""
        if attr is False:
            return None
        dtype = self._dtype if dtype is None else dtype
        return make_parameter(self._full_name, shape, dtype, attr, default_initializer, is_bias)

    def add_parameter(self, name: str, parameter: Parameter | None) -> Parameter | None:
        if not isinstance(parameter, Parameter | None):
            raise TypeError(f"'{name}' must be a Parameter, not {type(parameter).__name__}")
        setattr(self, name, parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: Layer) -> Layer:
        if not isinstance(sublayer, Layer):
            raise TypeError(f"'{name}' must be a Layer, not {type(sublayer).__name__}")
        setattr(self, name, sublayer)
        return sublayer

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        return _distinct(self._attributes(Layer))

    def children(self) -> Iterator[Layer]:
        return (child for _, child in self.named_children())

    def named_sublayers(
        self, prefix: str = "", include_self: bool = False, layers_set: set[Layer] | None = None
    ) -> Iterator[tuple[str, Layer]]:
        """Yield each layer below this one once, by its dotted path, leaving out `layers_set`."""
        seen = set() if layers_set is None else layers_set
        if self in seen:
            return
        seen.add(self)
        if include_self:
            yield prefix, self
        for name, child in self.named_children():
            yield from child.named_sublayers(_dotted(prefix, name), True, seen)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        layers = self.named_sublayers(prefix, True) if include_sublayers else [(prefix, self)]
        return _distinct(
            (_dotted(path, name), parameter)
            for path, layer in layers
            for name, parameter in layer._attributes(Parameter)
        )

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def apply(self, fn: Callable[[Layer], object]) -> Layer:
        """Call `fn` on every sublayer, innermost first, and then on this layer."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self) -> None:
        """Make later calls append the training forms of dropout and batch norm."""
        self.apply(lambda layer: setattr(layer, "training", True))

    def eval(self) -> None:
        """Make later calls append the inference forms of dropout and batch norm."""
        self.apply(lambda layer: setattr(layer, "training", False))

    def _attributes(self, kind: type) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in vars(self).items() if isinstance(value, kind)]

    def __repr__(self) -> str:
        lines = [f"{name}: {value!r}" for name, value in self._attributes(Layer)]
        lines += [f"{name}: {value._type}" for name, value in self._attributes(Parameter)]
        body = "".join(f"\n{line}" for line in lines).replace("\n", "\n  ")
        return f"{type(self).__name__}({body}\n)" if lines else f"{type(self).__name__}()"


def _dotted(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, value in named:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value
