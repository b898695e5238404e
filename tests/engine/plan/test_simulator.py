"""The schedules against their closed forms, on tasks that have no graphs."""

import itertools
import unittest
from functools import cached_property

from staticflow._engine.graph import Graph
from staticflow._engine.plan.plan import Task, Work
from staticflow._engine.plan.schedule import schedule
from staticflow._engine.plan.simulator import Transit, idle_share, length_of, simulate
from staticflow._engine.plan.timetable import Timetable, results_in_flight
from staticflow._engine.strategy.options import Schedule
from staticflow._engine.strategy.settings import Settings

STAGE_COUNTS = 2, 3, 8, 64


class Pipeline:
    """Has the tasks that the partitioner makes of a chain. F, B and W each take a beat."""

    def __init__(self, kind, ipus, micro_batches):
        self.tasks, self.costs, self.ipus, last = [], {}, ipus, len(ipus) - 1
        self.forward = []
        for stage in range(last + (kind is Schedule.GPIPE)):
            self.forward.append(self.add(Work.FORWARD, stage, 1, *self.forward[-1:]))
        after = self.forward[-1]
        for stage in range(last, -1, -1):
            splits = kind is Schedule.ZERO_BUBBLE and stage > 0
            own = self.forward[stage : stage + 1]
            work = Work.BACKWARD if own else Work.TURNAROUND
            after = self.add(work, stage, len(work.value) + (not splits), after, *own)
            if splits:
                self.add(Work.WEIGHT_GRADIENT, stage, 1, after, *own)
        settings = Settings(accumulation=micro_batches, pipelined=True, schedule=kind)
        self.plan = schedule(self.tasks, sorted(set(ipus)), settings)

    @cached_property
    def events(self):
        return simulate(self.plan, self.costs.__getitem__)

    def add(self, work, stage, cost, *sources):
        task = Task(work, stage, self.ipus[stage], Graph((), ()), sources, ())
        self.tasks.append(task)
        self.costs[task] = cost
        return task

    def idle_beats(self):
        busy = sum(x.finish - x.start for x in self.events if x.run.task.ipu == 0)
        return max(x.finish for x in self.events) - busy

    def activations_held(self):
        """Count, for each stage, the micro-batches whose activations it keeps at once."""
        counts = results_in_flight(self.plan)
        return [
            max(n for (made, read), n in counts.items() if made is x and read.stage == x.stage)
            for x in self.forward
        ]


class ClosedFormTest(unittest.TestCase):
    def each(self, kind):
        for stages, factor in itertools.product(STAGE_COUNTS, (1, 3)):
            yield stages, stages * factor, Pipeline(kind, range(stages), stages * factor)

    def test_one_forward_one_backward(self):
        for stages, _, pipeline in self.each(Schedule.ONE_F_ONE_B):
            self.assertEqual(pipeline.idle_beats(), 3 * (stages - 1))
            self.assertEqual(pipeline.activations_held(), list(range(stages, 1, -1)))

    def test_gpipe_idles_as_long_and_holds_everything(self):
        for stages, count, pipeline in self.each(Schedule.GPIPE):
            self.assertEqual(pipeline.idle_beats(), 3 * (stages - 1))
            self.assertEqual(pipeline.activations_held(), [count] * stages)

    def test_zero_bubble_idles_a_third_as_long_in_the_same_memory(self):
        for stages, _, pipeline in self.each(Schedule.ZERO_BUBBLE):
            self.assertEqual(pipeline.idle_beats(), stages - 1)
            self.assertEqual(max(pipeline.activations_held()), stages)

    def test_interleaving_divides_the_bubble_by_the_stages_on_an_ipu(self):
        for ipus, rounds, groups in [(2, 2, 1), (2, 3, 4), (4, 2, 2), (16, 4, 2), (32, 2, 1)]:
            with self.subTest(ipus=ipus, rounds=rounds, groups=groups):
                pipeline = Pipeline(Schedule.INTERLEAVED, [*range(ipus)] * rounds, ipus * groups)
                whole_pass = 3 * rounds
                self.assertEqual(pipeline.idle_beats(), (ipus - 1) * whole_pass / rounds)

    def test_delays_overlap_but_messages_share_their_link(self):
        pipeline = Pipeline(Schedule.GPIPE, [0, 1], 10)

        def length(transit):
            events = simulate(pipeline.plan, pipeline.costs.__getitem__, transit)
            return length_of(events)

        def crossing(**times):
            sent = {x for task in pipeline.tasks for x in task.producers if x.ipu != task.ipu}
            return lambda task: Transit(**times) if task in sent else Transit()

        self.assertEqual(length(crossing(delay=7)), length(crossing()) + 2 * 7)
        self.assertEqual(length(crossing(sending=5)), (1 + 10 * 5 + 1) + (2 + 10 * 5 + 2))

    def test_any_placement_and_count_runs_everything_in_order(self):
        placements = [x for n in (2, 3, 4) for x in itertools.product(range(3), repeat=n)]
        for kind, ipus, count in itertools.product(Schedule, placements, (1, 2, 5)):
            if set(ipus) == set(range(max(ipus) + 1)):
                pipeline = Pipeline(kind, ipus, count)
                runs = [x.run for x in pipeline.events]
                for task in pipeline.tasks:
                    order = [run.micro_batch for run in runs if run.task is task]
                    self.assertEqual(order, list(range(count)))

    def test_a_result_is_read_before_its_place_in_the_ring_is_needed_again(self):
        placements = (0, 1), (0, 1, 0), (1, 0, 0, 1), (0, 1, 2, 0, 1, 2), (0, 1, 2, 3)
        for kind, ipus in itertools.product(Schedule, placements):
            plan = Pipeline(kind, ipus, 23).plan
            turn = {run: i for i, run in enumerate(Timetable.of(plan).unrolled(plan.tasks))}
            for (producer, reader), copies in results_in_flight(plan).items():
                for m in range(23):
                    self.assertLess(turn[producer, m], turn[reader, m])
                    self.assertLess(turn[reader, m], turn.get((producer, m + copies), len(turn)))

    def test_the_bubble_of_a_long_schedule_follows_from_short_ones(self):
        for kind, ipus in itertools.product(Schedule, [(0, 1, 2), (0, 1, 2, 0, 1, 2), (0, 1, 0)]):
            pipeline = Pipeline(kind, ipus, 301)
            busy = sum(x.finish - x.start for x in pipeline.events)
            expected = 1 - busy / (len(set(ipus)) * length_of(pipeline.events))
            self.assertAlmostEqual(idle_share(pipeline.plan, pipeline.costs), expected, 3)
