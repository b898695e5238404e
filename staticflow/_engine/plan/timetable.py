"""When each pass runs for each micro-batch, as a formula, so that no schedule is unrolled."""

from __future__ import annotations

from collections.abc import Iterable

from staticflow._engine.plan.plan import Pipeline, Plan, Run, Task, Work
from staticflow._engine.strategy.options import Schedule


class Timetable:
    """Gives each run a beat: the `start` of its micro-batch, plus the `delay` of its task.

    Every IPU goes by beats, and within a beat by delays. Data never flows against that one order,
    so no placement can deadlock.

    In a pipeline a micro-batch moves on by one stage at every beat. Starting one at every second
    beat makes an IPU with one stage alternate between forward and backward passes, which is 1F1B.
    """

    def __init__(self, pipeline: Pipeline | None, micro_batches: int) -> None:
        self._pipeline, self.micro_batches = pipeline, micro_batches
        self.group, self.span = 1, 2 if pipeline else 1
        """A `group` of micro-batches start on the first beats of every `span`."""
        if pipeline and pipeline.kind is Schedule.INTERLEAVED and pipeline.stages > pipeline.ipus:
            # A group of one for each IPU goes round all the stages before the next group starts.
            self.group, self.span = pipeline.ipus, pipeline.stages

    @staticmethod
    def of(plan: Plan) -> Timetable:
        return Timetable(plan.pipeline, plan.micro_batches)

    def start(self, micro_batch: int) -> int:
        return micro_batch // self.group * self.span + micro_batch % self.group

    @property
    def last_start(self) -> int:
        return self.start(self.micro_batches - 1)

    def delay(self, task: Task) -> int:
        if not self._pipeline:
            return 0
        if task.work in (Work.FORWARD, Work.TURNAROUND):
            return task.stage
        position = 2 * (self._pipeline.stages - 1) - task.stage
        if task.work is Work.WEIGHT_GRADIENT:  # Later stages hold fewer micro-batches, so can wait.
            return position + self.start(task.stage)
        return position + (self.last_start + 1) * (self._pipeline.kind is Schedule.GPIPE)

    def unrolled(self, tasks: Iterable[Task]) -> list[Run]:
        """Return every run of the passes among `tasks`, in order."""
        delays = {task: self.delay(task) for task in tasks if not task.work.is_per_update}
        runs = [Run(task, m) for m in range(self.micro_batches) for task in delays]
        return sorted(
            runs, key=lambda x: (self.start(x.micro_batch) + delays[x.task], delays[x.task])
        )

    def started_within(self, beats: int) -> int:
        """Count the most micro-batches that start from one beat to so many later."""
        groups, rest = divmod(beats, self.span)
        return min(groups * self.group + min(rest + 1, self.group), self.micro_batches)


def results_in_flight(plan: Plan) -> dict[tuple[Task, Task], int]:
    """Count, for a producer and a reader, the micro-batches whose results wait at once."""
    timetable = Timetable.of(plan)
    turning = {x.ipu for x in plan.tasks if x.work in (Work.TURNAROUND, Work.BACKWARD)}

    def count(producer: Task, reader: Task) -> int:
        if reader.work.is_per_update:
            return plan.runs_of(producer)
        beats = timetable.delay(reader) - timetable.delay(producer)
        overlaps = plan.pipeline or producer.ipu not in turning
        if producer.ipu != reader.ipu and overlaps and timetable.group == 1:
            # Beats are only an order. In time, a sender may gain a micro-batch for each stage.
            beats += abs(reader.stage - producer.stage)
        return timetable.started_within(beats)

    return {(x, reader): count(x, reader) for reader in plan.tasks for x in reader.producers}
