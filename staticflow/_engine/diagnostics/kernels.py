"""Describes a kernel in the user's terms: its ops, its line and its rate."""

from __future__ import annotations

from dataclasses import dataclass

from staticflow._engine.backends.cpu.kernels import cost
from staticflow._engine.loops.instructions import HostCall
from staticflow._engine.loops.loop_ops import Standalone
from staticflow._engine.loops.nests import Call


@dataclass(frozen=True)
class KernelProfile:
    """One kernel of a program. The counts are totals over all its calls."""

    description: str
    """The shape of its loops or its matrix product."""
    ops: tuple[str, ...]
    """The ops that were fused into it, the one with the most arithmetic first."""
    source: str
    """The user's line that made the first of those ops."""
    phase: str
    """One of forward, backward and update."""
    stage: int
    calls: int
    seconds: float
    flops: int
    bytes: int

    @property
    def gflops_per_second(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


def kernel_profile(call: Call | HostCall, calls: int = 0, seconds: float = 0) -> KernelProfile:
    if isinstance(call, HostCall):
        (name, source), (_, stage, phase), _ = call.provenance
        return KernelProfile(
            "host call", (name,), source, phase.name.lower(), stage, calls, seconds, 0, 0
        )
    dearest_first = [op.provenance for op in sorted(call.ops, key=cost.op_flops, reverse=True)]
    origin, site, _ = dearest_first[0]
    if product := call.nest.product:
        sizes = [product.batches] * (product.batches > 1) + [product.rows, product.columns]
        description = f"product {'x'.join(map(str, sizes))} of {product.depth}"
    elif isinstance(first := call.ops[0].operation, Standalone):
        description = str(first)
    else:
        description = f"loops {'x'.join(map(str, call.nest.sizes))}"
    return KernelProfile(
        description=description,
        ops=tuple(dict.fromkeys(x.origin.op for x in dearest_first if x.origin.op)),
        source=origin.source,
        phase=site.phase.name.lower(),
        stage=site.stage,
        calls=calls,
        seconds=seconds,
        flops=calls * cost.flops(call),
        bytes=calls * cost.bytes_touched(call),
    )
