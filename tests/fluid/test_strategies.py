"""A fluid Program shards, pipelines and replicates like any other."""

import numpy as np

import staticflow as paddle
from staticflow import fluid, static
from staticflow.fluid import layers
from staticflow.fluid.layers.learning_rate_scheduler import _decay_step_counter
from tests.support.building import ProgramTestCase

PLACE = fluid.CPUPlace()
LENGTHS = [3, 1, 4, 2, 2, 5, 1, 1]


def sentences(lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [(rng.integers(0, 9, n), rng.integers(0, 3, n)) for n in lengths]


def own_schedule():
    rate = layers.create_global_var([1], 0.0, "float32", persistable=True)
    step = _decay_step_counter()
    with layers.Switch() as switch:
        with switch.case(step < 1):
            layers.fill_constant([1], "float32", 0.5, out=rate)
        with switch.default():
            layers.assign(0.2 / step, rate)
    return rate


class TaggerTestCase(ProgramTestCase):
    def build(self, schedule=lambda: layers.piecewise_decay([1, 2], [0.5, 0.2, 0.1])):
        words, tags = (layers.data(x, [1], dtype="int64", lod_level=1) for x in ("words", "tags"))
        with static.ipu_shard_guard(0, 0):
            self.hidden = layers.dynamic_gru(layers.fc(layers.embedding(words, [9, 4]), 6), 2)
        with static.ipu_shard_guard(1, 1):
            scores = layers.fc(self.hidden, 3, act="softmax")
            self.loss = layers.mean(layers.cross_entropy(scores, tags))
            self.accuracy = layers.accuracy(scores, tags)
        self.test = self.main.clone(for_test=True)
        self.rate = schedule()
        self.pairs = fluid.optimizer.SGD(self.rate).minimize(self.loss)[1]
        self.feeder = fluid.DataFeeder([words, tags], PLACE)
        self.initialise()

    def weights(self):
        return {x.name: self.state(x.name) for x, _ in self.pairs}

    def expected(self, samples, count, rate):
        """Return each share's loss and accuracy, and the weights after their mean gradient."""
        before, size, results = self.weights(), len(samples) // count, []
        for start in range(0, len(samples), size):
            with fluid.scope_guard(fluid.Scope()):
                self.initialise()
                self.main.set_state_dict(before)
                feed = self.feeder.feed(samples[start : start + size])
                results.append(
                    self.fetch(self.loss, self.accuracy, *[g for _, g in self.pairs], **feed)
                )
        losses, accuracies, *grads = map(np.array, zip(*results, strict=True))
        after = {x: before[x] - rate * g.mean(0) for x, g in zip(before, grads, strict=True)}
        return losses.ravel(), accuracies.ravel(), after

    def check_training(self, program, count, lengths=LENGTHS):
        for seed, rate in enumerate([0.5, 0.2, 0.1]):
            samples = sentences(np.roll(lengths, seed), seed)
            losses, accuracies, weights = self.expected(samples, count, rate)
            fetches = self.loss, self.accuracy, self.rate
            found = self.fetch(*fetches, program=program, **self.feeder.feed(samples))
            for actual, wanted in zip(found, [losses, accuracies, [rate] * count], strict=True):
                np.testing.assert_allclose(actual.ravel(), wanted, rtol=1e-5)
            for name, weight in self.weights().items():
                np.testing.assert_allclose(weight, weights[name], atol=1e-6, err_msg=name)

    def compiled(self, *fetches, replicas=1, accumulation=4):
        strategy = static.IpuStrategy()
        strategy.set_graph_config(2 * replicas, True, 8 // replicas // accumulation, True)
        strategy.set_pipelining_config(True, 1, True, accumulation)
        strategy.set_options({"enable_replicated_graphs": True, "replicated_graph_count": replicas})
        fetches = fetches or (self.loss, self.accuracy, self.rate)
        return static.IpuCompiledProgram(self.main, None, strategy).compile(
            ["words", "tags"], fetches
        )


class StrategyTest(TaggerTestCase):
    def test_a_schedule_of_the_script_advances_with_each_update(self):
        self.build(own_schedule)
        self.check_training(self.compiled(), 4)

    def test_fetched_sequences_lose_the_rows_that_filled_them_up(self):
        self.build()
        feed = self.feeder.feed(sentences(LENGTHS))
        (expected,) = self.fetch(self.hidden, program=self.test, **feed)
        (found,) = self.executor.run(
            self.compiled(self.hidden), feed, [self.hidden], return_numpy=False
        )
        self.assertEqual(found.recursive_sequence_lengths(), [LENGTHS])
        np.testing.assert_allclose(np.array(found), expected, atol=1e-6)

    def test_what_would_see_those_rows_is_refused(self):
        self.build()
        with self.assertRaisesRegex(NotImplementedError, r"cumsum \(test_strategies.py:\d+\) comb"):
            self.compiled(layers.cumsum(self.hidden, 0))
        with self.assertRaisesRegex(ValueError, "7 sequences, which 4 micro-batches cannot"):
            self.fetch(self.loss, program=self.compiled(), **self.feeder.feed(sentences([1] * 7)))

    def test_data_parallel_places_are_replicas(self):
        self.build()
        compiled = fluid.CompiledProgram(self.main)
        self.check_training(compiled.with_data_parallel(self.loss.name, places=[PLACE] * 4), 4)

    def test_an_update_may_read_running_statistics(self):
        loss = layers.mean(layers.batch_norm(layers.data("x", [1]), moving_mean_name="mean"))
        fluid.optimizer.SGD(0.1).minimize(loss)
        fluid.optimizer.ExponentialMovingAverage(0.5).update()
        self.initialise()
        compiled = fluid.CompiledProgram(self.main).with_data_parallel(
            loss.name, places=[PLACE] * 2
        )
        self.fetch(program=compiled, x=np.float32([[1], [3], [5], [7]]))
        np.testing.assert_allclose(
            [self.state("mean"), self.state("mean_ema_0")], [[0.2], [0.1]], 1e-6
        )

    def test_switches_that_cannot_work_say_so(self):
        loss = layers.mean(layers.batch_norm(layers.data("x", [1])))
        compiled = fluid.CompiledProgram(self.main, fluid.BuildStrategy(sync_batch_norm=True))
        with self.assertRaisesRegex(NotImplementedError, "sync_batch_norm"):
            compiled.with_data_parallel(loss.name, places=[PLACE] * 2)
        with self.assertWarnsRegex(UserWarning, "STATICFLOW_DUMP_DIR"):
            fluid.CompiledProgram(self.main, fluid.BuildStrategy(debug_graphviz_path="graph"))

    def test_the_profiler_warns_of_what_it_does_not_do(self):
        with self.assertWarnsRegex(UserWarning, "not by 'calls'"):
            fluid.profiler.stop_profiler("calls")
        with self.assertWarnsRegex(UserWarning, "'times' is not written"):
            fluid.profiler.stop_profiler(profile_path="times")

    def test_a_batch_that_the_places_cannot_share(self):
        self.build()
        feed, places = self.feeder.feed(sentences([2, 1, 3])), fluid.cpu_places(2)
        test = fluid.CompiledProgram(self.test).with_data_parallel(places=places)
        parts = [self.feeder.feed(sentences([2, 1, 3])[x]) for x in (slice(2), slice(2, 3))]
        expected = [self.fetch(self.loss, program=self.test, **part)[0][0] for part in parts]
        np.testing.assert_allclose(self.fetch(self.loss, program=test, **feed)[0], expected)
        train = fluid.CompiledProgram(self.main).with_data_parallel(self.loss.name, places=places)
        (whole,) = self.fetch(self.loss, program=self.test, **feed)
        with self.assertWarnsRegex(UserWarning, "run in one piece"):
            np.testing.assert_allclose(self.fetch(self.loss, program=train, **feed)[0], whole)


class MachineCodeTest(TaggerTestCase):
    backend = "native"

    def test_sequences_in_a_replicated_pipeline(self):
        self.build()
        self.check_training(self.compiled(replicas=2), 8)

    def test_new_lengths_soon_compile_nothing(self):
        self.build()
        rng, before = np.random.default_rng(0), paddle.compilation_count()
        for _ in range(30):
            samples = sentences(rng.integers(2, 12, rng.integers(5, 9)))
            self.fetch(self.loss, **self.feeder.feed(samples))
        self.assertLessEqual(paddle.compilation_count() - before, 5)
