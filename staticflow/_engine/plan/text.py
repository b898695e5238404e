"""A Plan as text, for dumps."""

from __future__ import annotations

import textwrap

from staticflow._engine.plan.plan import Plan
from staticflow._engine.plan.simulator import diagram


def plan_text(plan: Plan) -> str:
    lines = [diagram(plan)]
    for task in plan.tasks:
        lines.append(f"\n{task}, on IPU {task.ipu}")
        lines.append("  reads " + ", ".join(map(str, task.sources)))
        lines.append("  writes " + ", ".join(str(x or "kept") for x in task.destinations))
        lines.append(textwrap.indent(str(task.graph), "  "))
    return "\n".join(lines)
