"""Decides whether the kernels and the oracle agree on a program.

A random program may cancel, divide by almost nothing, or take the floor of a sum, so no fixed
tolerance suits all. Where results differ, the oracle runs again with its own rounding disturbed,
and each element may be off by about as much as that moves it.
"""

from __future__ import annotations

import contextlib
import enum
import os
from collections.abc import Iterator, Sequence
from unittest import mock

import ml_dtypes
import numpy as np

import staticflow as paddle
import staticflow._engine.graph as g
from staticflow import static
from staticflow._engine.graph import reference
from staticflow._engine.loops.loops import MIN_PARTIAL_SIZE
from tools.fuzz.guards import guard_pages
from tools.fuzz.programs import REFUSALS, Draw
from tools.fuzz.shapes import other_feeds

ULPS = 4
SHORT_SUM = 1024
"""The error of a longer one grows with its length if terms repeat, until it is split."""
DISTURBED_RUNS = 24
_FUNCTIONS = g.Exp | g.Log | g.Tanh | g.Erf | g.Sin | g.Cos | g.Pow | g.LibraryFunction
_SUMS = g.Sum | g.Contract | g.Fold | g.ScatterAdd
_ATTENTION = g.Attention | g.AttentionGradient
_WINOGRAD = g.WinogradConv | g.WinogradFilterGradient
_ROUNDED_EXACTLY = g.Add | g.Sub | g.Mul | g.Div | g.Sqrt | g.Cast


_Outcome = list[np.ndarray] | type[Exception]


class Verdict(enum.Enum):
    EQUAL = "agree to a few units in the last place"
    ROUNDING = "agree as far as rounding decides them"
    REFUSED = "raise the same error"


def _largest(array: np.ndarray) -> float:
    return np.abs(array[np.isfinite(array)]).max(initial=0)


@contextlib.contextmanager
def _disturbed(seed: int) -> Iterator[None]:
    """Add an error to each result whose rounding a kernel may choose, or which follows one."""
    exact, numbers = reference._meaning, np.random.default_rng(seed)
    inexact: set[g.Value] = set()

    def meaning(node: g.Value, operands: Sequence[np.ndarray]) -> np.ndarray:
        result, primitive = exact(node, operands), node.primitive
        is_attention = any(isinstance(x.primitive, _ATTENTION) for x in node.operands)
        is_free = is_attention or isinstance(primitive, _FUNCTIONS | _SUMS | g.Composite)
        if is_free or not inexact.isdisjoint(node.operands):
            inexact.add(node)
        may_differ = is_free or (node in inexact and isinstance(primitive, _ROUNDED_EXACTLY))
        if not (may_differ and node.type.is_float):
            return result
        wide = np.asarray(result, "float64")
        scale = np.abs(wide)
        if isinstance(primitive, _SUMS):
            scale = np.asarray(exact(node, [np.abs(x) for x in operands]), "float64")
            terms = operands[0].size / max(wide.size, 1)
            scale = scale * np.clip(terms, SHORT_SUM, MIN_PARTIAL_SIZE) / SHORT_SUM
        elif isinstance(primitive, _WINOGRAD):  # By its stated bound. NaN may spread in any way.
            largest = np.max(exact(node, [np.abs(x) for x in operands]))
            if not np.isfinite(largest):
                return np.full(wide.shape, np.nan, node.dtype)
            scale = np.full(wide.shape, largest / 2)
        elif is_attention:  # Whether a NaN reaches a hidden key is open.
            if not all(np.isfinite(x).all() for x in operands[0][:3]):
                return np.full(wide.shape, np.nan, node.dtype)
            scale = scale + max(1, *map(_largest, operands[0][:3]))
        elif isinstance(primitive, g.Composite):
            scale = scale + max(_largest(x.astype("float64")) for x in (wide, *operands))
        limits = ml_dtypes.finfo(node.dtype)
        error = (ULPS if is_free else 1) * float(limits.eps) * scale + is_free * float(limits.tiny)
        moved = wide + np.where(np.isfinite(error), error, 0) * numbers.uniform(-1, 1, wide.shape)
        cancels = (np.abs(wide) < error) & np.isfinite(error) & (numbers.random(wide.shape) < 0.25)
        return np.asarray(np.where(cancels, 0, moved), node.dtype)

    with mock.patch.object(reference, "_meaning", meaning):
        yield


