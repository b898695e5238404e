"""`staticflow.verify`: does a strategy compute what the serial reference does?"""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from staticflow._engine.backends.environment import current_backend
from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.diagnostics.batching import Batching, Cause
from staticflow._engine.diagnostics.comparison import Difference, differences, tolerance_for
from staticflow._engine.diagnostics.replay import Diverged, Replay
from staticflow._engine.diagnostics.trials import Trials, serial
from staticflow._engine.graph import Shape
from staticflow._engine.program import Program, Scope, Variable
from staticflow._engine.program.scope import global_scope
from staticflow._engine.runtime.feeds import names_of
from staticflow._engine.runtime.ipu_program import IpuProgram
from staticflow._engine.strategy.ipu_strategy import IpuStrategy

_CAUSES_SHOWN = 8


@dataclass(frozen=True, repr=False)
class Verification:
    """What `verify` found. It is true if the strategy agrees with the serial reference."""

    difference: Difference | None
    """The first op that differs."""
    tolerance: float
    micro_batches: int
    """How many make one update, or one run of inference."""
    big_batch_gap: float | None
    """The relative distance of their gradient, or fetches, from one big batch's, if one can run."""
    causes: tuple[Cause, ...]
    """The ops that explain that gap."""
    not_finite: tuple[str, ...]
    """The fetches and state that hold NaN or infinity after the run."""

    def __bool__(self) -> bool:
        return self.difference is None

    def __repr__(self) -> str:
        lines = [f"The strategy agrees with the serial reference, within {self.tolerance:g}."]
        if self.difference:
            lines = [
                "The strategy differs from the serial reference, first in",
                textwrap.indent(str(self.difference), "  "),
            ]
        if self.not_finite:
            first, *rest = self.not_finite
            lines.append(f"NaN or infinity is in '{first}'{f' and {len(rest)} more' * bool(rest)}.")
        if self.micro_batches > 1:
            lines.append(f"Its {self.micro_batches} micro-batches {self._verdict_on_batching()}")
            lines += [f"  {cause}." for cause in self.causes[:_CAUSES_SHOWN]]
            if hidden := self.causes[_CAUSES_SHOWN:]:
                lines.append(f"  And {len(hidden)} more.")
        return "\n".join(lines)

    def _verdict_on_batching(self) -> str:
        gap = self.big_batch_gap
        amount = "" if gap is None else f" by {100 * gap:.2g}%" if gap < 1 else f" by {gap:.0%}"
        if self.causes:
            return f"differ from one big batch{amount}, because of"
        if gap is None:
            return (
                "hold no op that is known to differ from one big batch. None was run: it needs "
                "the memory, and a batch size of -1 throughout the model."
            )
        if np.isnan(gap):
            return "cannot be compared with one big batch, because of NaN or infinity."
        if gap > self.tolerance:
            return f"differ from one big batch{amount}, although no forward op does."
        return "add up to one big batch" + (f", but for rounding of {gap:.0e}." if gap else ".")


def verify(
    program: Program,
    strategy: IpuStrategy,
    feed: Mapping[str, Any],
    fetch_list: Sequence[Variable | str] | Variable | str,
    *,
    scope: Scope | None = None,
    tolerance: float | None = None,
) -> Verification:
    """Run `strategy` beside the serial reference, and name the first op that differs.

    `feed` is that of one run. Everything works on copies of the state, and takes no random keys.
    The `tolerance` is relative, and by default suits the narrowest float in the Program.
    """
    scope = global_scope() if scope is None else scope
    for given, kind in (program, Program), (strategy, IpuStrategy), (feed, Mapping), (scope, Scope):
        if not isinstance(given, kind):
            raise TypeError(f"verify expected a {kind.__name__}, not {type(given).__name__}")
    if isinstance(program, IpuProgram):
        raise TypeError("verify compiles for itself; give it the Program from before compile()")
    return verify_with_shapes(program, strategy, feed, fetch_list, scope, tolerance, {})


def verify_with_shapes(
    program: Program,
    strategy: IpuStrategy,
    feed: Mapping[str, Any],
    fetch_list: Sequence[Variable | str] | Variable | str,
    scope: Scope,
    tolerance: float | None,
    shapes: Mapping[str, Shape],
) -> Verification:
    if tolerance is not None and not 0 < tolerance < 1:
        raise ValueError(f"the tolerance must lie between 0 and 1, but is {tolerance}")
    trials, fetches = Trials(program, scope, shapes), names_of(fetch_list, program, "fetch")
    compiled = trials.compile(strategy, fetches, current_backend())
    actual = trials.run(compiled, feed)
    results = actual.fetched | actual.state
    if not results:
        raise ValueError("there is nothing to verify: the run fetches nothing and writes no state")
    tolerance = tolerance or tolerance_for(actual.plan)

    expected = trials.run(trials.compile(serial(strategy), fetches, REFERENCE), feed)
    difference = next(differences(actual, expected, trials.scope, tolerance), None)
    if difference:  # Either an op is wrong, or rounding has grown. Telling which costs memory.
        names = [*fetches, *trials.variables(compiled)]
        watched = trials.run(trials.compile(strategy, names, current_backend()), feed)
        reference = trials.compile(serial(strategy), names, REFERENCE)
        try:
            expected = trials.run(reference, feed, Replay(watched, tolerance).attach)
            # A fault in fusion or in the reuse of memory may hide from a run that fetches all.
            difference = next(differences(actual, expected, trials.scope, tolerance), None)
        except Diverged as divergence:
            difference = divergence.difference

    batching = Batching(trials, compiled, feed, tolerance)
    gap, causes = batching.study() if batching.count > 1 else (0.0, [])
    not_finite = tuple(name for name, array in results.items() if not np.isfinite(array).all())
    return Verification(difference, tolerance, batching.count, gap, tuple(causes), not_finite)
