"""Chooses the emitter and the vector width for a kernel."""

from __future__ import annotations

from staticflow._engine.backends.cpu.kernels.emit.function import KernelFunction
from staticflow._engine.backends.cpu.kernels.emit.integer_product import IntegerProductEmitter
from staticflow._engine.backends.cpu.kernels.emit.nest import emit_nest
from staticflow._engine.backends.cpu.kernels.emit.product import ProductEmitter
from staticflow._engine.backends.cpu.kernels.emit.rows import Rows
from staticflow._engine.backends.cpu.kernels.launch import Positions
from staticflow._engine.backends.cpu.kernels.schedule import Kernel
from staticflow._engine.backends.cpu.kernels.standalone import RowKernel, StandaloneKernel
from staticflow._engine.graph import FLOAT32
from staticflow._engine.llvm.jit import IRModule
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.nests import Memory
from staticflow._engine.sizes import substituted


def emit_kernel(kernel: Kernel, target: Target) -> IRModule:
    frame, positions = KernelFunction(target), Positions(kernel)
    kernel = substituted(kernel, lambda number: frame.size(positions[number]))
    # Two registers to a value overlap the latencies of sums and polynomials. The width decides
    # the order of a row's sum, so it must not depend on what else is in the kernel.
    lanes = min(2 * target.lanes(FLOAT32), 16)
    first = kernel.statements[0]
    if isinstance(first.operation, StandaloneKernel):
        places = [x for x in (*first.operands, first.store) if isinstance(x, Memory)]
        *operands, result = (frame.argument(x.argument, x.dtype) for x in places)
        first.operation.emit(frame, operands, result, kernel.chunks)
    elif isinstance(first.operation, RowKernel):
        rows = Rows(kernel, frame, lanes)
        operands = [rows.pointers[x.argument] for x in first.operands if isinstance(x, Memory)]
        first.operation.emit(frame, operands, rows.finish, kernel.chunks)
    elif kernel.blocks:
        IntegerProductEmitter(kernel, frame, lanes).emit()
    elif kernel.product:
        ProductEmitter(kernel, frame, lanes).emit()
    else:
        emit_nest(kernel, frame, lanes)
    return frame.finished()
