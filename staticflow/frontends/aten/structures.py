"""Finds the tensors in arguments and results, and builds their like around other tensors.

PyTorch's pytrees know only the classes that are registered with them. Here their subclasses, other
objects and complex tensors are taken apart too.
"""

from __future__ import annotations

import enum
import inspect
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Generic, Protocol

import numpy as np
import torch

from staticflow.frontends.aten.torch_internals import pytree

_PLAIN = (
    *(int, float, complex, np.generic, str, bytes, type(None), enum.Enum, range, type),
    *(torch.dtype, torch.device, torch.Size),
)
_CONTAINERS = OrderedDict, defaultdict, dict, deque, list, tuple
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


class Parser(Protocol):
    def yieldTensors(self, struct: Any) -> Iterator[torch.Tensor]: ...

    def reconstruct(self, original_structure: Any, tensor_iterator: Iterator[Any]) -> Any: ...


PARSERS: dict[type, Parser] = {}
"""Users' own ways to take a class apart."""


@dataclass(frozen=True, eq=False)
class Maker:
    name: str
    keys: Sequence[Any]
    make: Callable[[list[Any]], Any]

    def __repr__(self) -> str:
        return self.name + "".join(map(str, self.keys))


@dataclass(frozen=True, eq=False)
class Parts:
    """A pytree node that is put together as what it was taken from."""

    values: list[Any]
    maker: Maker

    @staticmethod
    def of(name: str, values: list[Any], make: Callable[[list[Any]], Any]) -> Parts:
        return Parts(values, Maker(name, list(map(pytree.SequenceKey, range(len(values)))), make))


pytree.register_pytree_node(
    Parts,
    lambda parts: (parts.values, parts.maker),
    lambda values, maker: maker.make(list(values)),
    flatten_with_keys_fn=lambda x: (list(zip(x.maker.keys, x.values, strict=True)), x.maker),
)


def is_plain(value: object) -> bool:
    """Whether its `repr` says all about it."""
    return isinstance(value, _PLAIN) or np.isscalar(value) or inspect.isroutine(value)


def opened_arguments(value: object) -> Any:
    """Return a pytree in which every change of `value` shows, or a leaf that is not plain."""
    return _Opener(opens_all=True).opened(value)


def flatten_arguments(value: object) -> tuple[list[Any], pytree.TreeSpec]:
    leaves, structure = pytree.tree_flatten(value, _has_parser)
    if not any(map(_may_open, leaves)):
        return leaves, structure
    leaves, structure = pytree.tree_flatten(opened_arguments(value))
    return leaves, structure


def flatten_results(
    value: object, split: Callable[[torch.Tensor], Any]
) -> tuple[list[Any], pytree.TreeSpec]:
    """An object without tensors stays a leaf. `split` may turn a tensor into Parts."""
    leaves, structure = pytree.tree_flatten(_Opener(False, split).opened(value))
    return leaves, structure


def objects_in(value: object) -> list[Any]:
    """Return the outermost objects that are no containers, and are taken apart by attributes."""
    leaves = pytree.tree_leaves(value, _has_parser)
    others = torch.Tensor, Mapping, *_CONTAINERS
    return [x for x in leaves if _may_open(x) and not (isinstance(x, others) or _has_parser(x))]


def copy_attributes(source: object, target: object) -> None:
    attributes = _attributes(source)
    for name in _attributes(target).keys() - attributes.keys():
        object.__delattr__(target, name)
    for name, value in attributes.items():
        object.__setattr__(target, name, value)


def outline(structure: pytree.TreeSpec) -> str:
    """Show how leaves are nested. Lists and tuples count as the same."""
    if structure.is_leaf():
        return "_"
    children = [outline(child) for child in structure.children()]
    if structure.type in (tuple, list):
        return f"({', '.join(children)})"
    return f"{structure.context}: ({', '.join(children)})"


def _has_parser(value: object) -> bool:
    return type(value) in PARSERS


