"""Chooses the emitter and the vector width for a kernel."""

from __future__ import annotations

from staticflow.codegen.emit.frame import Frame
from staticflow.codegen.emit.nest import emit_nest
from staticflow.codegen.emit.product import ProductEmitter
from staticflow.codegen.jit import Source
from staticflow.codegen.kernel import Kernel
from staticflow.codegen.target import Target
from staticflow.graph import FLOAT32


def emit_kernel(kernel: Kernel, target: Target) -> Source:
    frame = Frame(target)
    # Two registers to a value overlap the latencies of sums and polynomials. The width decides
    # the order of a row's sum, so it must not depend on what else is in the kernel.
    lanes = min(2 * target.lanes(FLOAT32), 16)
    if kernel.product:
        ProductEmitter(kernel, frame, lanes).emit()
    else:
        emit_nest(kernel, frame, lanes)
    return Source(str(frame.module), frame.scratch_bytes)
