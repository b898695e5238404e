"""Checks what a run is given: feeds against their declarations, and the names to fetch."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from staticflow._engine.graph import Array, DType, TensorType, from_bits, kind_of, shapes_agree
from staticflow._engine.program import Operator, Program, Role, Variable
from staticflow._engine.program.feeding import FED_TABLE, feeding_of
from staticflow._engine.program.operator import role_of, with_nested
from staticflow._engine.program.program import are_related, version_of
from staticflow._engine.program.scope import Scope, fitted_arrays, store_of
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.program.variable import type_of


class ProgramWithDefaults(Program):
    """Some of its constants and weights are the defaults of inputs, which a feed may override."""

    _defaults: frozenset[str] = frozenset()
    _variant: Callable[[frozenset[str]], Program]
    _loaded_version: int


def offer_defaults(
    program: ProgramWithDefaults, names: Iterable[str], variant: Callable[[frozenset[str]], Program]
) -> None:
    """`variant` builds the program again, with some of the `names` as inputs."""
    program._defaults, program._variant = frozenset(names), functools.cache(variant)
    program._loaded_version = version_of(program)


def with_inputs(program: Program, names: Iterable[str]) -> Program:
    """Return the Program that takes these inputs, some of which may override defaults."""
    if isinstance(program, ProgramWithDefaults) and (fed := program._defaults.intersection(names)):
        if version_of(program) != program._loaded_version:
            raise ValueError(
                f"'{min(fed)}' is fed in place of its default, but the Program has been changed "
                "since it was loaded; to make it an input, name it in `shapes` when you load"
            )
        return program._variant(fed)
    return program


def suggestion(name: str, candidates: Iterable[object]) -> str:
    nearest = difflib.get_close_matches(name, [str(x) for x in candidates], n=1)
    return f" (is '{nearest[0]}' meant?)" if nearest else ""


def names_of(given: Any, program: Program, what: str) -> tuple[str, ...]:
    """Return the names in a list of variables and names, which must all be `program`'s."""
    if not isinstance(given, (list, tuple)):
        given = () if given is None else (given,)
    variables, names = program.global_block().vars, []
    for item in given:
        if isinstance(item, Variable):
            if not are_related(item.block.program, program):
                raise ValueError(
                    f"cannot {what} '{item.name}': it belongs to another Program; "
                    "pass the variable of the Program that is run"
                )
            item = item.name
        elif not isinstance(item, str):
            raise TypeError(f"a {what} must be a Variable or its name, not {type(item).__name__}")
        if item not in variables:
            raise ValueError(
                f"cannot {what} '{item}': the Program has no such variable"
                + suggestion(item, variables)
            )
        names.append(item)
    return tuple(names)


class Inputs:
    """The inputs that a run needs, with their declared types."""

    def __init__(self, program: Program, needed: Iterable[str]) -> None:
        variables = program.global_block().vars
        self.types = {name: type_of(variables[name]) for name in needed}
        self._tolerated = {name for name, x in variables.items() if x.is_data} | set(self.types)
        self._state = {name: type_of(x) for name, x in variables.items() if x.persistable}
        self._unchecked = feeding_of(program).unchecked

    def needed_of(self, feed: Mapping[str, Any]) -> list[Array]:
        """Return each input as an aligned row-major array of its dtype, copying only if needed."""
        arrays = []
        for name, type in self.types.items():
            if name not in feed:
                if (owner := name.removesuffix(FED_TABLE)) in feed:
                    raise ValueError(
                        f"input '{owner}' takes sequences, but was fed no lengths; feed what "
                        "fluid.create_lod_tensor or a DataFeeder makes"
                    )
                strays = feed.keys() - self._tolerated
                listed = f", whose keys {sorted(map(str, strays))} are no inputs" if strays else ""
                hint = suggestion(owner, strays) or listed
                raise ValueError(f"input '{owner}' is not in the feed{hint}")
            array = _converted(name, feed[name], type.dtype)
            is_flat_column = array.ndim == 1 and type.shape[1:] == (1,)
            arrays.append(array.reshape(-1, 1) if is_flat_column else array)
        return arrays

    def arrays(self, feed: Mapping[str, Any], scope: Scope | None = None) -> list[Array]:
        """Do `needed_of`. Put fed state, such as a rate, in `scope`, and warn of other keys."""
        arrays = self.needed_of(feed)
        if len(feed) > len(arrays):
            others = feed.keys() - self._tolerated
            types = {x: self._state[x] for x in others if x in self._state} if scope else {}
            if scope and types:
                given = {x: _converted(x, feed[x], type.dtype) for x, type in types.items()}
                store_of(scope).set_all(fitted_arrays(types, given))
            for key in others - types.keys():
                message = f"the feed key {key!r} is no input of the Program, and is ignored"
                warn_user(message + suggestion(str(key), self._tolerated))
                self._tolerated.add(key)
        return arrays

    def fitted(self, arrays: list[Array]) -> dict[str, TensorType]:
        """Return the inputs' types with the sizes that were fed."""
        fitted = {}
        for (name, type), array in zip(self.types.items(), arrays, strict=True):
            is_loose = name in self._unchecked and array.ndim == len(type.shape)
            if not (is_loose or shapes_agree(type.shape, array.shape)):
                raise ValueError(
                    f"input '{name}' is declared with shape {list(type.shape)}, "
                    f"but was fed shape {list(array.shape)}"
                )
            fitted[name] = type.with_shape(array.shape)
        return fitted


def refuse_training_on_nothing(types: Mapping[str, TensorType], ops: Iterable[Operator]) -> None:
    empty = [name for name, type in types.items() if not type.size]
    if empty and any(role_of(x) is Role.OPTIMIZE for op in ops for x in with_nested(op)):
        raise ValueError(f"input '{empty[0]}' is empty, and there is no training on an empty batch")


def _converted(name: str, given: Any, dtype: DType) -> Array:
    if type(given) is np.ndarray and given.dtype == dtype:
        flags = given.flags
        if flags.c_contiguous and flags.aligned:
            return given
    try:
        array = from_bits(np.asarray(given), dtype)
    except ValueError:
        raise ValueError(
            f"input '{name}' expects {dtype} values, but was fed ragged lists"
        ) from None
    kind, given_kind = kind_of(dtype), kind_of(array.dtype)
    if isinstance(given, list | tuple) or type(given) in (bool, int, float):
        # Python's numbers have no width of their own, so only their kind and range can be wrong.
        fits = given_kind in {"f": "biuf", "b": "b"}.get(kind, "biu") or not array.size
        fits = fits and (kind == "f" or np.array_equal(array.astype(dtype), array))
    else:
        same_family = (given_kind == "f") == (kind == "f")
        fits = same_family and np.can_cast(array.dtype, dtype, "safe")
    if not fits:
        raise ValueError(
            f"input '{name}' expects {dtype}, but was fed {array.dtype.name}; "
            f"convert it with np.asarray(..., '{dtype}') or declare the other dtype"
        )
    return np.require(array, dtype, ("C", "A"))
