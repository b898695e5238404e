"""Matrix products."""

from __future__ import annotations

from staticflow.program import Variable
from staticflow.tensor.building import emit, method


@method
def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Variable:
    """Multiply as NumPy does: leading axes broadcast, and either operand may be a vector."""
    attrs = {"trans_x": bool(transpose_x), "trans_y": bool(transpose_y)}
    return emit("matmul_v2", {"X": x, "Y": y}, attrs, name)
