"""What the table cannot compare with Paddle: mistakes, random draws and work on the host."""

import contextlib
import io

import numpy as np

import staticflow as paddle
from staticflow import fluid
from staticflow.fluid import layers
from staticflow.fluid.incubate.fleet.parameter_server.distribute_transpiler import fleet
from tests.support.building import ProgramTestCase


class MistakeTest(ProgramTestCase):
    def test_refusals_name_the_feature_and_the_line(self):
        ids = layers.data("ids", [1], dtype="int64")
        for name, call in {
            "DynamicRNN": layers.DynamicRNN,
            "nested LoD": lambda: layers.data("x", [1], lod_level=2),
            "beam_search": layers.beam_search,
            "DistributeTranspiler": fluid.DistributeTranspiler,
            "parameter servers": fleet.init,
            "is_distributed": lambda: layers.embedding(ids, [2, 2], is_distributed=True),
            "PipelineOptimizer": fluid.optimizer.PipelineOptimizer,
            "DatasetFactory": fluid.DatasetFactory,
        }.items():
            with self.subTest(name), self.assertRaisesRegex(NotImplementedError, name) as caught:
                call()
            self.assertRegex(str(caught.exception), r"\(test_rules.py:\d+\)")

    def test_bad_operands(self):
        ids, x = layers.data("ids", [2], dtype="int64"), layers.data("x", [2])
        self.assertRaisesRegex(TypeError, "cannot meet 0.5", lambda: ids * 0.5)
        self.assertRaisesRegex(ValueError, "must be 1.*fluid.embedding", layers.one_hot, ids, 3)
        self.assertRaisesRegex(ValueError, "lod_level=1", layers.sequence_pool, x, "sum")
        self.assertEqual(self.op_types(), [])

    def test_a_loop_that_could_not_end(self):
        loop = layers.While(layers.fill_constant([1], "bool", True))
        with self.assertRaisesRegex(ValueError, r"test_rules.py:\d+.*never writes"), loop.block():
            layers.zeros([1], "int64")

    def test_variables_of_paddle_2_keep_their_rules(self):
        old, new = fluid.data("old", [2], "int64"), paddle.static.data("new", [2], "int64")
        found = self.fetch(old[0] / 2, new[0] / 2, old=[-7, 0], new=[-7, 0])
        self.assertEqual([x.tolist() for x in found], [[-3], -3.5])


class RandomTest(ProgramTestCase):
    def test_initializers(self):
        made = fluid.initializer
        for initializer, mean, std, limit in [
            (made.Normal(1, 0.5), 1, 0.5, None),
            (made.TruncatedNormal(0, 0.5), 0, 0.44, 1),
            (made.Uniform(-0.3, 0.3), 0, 0.03**0.5, 0.3),
            (made.Xavier(), 0, 0.1, 0.03**0.5),
            (made.Xavier(uniform=False), 0, 0.1, None),
            (made.MSRA(), 0, 0.2, 0.12**0.5),
            (made.MSRA(uniform=False, fan_in=2), 0, 1, None),
        ]:
            weight = layers.create_parameter([50, 150], "float32", default_initializer=initializer)
            self.initialise()
            values = self.state(weight.name)
            np.testing.assert_allclose([values.mean(), values.std()], [mean, std], atol=std / 20)
            spread = abs(values - mean).max()
            self.assertTrue(spread <= limit if limit else spread > 3 * std)

    def test_dropout_scales_only_in_a_test(self):
        dropped = layers.dropout(layers.ones([4000], "float32"), 0.25)
        (trained,), (tested,) = (
            self.fetch(dropped, program=x) for x in (self.main, self.main.clone(True))
        )
        self.assertEqual((set(trained), set(tested)), ({0, 1}, {0.75}))
        self.assertAlmostEqual(trained.mean(), 0.75, delta=0.03)

    def test_sampling_id(self):
        shares = layers.expand(layers.assign(np.float32([[0.2, 0, 0.8]])), [4000, 1])
        counts = np.bincount(self.fetch(layers.sampling_id(shares))[0].astype(int))
        np.testing.assert_allclose(counts / 4000, [0.2, 0, 0.8], atol=0.03)

    def test_nce_learns_each_class(self):
        x, label = np.eye(5, dtype="float32"), np.arange(5)[:, None]
        for sampler in "uniform", "log_uniform", "custom_dist":
            with self.subTest(sampler), self.fresh():
                inputs = layers.data("x", [5]), layers.data("label", [1], dtype="int64")
                loss = layers.nce(*inputs, 5, None, "w", False, 3, None, sampler, [0.2] * 5)
                fluid.optimizer.Adam(0.1).minimize(layers.mean(loss))
                self.initialise()
                for _ in range(40):
                    self.fetch(x=x, label=label)
                self.assertEqual(self.state("w").argmax(0).tolist(), list(range(5)))


