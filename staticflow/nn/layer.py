"""Layers: reusable pieces of a model that own their parameters."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from staticflow._engine.eager.recording import CONTEXT
from staticflow._engine.eager.state import set_contents
from staticflow._engine.eager.tensor import HookHandle, Tensor, clear_grads, mark_as_buffer
from staticflow._engine.graph import Array, DType, from_bits
from staticflow._engine.ops import as_dtype
from staticflow._engine.program import (
    Parameter,
    Variable,
    builder,
    global_scope,
    ipu_shard_guard,
    names,
)
from staticflow._engine.program.scope import store_of
from staticflow._engine.program.transaction import atomically, warn_user
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime.places import as_place
from staticflow.nn.initializer import Initializer
from staticflow.nn.parameters import AttrLike, make_parameter

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])")

Hook = Callable[..., Any]

_LayerClasses = type | Sequence[type] | None


class _Members(dict[str, Any]):
    """Some attributes of a layer. Paddle keeps them in such dicts, which programs edit."""

    def __init__(self, layer: Layer, members: Mapping[str, Any]) -> None:
        super().__init__(members)
        self._layer = layer

    def __setitem__(self, name: str, member: Any) -> None:
        super().__setitem__(name, member)
        setattr(self._layer, name, member)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        delattr(self._layer, name)

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            delattr(self._layer, name)
        return super().pop(name, *default)


class Layer:
    """Subclass it, make parameters and sublayers in `__init__`, and append ops in `forward`."""

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = "float32") -> None:
        self.training = True
        self._dtype = dtype
        self._shard: tuple[int, int] | None = None
        self._buffer_is_saved: dict[str, bool] = {}
        self._pre_hooks: dict[HookHandle, Hook] = {}
        self._post_hooks: dict[HookHandle, Hook] = {}
        self._state_dict_hooks: dict[HookHandle, Hook] = {}
        self._full_name = names.generate(
            name_scope or _WORD_START.sub("_", type(self).__name__).lower()
        )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if "_full_name" not in vars(self):
            raise ValueError(f"{type(self).__name__}.__init__ must call super().__init__() first")
        if self._shard is None:
            return atomically(self._forward_with_hooks, inputs, kwargs)
        with ipu_shard_guard(*self._shard):
            return atomically(self._forward_with_hooks, inputs, kwargs)

    def _forward_with_hooks(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for hook in list(self._pre_hooks.values()):
            if (changed := hook(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        forward = CONTEXT.convert(self.forward) if CONTEXT.convert else self.forward
        outputs = forward(*inputs, **kwargs)
        for hook in list(self._post_hooks.values()):
            if (changed := hook(self, inputs, outputs)) is not None:
                outputs = changed
        return outputs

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
        setattr(self, name, require_layer(name, sublayer))
        return sublayer

    def register_buffer(self, name: str, tensor: Variable | None, persistable: bool = True) -> None:
        """Keep a variable that is no parameter. If `persistable`, it is part of `state_dict`."""
        if not isinstance(tensor, Variable | None):
            raise TypeError(f"the buffer '{name}' must be a Variable, not {type(tensor).__name__}")
        if hasattr(self, name) and name not in self._buffer_is_saved:
            raise KeyError(f"{type(self).__name__} already has an attribute '{name}'")
        setattr(self, name, tensor)
        self._buffer_is_saved[name] = bool(persistable)
        if isinstance(tensor, Tensor):
            mark_as_buffer(tensor)

    def register_forward_pre_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(layer, inputs)` before `forward`. A result replaces the inputs."""
        return HookHandle(self._pre_hooks, hook)

    def register_forward_post_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(layer, inputs, outputs)` after `forward`. A result replaces the outputs."""
        return HookHandle(self._post_hooks, hook)

    def register_state_dict_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(state)` at the end of `state_dict`. A result replaces the state."""
        return HookHandle(self._state_dict_hooks, hook)

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        return _distinct(self._sub_layers.items())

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
        return self._named(lambda layer: layer._parameters, prefix, include_sublayers)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters("", include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Variable]]:
        return self._named(lambda layer: layer._buffers, prefix, include_sublayers)

    def buffers(self, include_sublayers: bool = True) -> list[Variable]:
        return [buffer for _, buffer in self.named_buffers("", include_sublayers)]

    def state_dict(
        self,
        destination: dict[str, Variable] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
    ) -> dict[str, Variable]:
        """Return the parameters and saved buffers by dotted path."""
        state = OrderedDict() if destination is None else destination
        saved = {name: x for name, x in self._buffers.items() if self._buffer_is_saved.get(name)}
        for name, variable in (self._parameters | saved).items():
            state[structured_name_prefix + name] = variable
        for name, child in self._sub_layers.items() if include_sublayers else ():
            child.state_dict(state, True, f"{structured_name_prefix}{name}.", use_hook)
        for hook in list(self._state_dict_hooks.values()) if use_hook else ():
            if (changed := hook(state)) is not None:
                state = changed
        return state

    @builder
    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy arrays, or other state, into the tensors or the Scope.

        Return the missing and the unexpected keys.
        The keys are those of `state_dict()`, or without `use_structured_name` variables' names.
        """
        own = {
            path if use_structured_name else x.name: x
            for path, x in self.state_dict(use_hook=False).items()
            if x.persistable or isinstance(x, Tensor)
        }
        values = {
            key: _value_for(own[key], key, state_dict[key]) for key in own if key in state_dict
        }
        for key, value in values.items():
            if isinstance(tensor := own[key], Tensor):
                set_contents(tensor, value)
            else:
                global_scope().var(tensor.name).get_tensor().set(value)
        missing = [key for key in own if key not in values]
        if missing:
            warn_user(f"set_state_dict got no values for {', '.join(missing)}")
        return missing, [key for key in state_dict if key not in own]

    set_dict = load_dict = set_state_dict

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

    @builder
    def to(
        self, device: Any = None, dtype: DTypeLike | None = None, blocking: object = None
    ) -> Layer:
        """Convert the float parameters and buffers to `dtype`. All devices share their memory."""
        as_place(device)
        for layer in self.sublayers(include_self=True) if dtype is not None else ():
            convert_layer(layer, as_dtype(dtype))
        return self

    def astype(self, dtype: DTypeLike | None = None) -> Layer:
        """Do `to` with this dtype."""
        return self.to(dtype=dtype)

    def _convert_all_but(self, excluded: _LayerClasses, dtype: str) -> Layer:
        kinds = tuple(excluded) if isinstance(excluded, Sequence) else excluded or ()
        spares_norms = excluded is None and dtype != "float32"
        for layer in self.sublayers(include_self=True):
            is_norm = "_variance" in vars(layer)
            if not (isinstance(layer, kinds) or (spares_norms and is_norm)):
                convert_layer(layer, as_dtype(dtype))
        return self

    def float16(self, excluded_layers: _LayerClasses = None) -> Layer:
        """Convert all layers but those of the given classes, which by default are batch norms."""
        return self._convert_all_but(excluded_layers, "float16")

    def bfloat16(self, excluded_layers: _LayerClasses = None) -> Layer:
        """Do as `float16`, for bfloat16."""
        return self._convert_all_but(excluded_layers, "bfloat16")

    def float(self, excluded_layers: _LayerClasses = None) -> Layer:
        """Convert all layers to float32, but those of the given classes."""
        return self._convert_all_but(excluded_layers, "float32")

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Clear the `grad` of each trainable parameter."""
        clear_grads(self.parameters(), set_to_zero)

    def extra_repr(self) -> str:
        """Override it to show settings in the layer's `repr`."""
        return ""

    @property
    def _sub_layers(self) -> dict[str, Layer]:
        return _Members(self, {name: x for name, x in vars(self).items() if isinstance(x, Layer)})

    @property
    def _parameters(self) -> dict[str, Parameter]:
        found = {name: x for name, x in vars(self).items() if isinstance(x, Parameter)}
        return _Members(self, {k: x for k, x in found.items() if k not in self._buffer_is_saved})

    @property
    def _buffers(self) -> dict[str, Variable]:
        """As in Paddle, any dynamic tensor that it holds is a buffer, though none that is saved."""
        found = {name: vars(self).get(name) for name in self._buffer_is_saved}
        found |= {name: x for name, x in vars(self).items() if type(x) is Tensor}
        return _Members(self, {name: x for name, x in found.items() if x is not None})

    @property
    def _has_hooks(self) -> bool:
        return bool(self._pre_hooks or self._post_hooks)

    def _named(
        self, members: Callable[[Layer], Mapping[str, Any]], prefix: str, include_sublayers: bool
    ) -> Iterator[tuple[str, Any]]:
        layers = self.named_sublayers(prefix, True) if include_sublayers else [(prefix, self)]
        return _distinct(
            (_dotted(path, name), x) for path, layer in layers for name, x in members(layer).items()
        )

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        lines += [f"{name}: {layer!r}" for name, layer in self._sub_layers.items()]
        lines += [f"{name}: {type_of(parameter)}" for name, parameter in self._parameters.items()]
        body = "".join(f"\n{line}" for line in lines).replace("\n", "\n  ")
        return f"{type(self).__name__}({body}\n)" if lines else f"{type(self).__name__}()"


