"""The arguments and results of a call, and their way to and from feeds and fetches."""

from __future__ import annotations

import inspect
import itertools
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from staticflow._engine.graph import Array, is_half
from staticflow._engine.program.transaction import user_line
from staticflow.frontends.aten import structures
from staticflow.frontends.aten.aliasing import repeats_elements
from staticflow.frontends.aten.overlaps import overlap
from staticflow.frontends.aten.structures import outline
from staticflow.frontends.aten.tensors import as_array, as_tensor
from staticflow.frontends.aten.torch_internals import pytree
from staticflow.poptorch._enums import OutputMode
from staticflow.poptorch._errors import Error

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
        return structures.flatten_arguments((self.args, self.kwargs))

    def leaf_names(self, forward: inspect.Signature) -> list[str]:
        named = [x.name for x in forward.parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
        names = [*named, *(f"argument {i}" for i in range(len(named), len(self.args)))]
        return [
            name + pytree.keystr(path)
            for name, value in [*zip(names, self.args, strict=False), *self.kwargs.items()]
            for path, _ in pytree.tree_leaves_with_path(structures.opened_arguments(value))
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
                leaves[i] = (leaf[: len(leaf) // count] if count > 1 else leaf).detach()
        return Call(*pytree.tree_unflatten(leaves, structure))


def describe(leaf: object) -> str:
    """Say all about an argument that the compiled program depends on."""
    if isinstance(leaf, torch.Tensor):
        return f"a {leaf.dtype} tensor of shape {list(leaf.shape)}"
    if not (structures.is_plain(leaf) or isinstance(leaf, numbers.Number)):
        raise Error(
            f"an argument holds a {type(leaf).__name__}, in which a change could not be seen; pass "
            "tensors and plain values, or give its class to registerCustomArgParser"
        )
    return repr(leaf)


def layout_of(tensor: torch.Tensor) -> str:
    """Say what decides if `reshape` or `contiguous` copies: the axes' order, and their gaps."""
    start = "+" * bool(tensor.storage_offset())
    if tensor.is_contiguous():
        return start
    axes = sorted((tensor.stride(i), i) for i in range(tensor.ndim) if tensor.shape[i] > 1)
    reaches = [1, *(step * tensor.shape[i] for step, i in axes)]
    pairs = zip(axes, reaches, strict=False)
    return start + " ".join(f"{i}{np.sign(step - reach)}{step == 0}" for (step, i), reach in pairs)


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
    lines: Sequence[str] = ()
    """Where each of the `mutated` is written."""
    replaced: Sequence[int] = ()
    """Those of the `mutated` that get new memory."""
    reshapes: Sequence[tuple[int, str, list[Any]]] = ()
    """Methods such as `t_` to call on them afterwards, with their arguments."""
    objects: Sequence[int] = ()
    """The arguments' objects that the model assigns to. With any, `results` is a pair."""
    layouts: list[str] = field(default_factory=list)
    """Those of the tensors, if the program holds only for these."""

    @property
    def fetch_names(self) -> list[str]:
        fetches = [x for x in [*self.outputs, *self.anchors.values()] if isinstance(x, Fetch)]
        return list(dict.fromkeys([x.name for x in fetches] + [name for _, name in self.mutated]))

    def tensors(self, call: Call, forward: inspect.Signature) -> list[torch.Tensor]:
        """Return the call's tensors, once it is found to be like the one that was compiled."""
        leaves, structure = call.leaves()
        if outline(structure) != self.structure:
            leaves = self._in_compiled_order(call, forward)
        for (name, expected), leaf in zip(self.arguments.items(), leaves, strict=True):
            if describe(leaf) != expected:
                raise Error(
                    f"'{name}' was {expected} when the model was compiled, but is now "
                    f"{describe(leaf)}. A compiled model takes one shape, dtype and non-tensor "
                    "value for each argument; wrap the model again for another"
                )
        return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def _in_compiled_order(self, call: Call, forward: inspect.Signature) -> list[Any]:
        """Return the leaves of a call that differs only in the order of some keys."""
        (leaves, structure), names = call.leaves(), call.leaf_names(forward)
        is_alike = sorted(outline(structure)) == sorted(self.structure)
        if not is_alike or sorted(names) != sorted(self.arguments):
            raise Error(
                f"the model was compiled for the arguments {list(self.arguments)}, nested as "
                f"{self.structure}, but got {names} as {outline(structure)}"
            )
        return list(map(dict(zip(names, leaves, strict=True)).get, self.arguments))

    def check_sharing(
        self, tensors: Sequence[torch.Tensor], state: Mapping[str, torch.Tensor]
    ) -> None:
        """The program has a copy of each tensor, so a write to one reaches no other."""
        names = [name for name, kind in self.arguments.items() if kind.startswith("a torch.")]
        for (position, _), line in itertools.zip_longest(self.mutated, self.lines):
            tensor, others = tensors[position], dict(zip(names, tensors, strict=True))
            del others[names[position]]
            sharers = [name for name, x in [*others.items(), *state.items()] if overlap(tensor, x)]
            sharers += ["itself"] * repeats_elements(tensor)
            if sharers and position not in self.replaced:
                raise Error(
                    f"forward changes '{names[position]}' in place{f' ({line})' * bool(line)}, "
                    f"but in the call at {user_line()} it shares memory with '{sharers[0]}'; "
                    "pass a clone"
                )

    def feed(self, tensors: Sequence[torch.Tensor]) -> dict[str, Array]:
        return {name: as_array(x) for name, x in zip(self.feeds, tensors, strict=True)}

    def write_back(
        self, tensors: Sequence[torch.Tensor], fetched: Mapping[str, Array], axes: int
    ) -> None:
        for position, name in self.mutated:
            value, tensor = as_tensor(_joined(fetched[name], axes)), tensors[position]
            with torch.no_grad():
                if position in self.replaced or tensor.shape != value.shape:
                    tensor.data = value.clone()
                else:
                    tensor.copy_(value)
        for position, method, arguments in self.reshapes:
            getattr(tensors[position], method)(*arguments)

    def returned(
        self, fetched: Mapping[str, Array], axes: int, replicas: int, call: Call | None
    ) -> Any:
        """Return the model's result, and give the arguments' objects their new attributes."""
        count = self.results.children()[0].num_leaves if self.objects else len(self.outputs)
        leaves, seen = list(self.outputs), set()
        for i, x in enumerate(self.outputs):
            if isinstance(x, Fetch):
                array = fetched[x.name].copy() if x.name in seen else fetched[x.name]
                leaves[i] = x.collect(array, axes, replicas) if i < count else as_tensor(array)
                seen.add(x.name)
        result = leaves[0] if self.results.is_leaf() else self.results.unflatten(leaves)
        if not (self.objects and call):
            return result
        given = structures.objects_in(tuple(call))
        for position, changed in zip(self.objects, result[1], strict=True):
            structures.copy_attributes(changed, given[position])
        return result[0]


class FlatCalls:
    """Recognizes a call of nothing but tensors that is like an accepted one, without a pytree."""

    def __init__(self, signature: Signature, forward: inspect.Signature) -> None:
        self._signature, self._forward = signature, forward
        self._orders: dict[tuple[object, ...], list[int]] = {}
        """Where each of the signature's tensors is among the values of a call."""

    def tensors(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        """Return what `Signature.tensors` does."""
        values = *args, *kwargs.values()
        types = [(x.shape, x.dtype) for x in values if torch.is_tensor(x) and not x.is_complex()]
        key = len(args), *kwargs, *types
        is_flat = len(types) == len(values)
        if is_flat and (order := self._orders.get(key)):
            return [values[i] for i in order]
        tensors = self._signature.tensors(Call.of(self._forward, args, kwargs), self._forward)
        if is_flat:
            named = {name: i for i, name in enumerate(kwargs, len(args))}
            self._orders[key] = Call.of(self._forward, range(len(args)), named).leaves()[0]
        return tensors
