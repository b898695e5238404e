"""The arguments and results of a call, and their way to and from feeds and fetches."""

from __future__ import annotations

import enum
import inspect
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from staticflow._engine.graph import Array, is_half
from staticflow.frontends.aten.tensors import as_array, as_tensor
from staticflow.frontends.aten.torch_internals import pytree
from staticflow.poptorch._enums import OutputMode
from staticflow.poptorch._errors import Error

_PLAIN = numbers.Number, np.generic, str, bytes, enum.Enum, range, torch.dtype, torch.device
_NARROWER = {np.dtype("int64"): np.dtype("int32"), np.dtype("float64"): np.dtype("float32")}


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @staticmethod
    def of(forward: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        """Make calls equal that differ only in which arguments they name, or in their order."""
        bound = forward.bind(*args, **kwargs)
        return Call(bound.args, dict(sorted(bound.kwargs.items())))

    def leaves(self) -> tuple[list[Any], pytree.TreeSpec]:
        leaves, structure = pytree.tree_flatten((self.args, self.kwargs))
        return leaves, structure

    def leaf_names(self, forward: inspect.Signature) -> list[str]:
        named = [x.name for x in forward.parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
        names = [*named, *(f"argument {i}" for i in range(len(named), len(self.args)))]
        return [
            name + pytree.keystr(path)
            for name, value in [*zip(names, self.args, strict=False), *self.kwargs.items()]
            for path, _ in pytree.tree_leaves_with_path(value)
        ]

    def described(self, forward: inspect.Signature) -> dict[str, str]:
        return dict(zip(self.leaf_names(forward), map(describe, self.leaves()[0]), strict=True))

    def first_micro_batch(self, names: Iterable[str], count: int) -> Call:
        leaves, structure = self.leaves()
        for i, (name, leaf) in enumerate(zip(names, leaves, strict=True)):
            if isinstance(leaf, torch.Tensor):
                if count > 1 and (leaf.ndim == 0 or len(leaf) % count):
                    raise Error(
                        f"'{name}' has shape {list(leaf.shape)}, but its dimension 0 must be a "
                        f"multiple of {count}: deviceIterations x gradientAccumulation x "
                        "replicationFactor. poptorch.DataLoader makes such batches"
                    )
                leaves[i] = (leaf[: len(leaf) // count] if count > 1 else leaf).detach().clone()
        return Call(*pytree.tree_unflatten(leaves, structure))


def describe(leaf: object) -> str:
    """Say all about an argument that the compiled program depends on."""
    if isinstance(leaf, torch.Tensor):
        return f"a {leaf.dtype} tensor of shape {list(leaf.shape)}"
    if not (leaf is None or isinstance(leaf, _PLAIN) or inspect.isroutine(leaf)):
        raise Error(
            f"an argument holds a {type(leaf).__name__}, in which a change could not be seen; pass "
            "tensors and plain values in tuples, lists, dicts or classes registered as pytrees"
        )
    return repr(leaf)


class Fetch(NamedTuple):
    """A variable, and the micro-batches whose values of it are wanted."""

    name: str
    mode: OutputMode
    period: int

    def collect(self, array: Array, axes: int, replicas: int) -> torch.Tensor:
        """Join the wanted values. The first `axes` of the array count micro-batches."""
        if not axes and self.mode is not OutputMode.Sum:
            return as_tensor(_narrowed(array))
        count, shape = math.prod(array.shape[:axes]), array.shape[axes:]
        steps = array.reshape(count // replicas, replicas, *shape)
        if self.mode is OutputMode.Final:
            steps = steps[-1:]
        elif self.mode is OutputMode.Sum:
            wide = np.float32 if is_half(array.dtype) else array.dtype
            steps = steps.sum(0, wide, keepdims=True).astype(array.dtype)
        else:
            steps = steps[self.period - 1 :: self.period]
        joined = _joined(steps, axes=2)
        return as_tensor(_narrowed(joined if joined.size == array.size else joined.copy()))


def _joined(array: Array, axes: int) -> Array:
    """Concatenate the values that the first `axes` count. A single scalar stays one."""
    count, shape = math.prod(array.shape[:axes]), array.shape[axes:]
    if count == 1:
        return array.reshape(shape)
    return array.reshape(count * math.prod(shape[:1]), *shape[1:])


def _narrowed(array: Array) -> Array:
    if array.dtype not in _NARROWER:
        return array
    narrow = array.astype(_NARROWER[array.dtype])
    if array.dtype.kind == "i" and not np.array_equal(narrow, array):
        raise Error("an int64 result comes back as int32, which cannot hold its values")
    return narrow


@dataclass(frozen=True)
class Signature:
    """What a compiled program is to be called with, and what it gives."""

    structure: str
    arguments: Mapping[str, str]
    """The description of each leaf, by its name."""
    feeds: Sequence[str]
    """For the tensors among the leaves."""
    mutated: Sequence[tuple[int, str]]
    """Which of those the model changes, with the variable that holds the final value."""
    results: pytree.TreeSpec
    outputs: Sequence[Any]
    """The results' leaves: a Fetch, or a value that is no tensor."""
    anchors: Mapping[str, Fetch]

    @property
    def fetch_names(self) -> list[str]:
        fetches = [x for x in [*self.outputs, *self.anchors.values()] if isinstance(x, Fetch)]
        return list(dict.fromkeys([x.name for x in fetches] + [name for _, name in self.mutated]))

    def tensors(self, call: Call, forward: inspect.Signature) -> list[torch.Tensor]:
        """Return the call's tensors, once it is found to be like the one that was compiled."""
        leaves, structure = call.leaves()
        if outline(structure) != self.structure:
            raise Error(
                f"the model was compiled for the arguments {list(self.arguments)}, nested as "
                f"{self.structure}, but got {call.leaf_names(forward)} as {outline(structure)}"
            )
        for (name, expected), leaf in zip(self.arguments.items(), leaves, strict=True):
            if describe(leaf) != expected:
                raise Error(
                    f"'{name}' was {expected} when the model was compiled, but is now "
                    f"{describe(leaf)}. A compiled model takes one shape, dtype and non-tensor "
                    "value for each argument; wrap the model again for another"
                )
        return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def feed(self, tensors: Sequence[torch.Tensor]) -> dict[str, Array]:
        return {name: as_array(x) for name, x in zip(self.feeds, tensors, strict=True)}

    def write_back(
        self, tensors: Sequence[torch.Tensor], fetched: Mapping[str, Array], axes: int
    ) -> None:
        for position, name in self.mutated:
            value, tensor = as_tensor(_joined(fetched[name], axes)), tensors[position]
            with torch.no_grad():
                if tensor.shape != value.shape:  # As torch does with an `out`.
                    tensor.set_(tensor.new_empty(value.shape))  # NumPy has pinned its storage.
                tensor.copy_(value)


class FlatCalls:
    """Recognizes a call of nothing but tensors that is like an accepted one, without a pytree."""

    def __init__(self, signature: Signature, forward: inspect.Signature) -> None:
        self._signature, self._forward = signature, forward
        self._orders: dict[tuple[object, ...], list[int]] = {}
        """Where each of the signature's tensors is among the values of a call."""

    def tensors(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        """Return what `Signature.tensors` does."""
        values = *args, *kwargs.values()
        types = [(x.shape, x.dtype) for x in values if isinstance(x, torch.Tensor)]
        key = len(args), *kwargs, *types
        is_flat = len(types) == len(values)
        if is_flat and (order := self._orders.get(key)):
            return [values[i] for i in order]
        tensors = self._signature.tensors(Call.of(self._forward, args, kwargs), self._forward)
        if is_flat:
            named = {name: i for i, name in enumerate(kwargs, len(args))}
            self._orders[key] = Call.of(self._forward, range(len(args)), named).leaves()[0]
        return tensors


def outline(structure: pytree.TreeSpec) -> str:
    """Show how leaves are nested. Lists and tuples count as the same."""
    if structure.is_leaf():
        return "_"
    children = [outline(child) for child in structure.children()]
    if structure.type in (tuple, list):
        return f"({', '.join(children)})"
    return f"{structure.context}: ({', '.join(children)})"
