"""Backward passes in dynamic mode, against derivatives that are worked out by hand."""

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from staticflow._engine.backends.cpu.backend import OBSERVERS
from staticflow.nn import functional as F
from tests.support.dynamic import DynamicTestCase


class Doubled(paddle.autograd.PyLayer):
    """Returns x * y and x, and doubles the true gradients."""

    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x * y, x + 0

    @staticmethod
    def backward(ctx, of_product, of_x):
        x, y = ctx.saved_tensor()
        return 2 * (of_product * y + of_x), 2 * of_product * x


class GradientsTest(DynamicTestCase):
    def test_they_add_up_until_cleared(self):
        x = self.leaf(3)
        loss = (x * x).sum()
        loss.backward(retain_graph=True)
        loss.backward(paddle.full([], 2.0))
        self.assert_close(x.grad, 6 * x.numpy())
        self.assertRaisesRegex(RuntimeError, "retain_graph", loss.backward)
        x.clear_grad()
        self.assert_close(x.grad, np.zeros(3))
        x.clear_grad(set_to_zero=False)
        self.assertIsNone(x.grad)

    def test_none_passes_where_it_was_stopped_when_the_op_was_recorded(self):
        x = self.leaf(3)
        with paddle.no_grad():
            fresh = x * 5
        fresh.stop_gradient = False
        stopped = x * 7
        stopped.stop_gradient = True
        (slope,) = paddle.grad((x * x).sum(), x)
        (x * (fresh + stopped + x.detach() + slope)).sum().backward()
        self.assert_close(x.grad, 15 * x.numpy())
        self.assert_close(fresh.grad, x)

    def test_to_any_order(self):
        x = self.leaf(4, dtype="float64")
        y = paddle.sin(2 * x)
        for order in range(1, 5):
            (y,) = paddle.grad(y, x, create_graph=True)
            self.assert_close(y, 2**order * np.sin(2 * x.numpy() + order * np.pi / 2), 1e-12)
        self.assertIsNone(x.grad)

    def test_for_inputs_that_follow_from_each_other(self):
        x, unused = self.leaf(3), self.leaf(3)
        h = x * 3
        out = (h * x).sum()
        of_x, of_h, none = paddle.grad(out, [x, h, unused], retain_graph=True, allow_unused=True)
        self.assert_close(paddle.stack([of_x, of_h]), [6 * x.numpy(), x.numpy()])
        self.assertIsNone(none)
        self.assert_close(paddle.grad(out, x, retain_graph=True, no_grad_vars=h)[0], h)
        self.assertRaisesRegex(ValueError, "allow_unused", paddle.grad, out, unused)

    def test_a_hook_sees_the_whole_gradient_once_and_may_replace_it(self):
        x, seen = self.leaf(3), []
        h = x * 2
        h.retain_grads()
        h.register_hook(lambda grad: seen.append(grad.tolist()))
        h.register_hook(lambda grad: grad * 10)
        x.register_hook(lambda grad: grad + 1)
        x.register_hook(lambda grad: grad * 0).remove()
        (h + h * 3 + x).sum().backward()
        self.assertEqual((seen, h.grad.tolist(), x.grad.tolist()), ([[4] * 3], [40] * 3, [82] * 3))

    def test_a_py_layer_gives_its_own_in_both_modes(self):
        x, y = self.leaf(3), self.leaf(3)
        Doubled.apply(x * 3, y)[0].sum().backward()
        self.assert_close(paddle.stack([x.grad, y.grad]), [6 * y.numpy(), 6 * x.numpy()])
        with static.program_guard(static.Program(), static.Program()):
            fed = static.data("x", [3])
            fed.stop_gradient = False
            grad = static.gradients(Doubled.apply(fed * 3, y.detach())[0].sum(), fed)
            self.assert_close(static.Executor().run(feed={"x": x}, fetch_list=grad)[0], x.grad)

    def test_dropout_drops_the_same_elements_after_a_read(self):
        x = self.leaf(300, 300)
        y = F.dropout(x * 1, 0.5)
        kept = y.numpy() != 0
        y.sum().backward()
        self.assert_close(x.grad, 2.0 * kept)

    def test_a_read_before_backward_does_not_repeat_the_products(self):
        def products(look):
            plans = []
            OBSERVERS.append(lambda runner: plans.append(runner.plan))
            self.addCleanup(OBSERVERS.clear)
            scores = model(x)
            look(scores)
            scores.square().mean().backward()
            grad = model[0].weight.grad.numpy()
            model.clear_gradients()
            OBSERVERS.clear()
            nodes = [x for plan in plans for task in plan.tasks for x in task.graph.nodes]
            return sum(type(x.primitive).__name__ == "Contract" for x in nodes), grad

        model = nn.Sequential(nn.Linear(200, 200), nn.Tanh(), nn.Linear(200, 200))
        x = paddle.to_tensor(self.normal(100, 200))
        (count, grad), (count_after_read, grad_after_read) = products(id), products(np.array)
        self.assertEqual((count, count_after_read), (5, 5))
        self.assert_close(grad_after_read, grad)
