"""The back end of torch.compile, as a node of autograd's graph."""

import copy
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

from tests.support.compiled import CompiledTestCase, compiled, leaf, torch

nn, F = torch.nn, torch.nn.functional
assert_close = torch.testing.assert_close


def mlp():
    return nn.Sequential(nn.Linear(5, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 3))


def grads(model):
    return [x.grad for x in model.parameters()]


class LoopTest(CompiledTestCase):
    def test_the_entry_point_trains_with_any_optimizer(self):
        def trained(make_optimizer, prepare):
            torch.manual_seed(0)
            model, x, labels = mlp(), torch.randn(6, 5), torch.randint(3, [6])
            run, optimizer = prepare(model), make_optimizer(model.parameters())

            def closure():
                optimizer.zero_grad()
                loss = F.cross_entropy(run(x), labels)
                loss.backward()
                return loss

            return [optimizer.step(closure) for _ in range(3)], model.state_dict()

        for make in torch.optim.Adagrad, lambda x: torch.optim.LBFGS(x, 0.1, max_iter=2):
            with self.falling_back_for():
                actual = trained(make, lambda x: torch.compile(x, backend="staticflow"))
            assert_close(actual, trained(make, lambda x: x), rtol=1e-4, atol=1e-4)

    def test_the_readme_example_learns(self):
        readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
        exec(re.search(r"```python\n(import torch.*?)```", readme, re.DOTALL)[1], names := {})
        self.assertLess(names["loss"].item(), 0.1)

    def test_a_whole_step_may_be_compiled(self):
        def losses(prepare):
            torch.manual_seed(0)
            model, x = mlp(), torch.randn(6, 5)
            optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.5)

            @prepare
            def step():
                optimizer.zero_grad()
                loss = model(x).square().mean()
                loss.backward()
                optimizer.step()
                return loss.detach()

            return [step() for _ in range(3)]

        assert_close(losses(compiled), losses(lambda x: x))

    def test_a_convolution_with_batch_norm_in_both_memory_formats(self):
        for layout in torch.contiguous_format, torch.channels_last:
            model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
            x = torch.randn(2, 3, 6, 5).to(memory_format=layout).requires_grad_()
            self.assert_like_eager(model.to(memory_format=layout), x, tolerance=1e-4)

    def test_recurrent_layers_reach_the_engine_and_no_other_back_end(self):
        model, x = nn.LSTM(3, 4, batch_first=True), leaf(2, 3, 3)
        self.assert_like_eager(model, x, fullgraph=True)
        with self.assertRaisesRegex(Exception, "LSTM"):
            torch.compile(model, backend="eager", fullgraph=True)(x)

    def test_a_recurrent_layer_is_traced_once_for_all_lengths(self):
        model = nn.GRU(3, 4, bidirectional=True)
        run = compiled(model, dynamic=True)
        with torch.no_grad():
            run(torch.randn(5, 2, 3))
            with torch.compiler.set_stance("fail_on_recompile"):
                assert_close(run(x := torch.randn(7, 2, 3)), model(x))

    def test_the_fast_paths_of_transformer_layers(self):
        x, padding = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
        future = torch.ones(3, 3, dtype=torch.bool).triu(1)
        layer = partial(nn.TransformerEncoderLayer, 8, 2, 16, batch_first=True)
        with torch.no_grad():
            self.assert_like_eager(layer().eval(), x, None, padding)
            self.assert_like_eager(layer(activation="gelu", norm_first=True).eval(), x, future)
            self.assert_like_eager(layer().self_attn.eval(), x, x, x, padding, True, future)

    def test_the_reference_backend_runs_the_same_plan(self):
        with mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference"):
            self.assert_like_eager(mlp(), leaf(6, 5))

    def test_threads_share_a_compiled_model(self):
        model, inputs = mlp(), [torch.randn(6, 5) for _ in range(24)]

        def gradients(run, x):
            return torch.autograd.grad(run(x).square().sum(), list(model.parameters()))

        run = compiled(model)
        with ThreadPoolExecutor(3) as pool:
            actual = list(pool.map(lambda x: gradients(run, x), inputs))
        assert_close(actual, [gradients(model, x) for x in inputs], rtol=1e-4, atol=1e-4)


class AutogradTest(CompiledTestCase):
    def setUp(self):
        super().setUp()
        self.model, self.x = mlp(), torch.randn(6, 5)
        self.twin, self.run_model = copy.deepcopy(self.model), compiled(self.model)

    def assert_same_gradients(self, use):
        use(self.run_model)
        use(self.twin)
        assert_close(grads(self.model), grads(self.twin), rtol=1e-4, atol=1e-5)

    def test_two_forward_passes_before_one_backward_pass(self):
        self.assert_same_gradients(lambda run: (run(self.x) * run(self.x * 2)).sum().backward())

    def test_a_retained_graph_gives_its_gradients_again(self):
        x = torch.randn(300, 5)  # Large values are overwritten by their gradients.

        def use(run):
            y = run(x)
            y.square().mean().backward(retain_graph=True)
            y.mean().backward()
            with self.assertRaisesRegex(RuntimeError, "second time"):
                y.mean().backward()

        self.assert_same_gradients(use)

    def test_hooks(self):
        for model in self.model, self.twin:
            model[0].weight.register_hook(lambda grad: grad * 2)
            model[1].register_forward_hook(lambda module, args, y: y + 1)
            model[3].register_full_backward_hook(lambda module, grads, _: (grads[0] * 3,))
        self.assert_same_gradients(lambda run: run(self.x).square().sum().backward())

    def test_hooks_on_saved_tensors(self):
        def use(run):
            with torch.autograd.graph.saved_tensors_hooks(
                lambda x: x.t().contiguous(), lambda x: x.t()
            ):
                y = run(self.x)
            y.square().sum().backward()

        self.assert_same_gradients(use)

    def test_a_result_may_be_changed_in_place(self):
        self.assert_same_gradients(lambda run: run(self.x).mul_(2).square().sum().backward())

    def test_a_weight_that_changed_since_the_forward_pass_is_an_error(self):
        y = self.run_model(self.x)
        with torch.no_grad():
            self.model[3].weight.add_(1)
        with self.assertRaisesRegex(RuntimeError, "modified by an inplace operation"):
            y.sum().backward()

    def test_a_second_derivative_is_refused(self):
        with self.assertRaisesRegex(NotImplementedError, "create_graph"):
            self.run_model(self.x).sum().backward(create_graph=True)

    def test_inference_sees_each_change_of_a_weight(self):
        for mode in torch.no_grad, torch.inference_mode:
            for model in self.model, self.twin:
                model[0].weight.data.mul_(2)
            with mode():
                y = self.run_model(self.x)
                assert_close(y, self.twin(self.x))
                self.assertFalse(y.requires_grad or torch.is_grad_enabled())


