"""What threads cost each other, counted in context switches, spins and instructions."""

import ctypes
import os
import sys
import unittest

import numpy as np

import staticflow as paddle
from staticflow import nn
from staticflow._engine.backends.cpu.threads.abi import CallRecord, Op, Pool, Thread
from staticflow._engine.backends.cpu.threads.pool import SPIN_NANOSECONDS, ThreadPool, idle_pools
from staticflow._engine.runtime.ipu_program import compilation_of
from tests.support.models import ROWS, Model, chain, environment, samples, strategy
from tests.support.systems import needs_posix, resource

STEPS = 10


def tapes_of(model):
    return compilation_of(model.program).executable.runner.tapes


def switches_in_a_step(model, feed):
    """Count how often any thread of the process goes to sleep."""
    model.run(feed)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for _ in range(STEPS):
        model.run(feed)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before) / STEPS


class ThreadsTestCase(unittest.TestCase):
    def setUp(self):
        patch = environment(BACKEND="native", NUM_THREADS=1)
        patch.start()
        self.addCleanup(patch.stop)


class WakingTest(ThreadsTestCase):
    @needs_posix
    def test_a_replica_sleeps_a_few_times_in_an_update(self):
        model = Model(chain(1)).compile(strategy(B=3, R=48))
        self.assertLess(switches_in_a_step(model, samples(3 * 48 * ROWS)), 3 * 48 * 4)

    @needs_posix
    def test_a_stage_sleeps_a_few_times_for_a_micro_batch(self):
        model = Model(chain(24)).compile(strategy(24, True, A=30))
        self.assertLess(switches_in_a_step(model, samples(30 * ROWS)), 24 * 30 * 4)

    def test_tapes_grow_like_the_stages_and_the_replicas(self):
        def instructions(stages, replicas):
            options = strategy(stages, True, B=2, A=2 * stages, R=replicas)
            return sum(len(x.words) for x in tapes_of(Model(chain(stages)).compile(options)))

        few = instructions(4, 2)
        self.assertLess(instructions(16, 2), 4.4 * few)
        self.assertLess(instructions(4, 16), 8 * few)

    @needs_posix
    def test_a_kernel_wakes_no_more_helpers_than_its_chunks_need(self):
        with environment(NUM_THREADS=130):
            model = Model(lambda x, y: paddle.tanh(x), None)
            model.compile(strategy(training=False, rows=4000))
            (tape,) = tapes_of(model)
            (record,) = [first for op, first, *_ in tape.words.tolist() if op == Op.CALL]
            chunks = ctypes.c_int64.from_address(record + 8 * CallRecord.CHUNKS).value
            self.assertIn(chunks, range(2, 30))
            self.assertLess(switches_in_a_step(model, samples(4000)), 2 * chunks + 10)

    def test_more_threads_than_lanes_give_the_same_bits(self):
        def wide(x, y):
            return paddle.tanh(nn.Linear(x.shape[1], 256)(x)).mean()

        def train(threads):
            with environment(NUM_THREADS=threads):
                model = Model(wide).compile(strategy(B=2, R=2, rows=8192))
                return [model.run(samples(4 * 8192, seed)) for seed in range(3)], model.state()

        np.testing.assert_equal(train(130), train(1))


@unittest.skipUnless(sys.platform == "linux", "it binds threads to a core")
class CrowdingTest(ThreadsTestCase):
    def test_stages_that_find_themselves_on_one_core_do_not_spin(self):
        cores = os.sched_getaffinity(0)
        self.addCleanup(os.sched_setaffinity, 0, cores)
        os.sched_setaffinity(0, {max(cores)})  # The pool's other thread inherits this.
        pool = ThreadPool(2, has_spare_cores=True)
        pool.words[Pool.SPIN_NANOSECONDS] = SPIN_NANOSECONDS
        idle_pools(2, 2).give_back(pool)
        self.addCleanup(idle_pools(2, 2).take)

        hand_overs = 2 * 2000
        with environment(NUM_THREADS=2):
            Model(chain(2)).compile(strategy(2, True, A=2000)).run(samples(2000 * ROWS))
        threads = [Pool.FIRST_THREAD + number * Thread.WORDS for number in range(2)]
        self.assertEqual(pool.words[threads[1] + Thread.TICKET], 1)
        # One wait that spins to the end takes hundreds of rounds.
        self.assertLess(sum(pool.words[x + Thread.SPINS] for x in threads), hand_overs)
