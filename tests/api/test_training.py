"""Moving averages, metrics and the other aids of a training script."""

import itertools

import numpy as np

import staticflow as paddle
from staticflow import metric, static
from tests.support.building import ProgramTestCase, parameter
from tests.support.models import ROWS, Model, assert_close_state, samples, strategy


class MovingAverageTest(ProgramTestCase):
    def train(self, steps, **options):
        """The weight goes 8, 4, 2, 1."""
        w, other = parameter([8], name="w"), parameter([8], name="v", do_model_average=False)
        paddle.optimizer.SGD(0.25).minimize((w * w + other * other).sum())
        average = static.ExponentialMovingAverage(0.5, **options)
        average.update()
        self.initialise()
        for t in range(steps):
            self.fetch(**({"t": t} if options else {}))
        return average

    def test_apply_corrects_the_bias_and_restores(self):
        average = self.train(2)
        with self.assertRaises(KeyError), average.apply(self.executor):
            np.testing.assert_allclose([self.state("w"), self.state("v")], [[8 / 3], [2]], 1e-6)
            raise KeyError
        self.assertEqual(self.state("w"), [2])
        with average.apply(self.executor, need_restore=False):
            pass
        self.assertNotEqual(self.state("w"), [2])
        average.restore(self.executor)
        self.assertEqual(self.state("w"), [2])

    def test_thres_steps_lowers_the_early_decay(self):
        self.train(2, thres_steps=static.data("t", [], "int64"))
        np.testing.assert_allclose(self.state("w_ema_0"), [3.6 * 2 / 11 + 2 * 9 / 11], 1e-6)

    def test_it_moves_once_for_each_update_of_a_pipeline(self):
        class Averaged(paddle.optimizer.SGD):
            def minimize(self, loss):
                super().minimize(loss)
                static.ExponentialMovingAverage(0.5).update()

        serial = Model(optimizer=Averaged)
        compiled = Model(optimizer=Averaged).compile(strategy(ipus=3, pipelined=True, A=5))
        for model in (serial, compiled) * 2:
            model.run(samples(5 * ROWS))
        assert_close_state(compiled.state(), serial.state())


class MetricTest(ProgramTestCase):
    def test_accuracy_writes_its_counts(self):
        correct, total = paddle.zeros([1], "int64"), paddle.zeros([], "int32")
        x, y = static.data("x", [-1, 2]), static.data("y", [-1], "int64")
        share = static.accuracy(x, y, correct=correct, total=total)
        self.assertEqual(
            self.fetch(share, correct, total, x=[[0, 1]] * 4, y=[1, 0, 1, 1]), [0.75, [3], 4]
        )

    def test_accuracy_adds_up_over_batches(self):
        scores, accuracy = np.array([[3, 2, 1]] * 4), metric.Accuracy((1, 2))
        self.assertEqual(accuracy.update(accuracy.compute(scores, [0, 1, 1, 2])), [0.25, 0.75])
        accuracy.update(accuracy.compute(scores, np.eye(3)[[0, 0, 0, 2]]))
        self.assertEqual(
            (accuracy.accumulate(), accuracy.name()), ([0.5, 0.75], ["acc_top1", "acc_top2"])
        )
        accuracy.reset()
        self.assertEqual(accuracy.accumulate(), [0, 0])

    def test_accuracy_marks_guesses_in_a_program(self):
        marks = metric.Accuracy((1, 2)).compute(
            static.data("x", [-1, 3]), static.data("y", [-1], "int32")
        )
        self.assertEqual(
            self.fetch(marks, x=[[3, 2, 1]] * 2, y=[1, 0])[0].tolist(), [[0, 1], [1, 0]]
        )

    def test_two_classes(self):
        scores, labels = np.array([0.9, 0.7, 0.7, 0.6, 0.5, 0.1]), np.array([1, 1, 0, 0, 1, 1])
        pairs = itertools.product(scores[labels == 1], scores[labels == 0])
        area = np.mean([(1 + np.sign(a - b)) / 2 for a, b in pairs])
        for kind, given, expected in [
            (metric.Precision, scores, 3 / 5),
            (metric.Recall, scores, 2 / 4),
            (metric.Auc, np.stack([1 - scores, scores], 1), area),
        ]:
            counter = kind()
            counter.update(given[:2], labels[:2, None])
            counter.update(given[2:], labels[2:])
            self.assertEqual(counter.accumulate(), expected)
            self.assertRaisesRegex(ValueError, "labels", counter.update, given, [1])


class AidTest(ProgramTestCase):
    def test_a_compiled_program_runs_its_program(self):
        build = static.BuildStrategy()
        build.fuse_all_optimizer_ops = True
        compiled = static.CompiledProgram(self.main, build)
        self.assertEqual(self.fetch(static.data("x", []) * 2, program=compiled, x=4), [8])
        self.assertRaises(AttributeError, setattr, build, "fuse_everything", True)

    def test_set_program_state_is_all_or_nothing(self):
        parameter([1], name="a"), parameter([2], name="b")
        self.initialise()
        with self.assertRaisesRegex(ValueError, r"'b' should be float32\[1\], but is float64\[2\]"):
            static.set_program_state(self.main, {"a": np.float32([5]), "b": np.zeros(2)})
        with self.assertWarnsRegex(UserWarning, "'c'"):
            static.set_program_state(self.main, {"b": np.float32([6]), "c": 0})
        self.assertEqual([self.state("a"), self.state("b")], [[1], [6]])

    def test_input_spec(self):
        spec = static.InputSpec.from_tensor(static.data("x", [None, 3], "int64"))
        self.assertEqual(spec, static.InputSpec([None, 3], np.int64, "x"))
        self.assertEqual(spec.unbatch().batch(4).shape, (4, 3))
        self.assertRaises(ValueError, static.InputSpec, [-2])

    def test_no_grad_stops_no_gradient(self):
        w = parameter([3])
        with paddle.no_grad():
            self.assertFalse(paddle.is_grad_enabled())
            square = w * w
        self.initialise()
        self.assertEqual(
            (self.fetch(*static.gradients(square, w)), paddle.is_grad_enabled()), ([6], True)
        )

    def test_set_device_decides_the_default_place(self):
        self.addCleanup(paddle.set_device, "cpu")
        self.assertEqual(paddle.set_device("ipu"), paddle.IPUPlace())
        self.assertRaisesRegex(ValueError, "gpu", paddle.set_device, "gpu")
        self.assertEqual((static.Executor().place, paddle.get_device()), (paddle.IPUPlace(), "ipu"))