class GradientTest(CompiledTestCase):
    def test_an_unused_result_leaves_its_inputs_without_gradients(self):
        x, y = leaf(3), leaf(3)
        compiled(lambda x, y: (x.sin(), x * y))(x, y)[0].sum().backward()
        assert_close(x.grad, x.cos())
        self.assertIsNone(y.grad)

    def test_autograd_takes_a_gradient_without_a_copy_and_its_memory_is_used_again(self):
        weight, seen = leaf(128, 256).detach().t().requires_grad_(), []
        weight.register_hook(lambda grad: seen.append(grad.data_ptr()))
        run = compiled(lambda x, weight: (x @ weight).sum())
        for _ in range(2):
            weight.grad = None
            run(torch.ones(2, 256), weight).backward()
            self.assertEqual(weight.grad.data_ptr(), seen[0])
        held, weight.grad = weight.grad[:1], None
        run(torch.zeros(2, 256), weight).backward()
        assert_close(held, torch.full((1, 128), 2.0))

    def test_grad_modes_inside(self):
        def function(x, y):
            with torch.no_grad():
                scale = y.exp()
                with torch.enable_grad():
                    shift = y.sin()
            return x * scale + shift, scale

        self.assert_like_eager(function, leaf(3), leaf(3))

    def test_a_hook_on_a_value_inside_sees_its_whole_gradient(self):
        def function(x):
            y = x.sin()
            early = y.exp()
            y.register_hook(lambda grad: grad * grad)
            return early * y

        self.assert_like_eager(function, leaf(3))

    def test_complex_numbers_inside_and_as_inputs(self):
        def rotated(x, turns):
            return torch.view_as_real(torch.view_as_complex(x * 2) * turns).flatten(-2)

        self.assert_like_eager(
            rotated, leaf(3, 4, 2), torch.randn(4, dtype=torch.cfloat).requires_grad_()
        )

    def test_a_custom_function_keeps_its_backward(self):
        class Reversed(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return x * 2

            @staticmethod
            def backward(context, grad):
                return -grad * context.saved_tensors[0]

        self.assert_like_eager(lambda x: Reversed.apply(x.sin()).exp(), leaf(4))

    def test_a_branch_on_data(self):
        def function(x):
            return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * x, (x,))

        for sign in 1, -1:
            self.assert_like_eager(function, (torch.rand(3) * sign).requires_grad_())

    def test_checkpoints_keep_less(self):
        def kept_bytes(call):
            def function(x, weight):
                for _ in range(4):
                    x = call(lambda x: (((x @ weight).tanh() @ weight).tanh() @ weight).tanh(), x)
                return x

            args = leaf(512, 16), (torch.randn(16, 16) / 4).requires_grad_()
            self.assert_like_eager(function, *args, tolerance=1e-4)
            return compiled(function)(*args).grad_fn.saved_tensors[0].nbytes

        checkpoint = torch.utils.checkpoint.checkpoint
        saving = kept_bytes(lambda function, x: checkpoint(function, x, use_reentrant=False))
        self.assertLess(saving, 0.8 * kept_bytes(lambda function, x: function(x)))

    def test_dropout_follows_the_seed_and_its_gradient_the_mask(self):
        run, x = compiled(lambda x: F.dropout(x, 0.25)), torch.ones(4000, requires_grad=True)
        torch.manual_seed(3)
        first, second = run(x), run(x)
        torch.manual_seed(3)
        assert_close(run(x), first)
        self.assertFalse(torch.equal(first, second))
        self.assertAlmostEqual((first == 0).float().mean().item(), 0.25, delta=0.03)
        first.sum().backward()
        assert_close(x.grad, first)

    def test_autocast_around_and_inside(self):
        def function(x, weight):
            y = torch.einsum("ij,jk->ik", x, weight)
            with torch.autocast("cpu", enabled=False):
                exact = x @ weight
            return y, exact, F.linear(x, weight).softmax(-1)

        with torch.autocast("cpu"):
            results = self.assert_like_eager(function, leaf(4, 4), leaf(4, 4), tolerance=5e-2)
            self.assertTrue(torch.is_autocast_enabled("cpu"))
        self.assertEqual([x.dtype for x in results[:2]], [torch.bfloat16, torch.float32])
