"""A dynamic training loop is one compiled step, which agrees with the static Program."""

import inspect
import io
import itertools

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow._engine.backends.cpu.backend import OBSERVERS
from staticflow.nn import functional as F
from tests.support.dynamic import DynamicTestCase

OPTIMIZERS = {
    "SGD": lambda **given: paddle.optimizer.SGD(0.1, weight_decay=0.01, **given),
    "Momentum": lambda **given: paddle.optimizer.Momentum(
        0.1, grad_clip=nn.ClipGradByGlobalNorm(0.5), **given
    ),
    "AdamW": lambda **given: paddle.optimizer.AdamW(
        0.01, apply_decay_param_fun=lambda name: ".w_" in name, **given
    ),
    "RMSProp": lambda **given: paddle.optimizer.RMSProp(0.01, **given),
}


def network():
    paddle.seed(1)
    with paddle.utils.unique_name.guard():
        first = nn.Linear(6, 8, bias_attr=False)
        return nn.Sequential(first, nn.BatchNorm1D(8), nn.Tanh(), nn.Linear(8, 3))


def weights_of(model):
    return {name: x.numpy() for name, x in model.state_dict().items()}


class TrainingTest(DynamicTestCase):
    def setUp(self):
        super().setUp()
        self.batches = [(self.normal(5, 6), self.rng.integers(0, 3, 5)) for _ in range(4)]

    def train(self, model, optimizer, batches, look=lambda loss: None):
        losses = []
        for x, y in batches:
            loss = F.cross_entropy(model(paddle.to_tensor(x)), paddle.to_tensor(y))
            look(loss)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            losses.append(loss.item())
        return losses

    def statically(self, make_optimizer, start):
        main, startup, executor = static.Program(), static.Program(), static.Executor()
        with static.program_guard(main, startup), static.scope_guard(static.Scope()):
            model = network()
            scores = model(static.data("x", [-1, 6]))
            loss = F.cross_entropy(scores, static.data("y", [-1], "int64"))
            make_optimizer().minimize(loss)
            executor.run(startup)
            model.set_state_dict(start)
            losses = [executor.run(main, {"x": x, "y": y}, loss)[0] for x, y in self.batches]
            return losses, {k: np.array(x.get_value()) for k, x in model.state_dict().items()}

    def test_it_trains_as_a_program_does_whenever_the_loss_is_read(self):
        for (name, make), look in itertools.product(OPTIMIZERS.items(), [id, float]):
            with self.subTest(name, look=look):
                model = network()
                losses, weights = self.statically(make, weights_of(model))
                optimizer = make(parameters=model.parameters())
                self.assert_close(self.train(model, optimizer, self.batches, look), losses)
                for key, array in weights_of(model).items():
                    self.assert_close(array, weights[key], 1e-4)

    def test_a_step_is_one_run_of_one_compilation_whatever_the_rate(self):
        model, runs = network(), []
        schedule = paddle.optimizer.lr.ExponentialDecay(0.1, 0.9)
        optimizer = paddle.optimizer.Adam(schedule, parameters=model.parameters())
        OBSERVERS.append(runs.append)
        self.addCleanup(OBSERVERS.clear)
        with self.compiling_at_most(1):
            self.train(model, optimizer, self.batches, lambda _: schedule.step())
        self.assertEqual(len(runs), len(self.batches))

    def test_a_hyperparameter_that_changes_takes_effect_and_compiles_once_more(self):
        w = paddle.create_parameter([1], "float32", default_initializer=nn.initializer.Constant())
        optimizer, velocity, expected = paddle.optimizer.Momentum(1.0, parameters=[w]), 0, 0
        with self.compiling_at_most(2):
            for momentum in np.linspace(0.5, 0.9, 6):
                optimizer._momentum = momentum
                w.sum().backward()
                optimizer.step()
                optimizer.clear_grad()
                velocity = velocity * momentum + 1
                expected -= velocity
        self.assert_close(w, [expected])

    def test_lazy_adam_leaves_the_rows_that_a_step_has_not_looked_up(self):
        table = nn.Embedding(3, 2, sparse=True)
        optimizer = paddle.optimizer.Adam(0.1, parameters=table.parameters(), lazy_mode=True)
        for row in 0, 1:
            before = table.weight.numpy()
            table(paddle.to_tensor([row])).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
            self.assertEqual(
                np.flatnonzero((table.weight.numpy() != before).any(1)).tolist(), [row]
            )

    def test_resuming_from_files_repeats_the_bits(self):
        def begin():
            model, schedule = network(), paddle.optimizer.lr.StepDecay(0.1, 2)
            return model, paddle.optimizer.Adam(schedule, parameters=model.parameters())

        (model, optimizer), file = begin(), io.BytesIO()
        self.train(model, optimizer, self.batches)
        paddle.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, file)
        expected = self.train(model, optimizer, self.batches)
        (model, optimizer), saved = begin(), paddle.load(io.BytesIO(file.getvalue()))
        model.set_state_dict(saved["model"])
        optimizer.set_state_dict(saved["optimizer"])
        self.assertEqual(self.train(model, optimizer, self.batches), expected)

    def test_a_bad_label_names_its_line_and_changes_no_weight(self):
        model = network()
        optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
        self.train(model, optimizer, self.batches[:1])
        before, x = model[3].weight.numpy(), paddle.to_tensor(self.batches[0][0])
        loss = F.cross_entropy(model(x), paddle.to_tensor([0, 1, 2, 7, 0]))
        line = f"test_training.py:{inspect.currentframe().f_lineno - 1}\\)"
        loss.backward()
        optimizer.step()
        self.assertRaisesRegex(Exception, line, optimizer.clear_grad)
        self.assertRaisesRegex(Exception, line, loss.item)
        np.testing.assert_equal(model[3].weight.numpy(), before)
        self.assertTrue(np.isfinite(self.train(model, optimizer, self.batches)).all())

    def test_a_tape_keeps_the_weights_that_an_update_replaces(self):
        layer, x = nn.Linear(3, 3), self.leaf(2, 3)
        optimizer, old = (
            paddle.optimizer.SGD(1.0, parameters=layer.parameters()),
            layer.weight.numpy(),
        )
        later = layer(x).sum()
        layer(x.detach()).sum().backward()
        optimizer.step()
        later.backward()
        self.assert_close(x.grad, np.tile(old.sum(1), (2, 1)))
        self.assert_close(layer.weight, old - x.numpy().sum(0)[:, None])

    def test_a_layer_with_values_trains_in_a_program_and_keeps_the_result(self):
        model, twin = network(), network()
        main, startup, executor = static.Program(), static.Program(), static.Executor()
        with static.program_guard(main, startup):
            scores = model(static.data("x", [-1, 6]))
            loss = F.cross_entropy(scores, static.data("y", [-1], "int64"))
            paddle.optimizer.SGD(0.1, parameters=model.parameters()).minimize(loss)
        self.assertEqual(
            {x.name for x in main.all_parameters()}, {x.name for x in twin.parameters()}
        )
        executor.run(startup)
        dynamic = [paddle.optimizer.SGD(0.1, parameters=x.parameters()) for x in (model, twin)]
        for x, y in self.batches:
            (static_loss,) = executor.run(main, {"x": x, "y": y}, loss)
            self.assert_close(static_loss, self.train(twin, dynamic[1], [(x, y)])[0])
            self.assert_close(
                *[self.train(*pair, [(x, y)]) for pair in zip((model, twin), dynamic, strict=True)]
            )
