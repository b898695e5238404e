"""Layers that hold other layers in order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from staticflow.nn.layer import Layer


class _Ordered(Layer):
    def _layers(self) -> list[Layer]:
        return [layer for _, layer in self._attributes(Layer)]

    def __len__(self) -> int:
        return len(self._layers())

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._layers())


class Sequential(_Ordered):
    """Calls layers one after another. They are given as they are, or as (name, layer) pairs."""

    def __init__(self, *layers: Layer | tuple[str, Layer]) -> None:
        super().__init__()
        for position, entry in enumerate(layers):
            name, layer = entry if isinstance(entry, list | tuple) else (str(position), entry)
            self.add_sublayer(name, layer)

    def __getitem__(self, name: int | str | slice) -> Layer:
        if isinstance(name, str):
            by_name: dict[str, Layer] = dict(self._attributes(Layer))
            return by_name[name]
        return (
            Sequential(*self._layers()[name]) if isinstance(name, slice) else self._layers()[name]
        )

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
        layers.insert(index, sublayer)
        self.append(sublayer)
        for position, layer in enumerate(layers):
            self[position] = layer