def _run(draw: Draw, backend: str) -> _Outcome:
    with mock.patch.dict(os.environ, STATICFLOW_BACKEND=backend):
        try:
            fetched = static.Executor().run(
                None, draw.feed, [x.name for x in draw.fetches], use_prune=True
            )
        except (IndexError, ZeroDivisionError) as error:
            if "programs.py" not in str(error):  # Only a fault in the data names the user's line.
                raise
            return type(error)
    return [g.from_bits(array, g.bfloat16()) for array in fetched]


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    x, y = a.astype("float64"), b.astype("float64")
    gap = np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf)
    gap = gap if g.kind_of(a.dtype) == "f" else np.maximum(gap, 1)
    return np.where((a == b) | (np.isnan(x) & np.isnan(y)), 0, gap)


def _last_places(array: np.ndarray) -> np.ndarray | float:
    if g.kind_of(array.dtype) != "f":
        return 0
    size = np.nan_to_num(np.abs(array.astype("float64")), posinf=0)
    return ULPS * float(ml_dtypes.finfo(array.dtype).eps) * size


def _compare(draw: Draw, actual: _Outcome) -> Verdict:
    expected = _run(draw, "reference")
    if isinstance(actual, type) or isinstance(expected, type):
        assert isinstance(actual, type), f"only the oracle raises {expected}"
        assert isinstance(expected, type), f"only the kernels raise {actual}"
        return Verdict.REFUSED
    assert [(a.shape, a.dtype) for a in actual] == [(b.shape, b.dtype) for b in expected]
    excess = [_distance(a, b) for a, b in zip(actual, expected, strict=True)]
    excess = [np.where(x > _last_places(b), x, 0) for x, b in zip(excess, expected, strict=True)]
    for attempt in range(DISTURBED_RUNS):
        if not any(x.any() for x in excess):
            return Verdict.ROUNDING if attempt else Verdict.EQUAL
        with _disturbed(attempt):
            others = _run(draw, "reference")
        if not isinstance(others, type):
            moves = map(_distance, others, expected)
            excess = [np.where(x > ULPS * y, x, 0) for x, y in zip(excess, moves, strict=True)]
    for x, a, b, declared in zip(excess, actual, expected, draw.fetches, strict=True):
        assert not x.any(), (
            f"{np.count_nonzero(x)} of {x.size} elements of {declared.name} ({a.dtype}) differ: "
            f"{a[x > 0][:3]} for {b[x > 0][:3]}"
        )
    return Verdict.ROUNDING


def check(seed: int, show: bool = False) -> Verdict:
    """Raise unless the program of this seed gives the same on both backends."""
    with (
        static.program_guard(static.Program(), static.Program()),
        paddle.utils.unique_name.guard(),
        np.errstate(all="ignore"),
    ):
        draw = Draw(seed)
        if show:
            print(static.default_main_program(), *[x.name for x in draw.fetches], flush=True)
        with guard_pages():
            actual = _run(draw, "native")
        verdict = _compare(draw, actual)
        if not isinstance(actual, type):
            assert [a.shape for a in actual] == [tuple(x.shape) for x in draw.fetches]
        # Guards take the temporaries apart, so half of the programs keep their planned memory.
        with guard_pages() if seed % 2 else contextlib.nullcontext():
            _vary_shapes(draw, static.default_main_program().clone())
        return verdict


def _vary_shapes(draw: Draw, program: static.Program) -> None:
    """Feed other shapes to one program. The last must give the bits of a fresh compilation."""
    actual, last = None, draw.feed
    with static.program_guard(program):
        for feed in other_feeds(draw, program):
            draw.feed = feed
            try:
                _run(draw, "reference")
            except REFUSALS:  # An op has fixed one of the sizes.
                continue
            actual, last = _run(draw, "native"), feed
            _compare(draw, actual)
    if isinstance(actual, list):
        draw.feed = last
        with static.program_guard(program.clone()):
            fresh = _run(draw, "native")
        assert isinstance(fresh, list)
        for a, b, declared in zip(actual, fresh, draw.fetches, strict=True):
            assert not _distance(a, b).any(), f"{declared.name} depends on the shapes before it"
