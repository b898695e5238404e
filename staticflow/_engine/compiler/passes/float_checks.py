"""Makes a run fail at the first op whose result is NaN or infinite."""

from __future__ import annotations

from dataclasses import dataclass

import staticflow._engine.graph as g
from staticflow._engine.compiler.dataflow import Dataflow
from staticflow._engine.compiler.request import Request
from staticflow._engine.graph import Phase, Value


@dataclass(frozen=True)
class CheckFinite(g.CheckIndex):
    """Fails unless its operand, which says whether a tensor has bad elements, is 0."""

    limit: int = 1
    is_gradient: bool = False

    def failure(self, culprit: int) -> Exception:
        return FloatingPointError(
            f"its {'gradient' if self.is_gradient else 'result'} holds NaN or infinity; check its "
            "inputs, or unset enable_floating_point_checks to let such values propagate"
        )


def check_floats(flow: Dataflow, request: Request) -> Dataflow:
    """Check what leaves each op. Inside, one may use infinities on purpose, as max_pool does.

    Gradients that may overflow are left to automatic loss scaling, with all that follows them.
    """
    if not request.settings.checks_floats:
        return flow
    may_overflow = request.settings.numerics.automatic is not None
    nodes = flow.graph.nodes
    results = {x for y in nodes for x in y.operands if x.site.position != y.site.position}
    results.update(flow.graph.outputs)
    latest: dict[tuple[int, Phase], Value] = {}
    for node in nodes:
        if may_overflow and node.site.phase is not Phase.FORWARD:
            continue
        if node in results and node.operands and node.type.is_float and node.type.size:
            site = node.site.stage, node.site.phase
            with g.originating(node.provenance):
                is_bad = g.reduce_max(g.cast(g.not_equal(node * 0, 0), g.INT32), None)
                # Each check reads the one before, which keeps them in the order of their ops.
                check = CheckFinite(is_gradient=node.site.phase is Phase.BACKWARD)
                latest[site] = check(is_bad + latest.get(site, 0))
    return flow.with_effects(latest.values())
