"""Mixed precision, `nn.utils`, loaders, metrics and fluid's names in dynamic mode."""

import os
import tempfile

import numpy as np

import staticflow as paddle
from staticflow import fluid, nn
from staticflow.nn import functional as F
from tests.support.dynamic import DynamicTestCase

T = paddle.to_tensor


class MixedPrecisionTest(DynamicTestCase):
    def test_products_narrow_and_sums_and_gradients_stay_wide(self):
        model = nn.Sequential(nn.Conv2D(2, 4, 3), nn.BatchNorm2D(4), nn.Flatten(), nn.Linear(16, 3))
        x, labels = T(self.normal(5, 2, 4, 4)), T([0, 1, 2, 0, 1])
        (expected,) = paddle.grad(F.cross_entropy(model(x), labels), model[0].weight)
        for dtype in "float16", "bfloat16":
            with paddle.amp.auto_cast(dtype=dtype):
                scores = model(x)
                loss = F.cross_entropy(scores, labels)
                with paddle.amp.auto_cast(False):
                    self.assertEqual(model(x).dtype, "float32")
            (grad,) = paddle.grad(loss, model[0].weight)
            self.assertEqual(
                [x.dtype.name for x in (scores, loss, grad)], [dtype, *["float32"] * 2]
            )
            self.assert_close(grad, expected, 0.03)

    def test_a_layer_converts_all_but_the_excluded(self):
        model = nn.Sequential(nn.Linear(1, 1), nn.BatchNorm1D(1), nn.Embedding(2, 1))
        for convert, expected in [
            (model.float16, ["float16", "float32", "float16"]),
            (lambda: model.bfloat16([nn.Linear]), ["float16", "bfloat16", "bfloat16"]),
            (lambda: model.float(nn.Embedding), ["float32", "float32", "bfloat16"]),
        ]:
            self.assertIs(convert(), model)
            self.assertEqual([x.weight.dtype.name for x in model], expected)

    def test_master_weights_keep_steps_that_16_bits_would_lose(self):
        one = nn.initializer.Constant(1)
        model = nn.Sequential(nn.Linear(1, 1, one, False), nn.LayerNorm(1))
        optimizer = paddle.optimizer.SGD(1e-4, parameters=model.parameters())
        paddle.amp.decorate(model, optimizer, "O2", save_dtype="float32")
        self.assertEqual([x.dtype.name for x in model.parameters()][:2], ["float16", "float32"])
        for _ in range(20):
            with paddle.amp.auto_cast(level="O2"):
                model[0](paddle.ones([1, 1])).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        self.assert_close(optimizer.state_dict()["master_weights"][model[0].weight.name], [[0.998]])
        self.assertEqual(model.state_dict()["0.weight"].dtype, "float32")

    def test_the_scaler_skips_an_overflow_and_adapts(self):
        w = T([1.0], stop_gradient=False)
        optimizer, seen = paddle.optimizer.SGD(0.5, parameters=[w]), []
        scaler = paddle.amp.GradScaler(init_loss_scaling=8, incr_every_n_steps=2)
        for slope in 1, np.inf, 1, 1:
            scaler.scale((w * slope).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()
            seen.append((w.item(), scaler.state_dict()["scale"].item()))
        self.assertEqual(seen, [(0.5, 8), (0.5, 4), (0, 4), (-0.5, 8)])
        resumed = paddle.amp.GradScaler()
        resumed.load_state_dict(scaler.state_dict())
        self.assertEqual(resumed.state_dict(), scaler.state_dict())


class UtilitiesTest(DynamicTestCase):
    def test_clipping(self):
        a, b = self.leaf(1), self.leaf(1)
        (3 * a + 4 * b).backward()
        self.assert_close(nn.utils.clip_grad_norm_([a, b], 1), 5)
        nn.utils.clip_grad_value_([a, b], 0.7)
        self.assert_close(paddle.concat([a.grad, b.grad]), [0.6, 0.7])

    def test_parameters_as_a_vector(self):
        layer = nn.Linear(2, 2)
        nn.utils.vector_to_parameters(paddle.arange(6.0), layer.parameters())
        self.assertEqual(layer.bias.tolist(), [4, 5])
        self.assertEqual(nn.utils.parameters_to_vector(layer.parameters()).tolist(), [*range(6)])

    def test_weight_norm_keeps_the_function_and_frees_the_lengths(self):
        layer, x = nn.Linear(3, 2, bias_attr=False), T(self.normal(4, 3))
        before = layer(x).numpy()
        nn.utils.weight_norm(layer, dim=1)
        self.assertEqual(list(layer.state_dict()), ["weight_v", "weight_g"])
        layer(x).sum().backward()
        self.assert_close(layer.weight_g.grad * layer.weight_g, before.sum(0))
        layer.weight_g.set_value(layer.weight_g * 2)
        self.assert_close(nn.utils.remove_weight_norm(layer)(x), 2 * before)
        self.assertEqual(list(layer.state_dict()), ["weight"])

    def test_spectral_norm_converges_over_calls(self):
        layer = nn.utils.spectral_norm(nn.Linear(4, 3))
        for _ in range(60):
            layer(paddle.ones([1, 4])).sum().backward()
        self.assert_close(np.linalg.norm(layer.weight.numpy(), 2), 1, 1e-3)
        self.assertIsNotNone(layer.weight_orig.grad)

    def test_a_layer_converts_and_takes_edits_of_paddles_dicts(self):
        layer = nn.Sequential(nn.Linear(2, 2))
        layer._sub_layers["1"] = nn.BatchNorm1D(2)
        layer.to(dtype="float64")
        self.assertEqual([x.dtype.name for x in layer.state_dict().values()], ["float64"] * 6)
        self.assertEqual(layer(T(np.eye(2))).dtype, "float64")

    def test_a_loader_and_a_metric_take_tensors(self):
        rows = paddle.io.TensorDataset([paddle.eye(4), T([[0], [1], [0], [3]])])
        metric = paddle.metric.Accuracy()
        for scores, labels in paddle.io.DataLoader(rows, batch_size=3):
            self.assertIsInstance(scores, paddle.Tensor)
            metric.update(metric.compute(scores, labels))
        self.assertEqual(metric.accumulate(), 0.75)


class FluidTest(DynamicTestCase):
    def test_a_model_trains_and_resumes(self):
        images, labels = self.normal(6, 1, 6, 6), self.rng.integers(0, 3, (6, 1))

        def begin():
            conv, pool = (
                fluid.dygraph.Conv2D(1, 2, 3, act="relu"),
                fluid.dygraph.Pool2D(2, "max", 2),
            )
            head = fluid.dygraph.Linear(8, 3, act="softmax")
            model = fluid.dygraph.Sequential(conv, pool, nn.Flatten(), head)
            return model, fluid.optimizer.Adam(0.05, parameter_list=model.parameters())

        def step(model, optimizer):
            x, y = map(fluid.dygraph.to_variable, (images, labels))
            loss = fluid.layers.mean(fluid.layers.cross_entropy(model(x), y)) * 1
            loss.backward()
            optimizer.minimize(loss)
            model.clear_gradients()
            return loss.numpy()[0]

        with tempfile.TemporaryDirectory() as folder:
            prefix = os.path.join(folder, "model")
            with fluid.dygraph.guard():
                pair = begin()
                losses = [step(*pair) for _ in range(10)]
                for part in pair:
                    fluid.dygraph.save_dygraph(part.state_dict(), prefix)
                expected = [step(*pair) for _ in range(2)]
            with fluid.dygraph.guard():
                pair = begin()
                for part, state in zip(pair, fluid.dygraph.load_dygraph(prefix), strict=True):
                    part.set_dict(state)
                self.assertEqual([step(*pair) for _ in range(2)], expected)
        self.assertLess(losses[-1], losses[0] / 2)


class HalvesOfMinimizeTest(DynamicTestCase):
    def test_gradients_can_be_edited_before_they_are_applied(self):
        layer = nn.Linear(1, 1, nn.initializer.Constant(1), False)
        optimizer, loss = paddle.optimizer.SGD(0.5, layer.parameters()), layer(T([3.0]))
        loss.backward()
        optimizer.apply_gradients([(x, -grad) for x, grad in optimizer.backward(loss)])
        self.assertEqual(layer.weight.item(), 2.5)