class TrainingTest(ProgramTestCase):
    def descending(self, optimizer):
        """Return a weight that starts at 0 and has the gradient 1."""
        weight = layers.create_parameter([1], "float32", "w", is_bias=True)
        optimizer.minimize(layers.mean(weight))
        return weight

    def test_a_copy_for_testing_does_not_advance_the_schedule(self):
        self.descending(fluid.optimizer.SGD(layers.piecewise_decay([1], [1.0, 0.25])))
        self.initialise()
        for program in self.main.clone(for_test=True), self.main, self.main:
            self.fetch(program=program)
        self.assertEqual(self.state("w"), -1.25)

    def test_the_rate_can_be_set_in_the_scope(self):
        optimizer = fluid.optimizer.SGD(1.0)
        self.descending(optimizer)
        self.initialise()
        fluid.global_scope().find_var("learning_rate_0").get_tensor().set(np.float32([3]), None)
        self.assertEqual(self.fetch(optimizer._global_learning_rate())[0].tolist(), [3])
        self.assertEqual(self.state("w"), -3)

    def test_fed_state_stays_in_the_scope(self):
        rate = layers.create_global_var([1], 1.0, "float32", persistable=True, name="rate")
        self.descending(fluid.optimizer.SGD(rate))
        self.initialise()
        self.fetch(rate=np.float32([3]))
        self.fetch()
        self.assertEqual(self.state("w"), -6)
        self.assertRaisesRegex(ValueError, "'rate' should be", self.fetch, rate=np.float32([3, 3]))

    def test_an_input_and_a_result_may_be_marked_persistable(self):
        x = layers.data("x", [1])
        doubled = x * 2
        x.persistable = doubled.persistable = True
        for rows in 2, 3:
            self.assertEqual(
                self.fetch(doubled, x=np.ones((rows, 1), "float32"))[0].sum(), 2 * rows
            )

    def test_a_program_that_copies_the_state_of_another(self):
        weights = [layers.create_parameter([2], "float32", name) for name in "ab"]
        self.initialise()
        with fluid.program_guard(copying := fluid.Program()):
            layers.assign(*map(copying.global_block()._clone_variable, weights))
        self.fetch(program=copying)
        np.testing.assert_array_equal(self.state("a"), self.state("b"))

    def test_a_model_average_spans_the_last_window_and_the_open_one(self):
        self.descending(fluid.optimizer.SGD(1.0))
        average = fluid.optimizer.ModelAverage(0.1, min_average_window=2, max_average_window=9)
        self.initialise()
        for _ in range(5):
            self.fetch()
        with average.apply(self.executor):
            self.assertEqual(self.state("w"), -4)
        self.assertEqual(self.state("w"), -5)

    def test_recomputation_changes_no_result(self):
        hidden = layers.tanh(layers.create_parameter([1], "float32", "w", is_bias=True))
        optimizer = fluid.optimizer.RecomputeOptimizer(fluid.optimizer.SGD(0.5))
        optimizer._set_checkpoints([hidden])
        optimizer.minimize(layers.mean(layers.exp(hidden)))
        self.initialise()
        self.fetch()
        self.assertEqual(self.state("w"), -0.5)

    def test_lstm_keeps_its_weights_in_one_parameter(self):
        x, zeros = layers.data("x", [1, 1]), layers.zeros([1, 1, 1], "float32")
        weights = np.linspace(-1, 1, 16, dtype="float32")
        start = fluid.initializer.NumpyArrayInitializer(weights)
        results = layers.lstm(x, zeros, zeros, 9, 1, 1, default_initializer=start)
        self.initialise()
        gates = weights[:4] * 2 + weights[8:12] + weights[12:]
        i, _, _, o = 1 / (1 + np.exp(-gates))
        cell = i * np.tanh(gates[2])
        found = self.fetch(*results, x=np.float32([[[2]]]))
        np.testing.assert_allclose(np.ravel(found), [o * np.tanh(cell)] * 2 + [cell], rtol=1e-5)


class HostTest(ProgramTestCase):
    def test_metrics(self):
        metrics = fluid.metrics
        both = metrics.CompositeMetric()
        both.add_metric(metrics.Precision())
        both.add_metric(metrics.Recall())
        for metric, updates, expected in [
            (metrics.Accuracy(), [(np.array([0.5]), 2), (1.0, 6)], 0.875),
            (both, [([[0.9], [0.8], [0.1], [0.2]], [[1], [0], [1], [1]])], [1 / 2, 1 / 3]),
            (metrics.Auc("auc"), [([[0.2, 0.8], [0.6, 0.4], [0.5, 0.5]], [1, 1, 0])], 0.5),
            (metrics.ChunkEvaluator(), [(1, 3, 1), (np.array([1]), 1, 0)], [1 / 2, 1 / 4, 1 / 3]),
            (metrics.EditDistance("edits"), [(np.array([[0], [3.0]]), 2)], [1.5, 0.5]),
        ]:
            for update in updates:
                metric.update(*update)
            np.testing.assert_allclose(metric.eval(), expected)
        metric.reset()
        self.assertRaises(ValueError, metric.eval)

    def test_the_profiler_prints_its_table(self):
        self.backend, printed = "native", io.StringIO()
        with self.fresh(), contextlib.redirect_stdout(printed), fluid.profiler.profiler("CPU"):
            self.fetch(layers.exp(layers.data("x", [1])), x=[[1.0]])
        self.assertIn("1 run(s)", printed.getvalue())