def _may_open(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(value.dtype.is_complex)
    if _has_parser(value):
        return True
    if is_plain(value) or isinstance(value, torch.nn.Module) or inspect.ismodule(value):
        return False
    # What a class in C keeps, apart from a container's items, could not be copied.
    bases = [x for x in type(value).__mro__ if x not in (object, Generic, *_CONTAINERS)]
    return bool(bases) and all(map(_is_python, bases))


def _is_python(kind: type) -> bool:
    is_mutable = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    is_builtin = inspect.isbuiltin(vars(kind).get("__new__"))
    return kind is SimpleNamespace or (is_mutable and not is_builtin)


def _attributes(value: Any) -> dict[str, Any]:
    slots = [
        name
        for kind in type(value).__mro__
        if _is_python(kind)
        for name, member in vars(kind).items()
        if inspect.ismemberdescriptor(member) and name != "__dict__" and hasattr(value, name)
    ]
    own = _own_dict(value)
    return ({} if own is value else own) | {name: getattr(value, name) for name in slots}


def _own_dict(value: object) -> dict[str, Any]:
    """It is the value itself after `self.__dict__ = self`, which makes attributes of items."""
    return vars(value) if type(value).__dictoffset__ else {}


class _Opener:
    def __init__(self, opens_all: bool, split: Callable[[Any], Any] = lambda x: x) -> None:
        self._opens_all, self._split = opens_all, split
        self._done: dict[int, tuple[object, Any]] = {}

    def opened(self, value: object) -> Any:
        return pytree.tree_map(self._leaf, value, is_leaf=_has_parser)

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if not value.is_complex():
                return self._split(value)
            pairs = self._split(torch.view_as_real(value.resolve_conj()))
            return Parts.of("complex", [pairs], lambda found: torch.view_as_complex(*found))
        if not _may_open(value):
            return value
        if id(value) not in self._done:
            self._done[id(value)] = value, value  # A way back to it ends in a leaf.
            parts = self._parsed(value) if _has_parser(value) else self._object(value)
            if self._opens_all or any(map(torch.is_tensor, pytree.tree_leaves(parts))):
                self._done[id(value)] = value, parts
        return self._done[id(value)][1]

    def _parsed(self, value: Any) -> Parts:
        parser = PARSERS[type(value)]
        tensors = [self._leaf(x) for x in parser.yieldTensors(value)]
        return Parts.of(type(value).__name__, tensors, lambda x: parser.reconstruct(value, iter(x)))

    def _object(self, value: Any) -> Parts:
        kind: Any = type(value)
        base: Any = next(x for x in (*_CONTAINERS, SimpleNamespace, object) if isinstance(value, x))
        is_keyed = isinstance(value, dict)
        items = dict(
            base.items(value) if is_keyed else enumerate(value if base in _CONTAINERS else ())
        )
        items = {key: self.opened(x) for key, x in items.items()}
        attributes = {name: self.opened(x) for name, x in _attributes(value).items()}
        if self._opens_all and isinstance(value, Mapping):
            # A tokenizer's batch keeps objects beside its tensors, which no model reads.
            attributes |= {k: None for k, x in attributes.items() if k[0] == "_" and _is_opaque(x)}
        is_own_dict = _own_dict(value) is value
        factory, limit = (
            getattr(base, name).__get__(value) if hasattr(base, name) else None
            for name in ("default_factory", "maxlen")
        )
        item_keys, names = list(items), list(attributes)

        def make(values: list[Any]) -> Any:
            """No constructor is called, since each has arguments of its own."""
            contents, rest = values[: len(item_keys)], values[len(item_keys) :]
            made = tuple.__new__(kind, contents) if base is tuple else base.__new__(kind)
            if base is defaultdict:
                base.__init__(made, factory)
            elif base in (list, deque):
                base.__init__(made, contents, *[limit] * (base is deque))
            for key, item in zip(item_keys, contents, strict=True) if is_keyed else ():
                base.__setitem__(made, key, item)
            for name, attribute in zip(names, rest, strict=True):
                object.__setattr__(made, name, attribute)
            if is_own_dict:
                object.__setattr__(made, "__dict__", made)
            return made

        keys = [*map(pytree.MappingKey, item_keys), *map(pytree.GetAttrKey, names)]
        return Parts([*items.values(), *attributes.values()], Maker(kind.__name__, keys, make))


def _is_opaque(tree: Any) -> bool:
    return not all(torch.is_tensor(x) or is_plain(x) for x in pytree.tree_leaves(tree))