def convert_layer(layer: Layer, dtype: DType) -> None:
    """Convert the floats that the layer itself holds."""
    for x in (layer._parameters | layer._buffers).values():
        if not type_of(x).is_float or x.dtype == dtype:
            continue
        if not isinstance(x, Tensor):
            raise NotImplementedError("a Program's parameters are converted by static.amp")
        grad = x.grad
        set_contents(x, np.array(x, dtype))
        x.grad = None if grad is None else grad.astype(dtype)
    layer._dtype = dtype


def require_layer(name: str, given: object) -> Layer:
    if not isinstance(given, Layer):
        raise TypeError(f"'{name}' must be a Layer, not {type(given).__name__}")
    return given


def _value_for(variable: Variable, key: str, given: Any) -> Array:
    if isinstance(given, Variable) and not isinstance(given, Tensor):
        given = store_of(global_scope()).array(given.name)
        if given is None:
            raise ValueError(
                f"the variable given for '{key}' has no value; run its startup program"
            )
    value = np.array(given, None if hasattr(given, "__array__") else variable.dtype)
    value = from_bits(value, variable.dtype)
    if (value.shape, value.dtype.name) != (variable.shape, variable.dtype.name):
        raise ValueError(
            f"'{key}' is {type_of(variable)}, but got {value.dtype}{list(value.shape)}"
        )
    return value


def _dotted(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(named: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, value in named:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value


def place_layer(layer: Layer, index: int, stage: int) -> None:
    """Put each of the layer's calls under `ipu_shard_guard`."""
    layer._shard = index, stage
