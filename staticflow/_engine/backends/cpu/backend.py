"""The backend that generates kernels for the host. It loads LLVM only when it has to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from staticflow._engine.backends.cpu.observers import OBSERVERS
from staticflow._engine.backends.runner import Link, LinkedRunner, Progress, Runner
from staticflow._engine.plan.estimate import Estimate
from staticflow._engine.plan.plan import Plan
from staticflow._engine.plan.slots import Slot
from staticflow._system.cores import available_cores


@dataclass(frozen=True, eq=False)
class CpuBackend:
    chosen_threads: int | None = None

    @property
    def threads(self) -> int:
        return self.chosen_threads or available_cores()

    @property
    def takes_open_sizes(self) -> bool:
        """A profile counts each kernel's work, which it can only do for one shape."""
        return not OBSERVERS

    def estimate(self, plan: Plan) -> Estimate:
        from staticflow._engine.backends.cpu.estimates import estimate_of

        return estimate_of(plan)

    def load(self, plan: Plan, streams: Sequence[Slot], progress: Progress | None) -> Runner:
        from staticflow._engine.backends.cpu.runner import NativeRunner

        return NativeRunner(plan, streams, self.threads, progress)

    def load_share(
        self, plan: Plan, streams: Sequence[Slot], progress: Progress | None, link: Link, cores: int
    ) -> LinkedRunner:
        from staticflow._engine.backends.cpu.runner import NativeRunner

        return NativeRunner(plan, streams, self.chosen_threads or cores, progress, link)


CPU = CpuBackend()
