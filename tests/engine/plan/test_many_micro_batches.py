"""Nothing but a run takes longer for more micro-batches. Work is counted in Python's calls."""

import cProfile
import os
import tempfile
import tracemalloc
import unittest

import numpy as np

import staticflow as paddle
from staticflow._engine.formats.plans import container
from staticflow._engine.plan.fingerprint import fingerprint
from staticflow._engine.plan.ranks import Layout
from staticflow._engine.plan.shares import share_of
from staticflow._engine.plan.simulator import idle_share
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow._engine.strategy.limits import MAX_MICRO_BATCHES
from tests.support.models import ROWS, Model, chain, samples, strategy

SCHEDULES = "1f1b", "gpipe", "interleaved", "zero_bubble"


class ManyMicroBatchesTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = os.path.join(folder.name, "model.sfplan")

    def use_without_running(self, options):
        program = Model(chain(4, ipus=2)).compile(options).program
        program.describe_schedule()
        paddle.save_plan(program, self.path)
        plan = compilation_of(paddle.load_plan(self.path)).executable.plan
        idle_share(plan, dict.fromkeys(plan.tasks, 1))
        fingerprint(plan)
        share_of(plan, Layout.of(plan, 2, splits_stages=True), 0, {})

    def calls(self, **options):
        profile = cProfile.Profile()
        profile.runcall(self.use_without_running, strategy(2, **options))
        return sum(entry.callcount for entry in profile.getstats())

    def test_the_calls_do_not_depend_on_the_count(self):
        pipelines = [{"pipelined": True, "pipeline_schedule": x} for x in SCHEDULES]
        cases = [("A", x) for x in (*pipelines, {"R": 2})]
        for count, options in [*cases, ("B", {"pipelined": True, "training": False})]:
            with self.subTest(count, **options):
                few = self.calls(**options, **{count: 100})
                self.assertLess(self.calls(**options, **{count: 100_000}), 1.1 * few)

    def test_nor_does_the_memory(self):
        self.use_without_running(strategy(2, True, A=100))
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        Model(chain(4, ipus=2)).compile(strategy(2, True, A=MAX_MICRO_BATCHES))
        self.assertLess(tracemalloc.get_traced_memory()[1], MAX_MICRO_BATCHES)

    def test_only_a_short_schedule_is_written_in_the_format_that_lists_it(self):
        for count, version, runs in (64, 1, 3 * 64), (65, 2, 0):
            paddle.save_plan(Model(chain(2)).compile(strategy(2, True, A=count)).program, self.path)
            with open(self.path, "rb") as stream:
                self.assertEqual(stream.read(9)[8], version)
                stream.seek(0)
                self.assertEqual(sum(len(x.runs) for x in container.read(stream)[0].ipus), runs)

    def test_the_diagram_ends_with_the_last_micro_batch(self):
        program = Model(chain(2)).compile(strategy(2, True, A=10**6)).program
        first_ipu = program.describe_schedule().splitlines()[1].replace(".", "").split()
        self.assertEqual(first_ipu[3:7], ["F0", "F1", "B0", "F2"])
        self.assertEqual(first_ipu[-4:], ["F999999", "B999998", "B999999", "U"])

    def test_every_schedule_and_its_file_give_the_bits_of_the_serial_run(self):
        feed = samples(2 * 101 * ROWS)
        expected = Model(chain(6, ipus=3)).compile(strategy(3, B=2, A=101)).run(feed)
        for kind in SCHEDULES:
            with self.subTest(kind):
                model = Model(chain(6, ipus=3))
                model.compile(strategy(3, True, B=2, A=101, pipeline_schedule=kind))
                paddle.save_plan(model.program, self.path)
                np.testing.assert_array_equal(model.run(feed), expected)
                model.program = paddle.load_plan(self.path, model.scope)
                np.testing.assert_array_equal(model.run(feed, model.loss.name), expected)
