"""Layers that hold other layers, or parameters."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any

from staticflow._engine.program import Parameter, builder
from staticflow.nn.layer import Layer, require_layer

__all__ = ["LayerDict", "LayerList", "ParameterList", "Sequential"]


class _Ordered(Layer):
    def _layers(self) -> list[Layer]:
        return list(self._sub_layers.values())

    def __len__(self) -> int:
        return len(self._layers())

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._layers())


class Sequential(_Ordered):
    """Calls layers one after another. They are given as they are, or as (name, layer) pairs."""

    @builder
    def __init__(self, *layers: Any) -> None:
        super().__init__()
        for position, entry in enumerate(layers):
            is_named = isinstance(entry, list | tuple) and isinstance(next(iter(entry), None), str)
            name, layer = entry if is_named else (str(position), entry)
            self.add_sublayer(name, layer)

    def __getitem__(self, name: int | str | slice) -> Layer:
        if isinstance(name, str):
            return self._sub_layers[name]
        return (
            Sequential(*self._layers()[name]) if isinstance(name, slice) else self._layers()[name]
        )

    def __setitem__(self, name: int | str, layer: Layer) -> None:
        self.add_sublayer(self._key(name), layer)

    def __delitem__(self, name: int | str) -> None:
        delattr(self, self._key(name))

    def _key(self, name: int | str) -> str:
        return name if isinstance(name, str) else list(self._sub_layers)[name]

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


class LayerList(_Ordered):
    """A list whose layers count as sublayers."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def __getitem__(self, idx: int | slice) -> Layer:
        return LayerList(self._layers()[idx]) if isinstance(idx, slice) else self._layers()[idx]

    def __setitem__(self, idx: int, sublayer: Layer) -> None:
        self.add_sublayer(str(range(len(self))[idx]), sublayer)

    def append(self, sublayer: Layer) -> LayerList:
        self.add_sublayer(str(len(self)), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> LayerList:
        for sublayer in sublayers:
            self.append(sublayer)
        return self

    def insert(self, index: int, sublayer: Layer) -> None:
        layers = self._layers()
        layers.insert(index, require_layer(str(index), sublayer))
        self._renumber(layers)

    def __delitem__(self, idx: int | slice) -> None:
        layers = self._layers()
        del layers[idx]
        self._renumber(layers)

    def _renumber(self, layers: list[Layer]) -> None:
        for name in self._sub_layers:
            delattr(self, name)
        self.extend(layers)


Named = Mapping[str, Layer] | Iterable[tuple[str, Layer]]


class LayerDict(Layer):
    """A dict whose layers count as sublayers."""

    def __init__(self, sublayers: Named | LayerDict | None = None) -> None:
        super().__init__()
        self._entries: dict[str, Layer] = {}  # Not attributes: a key may be a method's name.
        self.update(() if sublayers is None else sublayers)

    @property
    def _sub_layers(self) -> dict[str, Layer]:
        return self._entries | super()._sub_layers

    def __getitem__(self, key: str) -> Layer:
        return self._entries[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self._entries[key] = require_layer(key, sublayer)

    def __delitem__(self, key: str) -> None:
        del self._entries[key]

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def keys(self) -> KeysView[str]:
        return self._entries.keys()

    def values(self) -> ValuesView[Layer]:
        return self._entries.values()

    def items(self) -> ItemsView[str, Layer]:
        return self._entries.items()

    def pop(self, key: str) -> Layer:
        return self._entries.pop(key)

    def clear(self) -> None:
        self._entries.clear()

    def update(self, sublayers: Named | LayerDict) -> None:
        pairs = sublayers.items() if isinstance(sublayers, Mapping | LayerDict) else sublayers
        self._entries.update({key: require_layer(key, layer) for key, layer in pairs})


class ParameterList(Layer):
    """A list whose entries count as parameters."""

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self._parameters.values())

    def __getitem__(self, idx: int) -> Parameter:
        return list(self)[idx]

    def __setitem__(self, idx: int, param: Parameter) -> None:
        self.add_parameter(str(range(len(self))[idx]), param)

    def append(self, parameter: Parameter) -> ParameterList:
        self.add_parameter(str(len(self)), parameter)
        return self
