"""`Model`, its callbacks, `summary` and `flops`."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np

import staticflow as paddle
from staticflow import callbacks, nn, static
from tests.support import vision_cases as cases
from tests.support.building import ProgramTestCase
from tests.support.dynamic import DynamicTestCase, run_script

TRAIN, HELD_OUT = cases.points(paddle, 20, 0), cases.points(paddle, 7, 1)
X, Y = map(np.array, zip(*(HELD_OUT[i] for i in range(7)), strict=True))


def printed(function, *args, **kwargs):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        function(*args, **kwargs)
    return text.getvalue()


class Events(callbacks.Callback):
    def __init__(self):
        self.seen = []

    def on_epoch_begin(self, epoch, logs=None):
        self.seen.append(f"epoch {epoch}")

    def on_train_batch_end(self, step, logs=None):
        self.seen.append(step)


class InEitherMode:
    def setUp(self):
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def assert_fits_as_paddle(self, name):
        expected = cases.recorded()[f"fit {name}"]
        np.testing.assert_allclose(cases.fitted(paddle, name), expected, 1e-4, 1e-5)

    def test_fit_gives_paddles_logs(self):
        for name in ("scheduled", "by epoch", "stopped", "reduced"):
            with self.subTest(name):
                self.assert_fits_as_paddle(name)

    def test_predict_and_evaluate_agree_with_numpy(self):
        model = cases.classifier(paddle)
        (batches,) = model.predict(HELD_OUT, 3, verbose=0)
        self.assertEqual([len(x) for x in batches], [3, 3, 1])
        (scores,) = model.predict(HELD_OUT, 4, stack_outputs=True, verbose=0)
        np.testing.assert_allclose(scores, np.concatenate(batches), 1e-5)
        surprise = np.log(np.exp(scores).sum(1)) - scores[range(7), Y[:, 0]]
        found = model.evaluate(HELD_OUT, 4, verbose=0)
        self.assertEqual(list(found), ["loss", "acc_top1", "acc_top2"])
        self.assertAlmostEqual(found["loss"][0], surprise[4:].mean(), 5)
        self.assertAlmostEqual(found["acc_top1"], np.mean(scores.argmax(1) == Y[:, 0]))

    def test_another_model_resumes_from_a_checkpoint(self):
        first, second = cases.classifier(paddle), cases.classifier(paddle)
        printed(first.fit, TRAIN, None, 10, 2, save_dir=self.folder, save_freq=2)
        names = [f"{x}.{y}" for x in ("0", "final") for y in ("pdopt", "pdparams")]
        self.assertEqual(sorted(x.name for x in self.folder.iterdir()), names)
        second.load(self.folder / "final.pdparams")
        for _ in range(3):
            np.testing.assert_allclose(*(x.train_batch(X, Y)[0] for x in (first, second)), 1e-6)

    def test_weights_that_do_not_fit_are_refused_or_skipped(self):
        cases.classifier(paddle).save(self.folder / "v1.5")
        network = nn.Sequential(nn.Linear(4, 8, bias_attr=False), nn.ReLU(), nn.Linear(8, 2))
        model = paddle.Model(network, static.InputSpec([None, 4]))
        with self.assertRaisesRegex(ValueError, r"'2.weight' of shape \[8, 3\], not \[8, 2\]"):
            model.load(self.folder / "v1.5")
        with self.assertWarnsRegex(UserWarning, "skipped"):
            model.load(self.folder / "v1.5", skip_mismatch=True)
        model.save(self.folder / "v2")
        old, new = (paddle.load(self.folder / f"{x}.pdparams") for x in ("v1.5", "v2"))
        np.testing.assert_array_equal(np.array(new["0.weight"]), np.array(old["0.weight"]))
        self.assertRaisesRegex(FileNotFoundError, "v3.pdparams", model.load, self.folder / "v3")

    def test_preparing_again_keeps_the_weights(self):
        model = cases.classifier(paddle)
        model.train_batch(X, Y)
        (before,) = model.predict_batch(X)
        model.prepare(paddle.optimizer.Adam(parameters=model.parameters()), nn.CrossEntropyLoss())
        np.testing.assert_array_equal(model.predict_batch(X)[0], before)

    def test_mixed_precision_rounds_but_learns(self):
        exact = cases.classifier(paddle).train_batch(X, Y)[0][0]
        for level in ("O1", "O2") if paddle.in_dynamic_mode() else ["O1"]:
            configs = {"level": level, "init_loss_scaling": 8}
            model = cases.classifier(paddle, amp_configs=configs)
            losses = [model.train_batch(X, Y)[0][0] for _ in range(5)]
            self.assertTrue(0 < abs(losses[0] - exact) < 0.01, (level, losses, exact))
            self.assertLess(losses[-1], losses[0] * 0.8)
            self.assertEqual(model.predict_batch(X)[0].shape, (7, 3))
        self.assertRaisesRegex(ValueError, "lvl", model.prepare, amp_configs={"lvl": "O1"})

    def test_summary_and_flops_count_and_leave_no_trace(self):
        network = paddle.vision.LeNet()
        network.fc[2].weight.trainable = False
        with contextlib.redirect_stdout(io.StringIO()) as text:
            counts = paddle.summary(network, (None, 1, 28, 28))
            self.assertEqual(paddle.flops(network, [1, 1, 28, 28], print_detail=True), 347560)

            def per_element(layer, inputs, output):
                layer.total_ops += int(np.prod(output.shape))

            self.assertEqual(paddle.flops(nn.Tanh(), [2, 5], {nn.Tanh: per_element}), 10)
        self.assertEqual(counts, {"total_params": 61610, "trainable_params": 61610 - 840})
        self.assertRegex(text.getvalue(), r"Conv2D-2 +\[\[1, 6, 14, 14]] +\[1, 16, 10, 10] +2,416")
        self.assertTrue(all(x.training for x in network.sublayers(True)))


class StaticModelTest(InEitherMode, ProgramTestCase):
    def test_it_needs_specs_and_updates_at_every_batch(self):
        self.assertRaisesRegex(TypeError, "inputs must describe", paddle.Model, nn.ReLU())
        model = cases.classifier(paddle)
        self.assertRaisesRegex(NotImplementedError, "dynamic", model.train_batch, X, Y, False)
        self.assertRaisesRegex(NotImplementedError, "O1", model.prepare, amp_configs="O2")
        self.assertRaisesRegex(ValueError, r"\['x', 'y'\].* 1", model.train_batch, X)

    def test_the_scripts_own_ops_need_no_feed(self):
        nn.Linear(2, 2)(static.data("other", [1, 2]))
        self.assertEqual(cases.classifier(paddle).predict_batch(X)[0].shape, (7, 3))

    def test_it_exports_an_inference_model(self):
        model = cases.classifier(paddle)
        model.save(self.folder / "m", training=False)
        program, feeds, fetches = static.load_inference_model(self.folder / "m", self.executor)
        found = self.executor.run(program, {feeds[0]: X}, fetches)
        np.testing.assert_allclose(found, model.predict_batch(X), 1e-5)


class DynamicModelTest(InEitherMode, DynamicTestCase):
    def test_gradients_accumulate_as_in_paddle(self):
        self.assert_fits_as_paddle("accumulated")

    def test_it_exports_for_its_specs_or_for_the_batches_it_has_seen(self):
        described = cases.classifier(paddle)
        for model in (described, paddle.Model(described.network)):
            expected = model.predict_batch(X)[0][:3]
            model.network.train()
            model.save(self.folder / "m", training=False)
            self.assertTrue(model.network.training)
            self.assert_close(paddle.jit.load(self.folder / "m")(paddle.to_tensor(X[:3])), expected)

    def test_a_reduced_rate_takes_effect(self):
        model, plateau = cases.classifier(paddle), callbacks.ReduceLROnPlateau("loss", 0, 1, 0)
        plateau.set_model(model)
        for _ in range(2):
            plateau.on_eval_end({"loss": [1.0]})
        np.testing.assert_array_equal(*(model.train_batch(X, Y)[0] for _ in range(2)))

    def test_num_iters_counts_training_batches_only(self):
        events = Events()
        cases.classifier(paddle).fit(TRAIN, HELD_OUT, 8, verbose=0, callbacks=events, num_iters=5)
        self.assertEqual(events.seen, ["epoch 0", 0, 1, 2, "epoch 1", 0, 1])

    def test_early_stopping_keeps_the_best_and_fit_can_go_on(self):
        model, events = cases.classifier(paddle), Events()
        stop = callbacks.EarlyStopping(patience=1, min_delta=9)
        text = printed(model.fit, TRAIN, HELD_OUT, 20, 9, save_dir=self.folder, callbacks=[stop])
        self.assertIn("Epoch 2: Early stopping", text)
        best, first = ((self.folder / f"{x}.pdparams").read_bytes() for x in ("best_model", "0"))
        self.assertEqual(best, first)
        model.fit(TRAIN, None, 20, 2, verbose=0, callbacks=[events])
        self.assertEqual(events.seen, ["epoch 0", 0, "epoch 1", 0])

    def test_progress_is_lines_a_bar_or_nothing(self):
        model, figures = cases.classifier(paddle), r" - loss: [\d.]+ - acc_top1: .*s/step"
        self.assertRegex(
            printed(model.fit, TRAIN, HELD_OUT, 8, log_freq=2),
            rf"^Epoch 1/1\nstep 2/3{figures}\nstep 3/3{figures}\n"
            rf"Eval begin...\nstep 1/1{figures}\nEval samples: 7\n$",
        )
        bar = printed(model.evaluate, TRAIN, 8, log_freq=1, verbose=1)
        self.assertRegex(bar, rf"\rstep 1/3 \[=+>?\.+]{figures}.*\rstep 3/3 \[=+]{figures}.*\n")
        self.assertIn("samples/sec", printed(model.predict, TRAIN, 8, verbose=3))
        self.assertEqual(printed(model.fit, TRAIN, HELD_OUT, 8, verbose=0), "")

    def test_without_specs_forward_tells_inputs_from_labels(self):
        class Difference(nn.Layer):
            def forward(self, a, b, weight=1.0):
                return (a - b) * weight

        model = paddle.Model(Difference())
        model.prepare(loss=lambda x, y: [(x - y).abs().max(), x.sum()])
        found = model.evaluate(iter([(3 * X, X, 2 * X)]), verbose=0)
        self.assert_close(found["loss"], [0, 2 * X.sum()])

    def test_mistakes_are_named(self):
        model = cases.classifier(paddle)
        self.assertRaisesRegex(ValueError, "no batch", model.fit, iter([]), verbose=0)
        self.assertRaisesRegex(TypeError, "Dataset", model.fit)
        self.assertRaisesRegex(TypeError, "Metric", model.prepare, metrics=paddle.metric.Accuracy)
        self.assertRaisesRegex(RuntimeError, "prepare", paddle.Model(nn.ReLU()).train_batch, X)
        self.assertRaisesRegex(ValueError, "prefix", model.save, f"{self.folder}/")

    def test_a_script_that_chooses_no_mode_trains_with_one_compiled_step(self):
        script = """
            data = [(np.ones((64, 256), "float32"), np.zeros((64, 1), "int64"))] * 4
            model = paddle.Model(nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 9)))
            optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
            model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
            model.fit(data, epochs=2, verbose=0)
            print(paddle.compilation_count(), model.evaluate(data, verbose=0)["acc"])
        """
        self.assertEqual(run_script(script), "1 1.0\n")
