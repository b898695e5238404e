"""Capture: arguments, state, writes in place, marks, and what it refuses."""

import copy
import inspect
import os
import unittest
from unittest import mock

import numpy as np

from staticflow._engine.program.operator import desc_of
from tests.support.aten import Captured, assert_matches_eager, marks, torch

nn, F = torch.nn, torch.nn.functional


def here(offset=0):
    return f"{os.path.basename(__file__)}:{inspect.currentframe().f_back.f_lineno + offset}"


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


class Stateful(nn.Module):
    """A linear layer, a buffer and a plain tensor, used as `step` says."""

    def __init__(self, step):
        super().__init__()
        self.step, self.linear, self.plain = step, nn.Linear(3, 3), torch.ones(3)
        self.register_buffer("total", torch.rand(3))

    def forward(self, x):
        return self.step(self, x)


class CaptureTest(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        patch = mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference")
        patch.start()
        self.addCleanup(patch.stop)


class ArgumentTest(CaptureTest):
    def test_arguments_and_results_may_be_nested(self):
        def forward(pair, nothing, *, options):
            return {"sum": pair[0] + pair[1][0] * options["scale"], "rest": (nothing, options["n"])}

        x, y = torch.randn(2, 3), torch.randn(3, 2).T
        captured = Captured(forward, (x, [y]), None, options={"scale": x, "n": 4})
        outputs = captured.capture.outputs
        self.assertEqual((len(captured.capture.inputs), outputs["rest"]), (3, (None, 4)))
        np.testing.assert_allclose(captured.run([outputs["sum"]])[0], x + y * x, 1e-6)

    def test_changed_inputs_are_reported_and_the_examples_stay(self):
        def forward(x, y, out):
            y[0].add_(x[0])
            return torch.mv(y, x[1], out=out)

        given = [torch.randn(2, 3), torch.randn(4, 3), torch.zeros(1, 4)]
        expected = copy.deepcopy(given)
        captured = Captured(forward, *given)
        torch.testing.assert_close(given, expected, rtol=0, atol=0)
        forward(*expected[:2], expected[2].resize_(0))
        self.assertEqual(list(captured.capture.changes.values), [1, 2])
        for ours, theirs in zip(
            captured.run(captured.capture.changes.values.values()), expected[1:], strict=True
        ):
            np.testing.assert_allclose(ours, theirs.numpy(), 1e-5, strict=True)

    def test_the_callers_grad_mode_does_not_matter(self):
        for mode in torch.no_grad, torch.inference_mode:
            model = nn.Linear(2, 2)
            with self.subTest(mode.__name__), mode():
                self.assertFalse(Captured(model, torch.ones(2)).capture.outputs.stop_gradient)


class InPlaceTest(CaptureTest):
    def test_a_write_shows_in_every_view(self):
        def forward(x, y):
            row, flat, copied = x[1], x.view(-1), x.T.reshape(-1)
            x.T[::2].mul_(y.sum())
            x.diagonal().add_(y)
            x.narrow(1, 2, 2).neg_()
            x.unsqueeze_(0)[0, -1, 1:] = y
            return x, row * 1, flat * 1, copied

        assert_matches_eager(forward, leaf(3, 4), leaf(3))

    def test_a_constant_takes_values_from_the_device(self):
        def forward(x):
            grid, total = torch.zeros(3, 2), torch.tensor(1.0)
            column = grid[:, 1]
            grid[0] = 5
            before = x[0] + grid
            for i in 1, 2:
                grid[i] = x[i] * total.clone()
                total += x[i].sum()
            return before, column, total

        assert_matches_eager(forward, leaf(3, 2))

    def test_assignment_by_masks_and_positions(self):
        def forward(x, y, rows):
            x[x > 1] = 0.5
            x[x[:, 0] < 0] = y
            x[rows, 1:] += y[:2]
            x[:, [2, 0]] *= 2
            return x

        assert_matches_eager(forward, leaf(6, 3), leaf(3), torch.tensor([4, -1]))

    def test_what_autograd_does_not_see_passes_gradients_as_in_torch(self):
        def forward(x):
            signs, clipped, cut = x * 2, x * 3, (x * 4).detach()
            signs.data.sign_()
            with torch.no_grad():
                clipped.clamp_(-1, 1)
                frozen = x.exp()
            cut += x
            return signs, clipped, frozen * x, cut

        assert_matches_eager(forward, leaf(5))

    def test_a_result_must_fit_its_target(self):
        with self.assertRaisesRegex(ValueError, rf"{here(1)}\) cannot store torch.float32"):
            Captured(lambda x: x.mul_(0.5), torch.arange(3))
        with self.assertRaisesRegex(ValueError, r"cannot hold a result of shape \[2, 3\]"):
            Captured(lambda x, y: x.add_(y), torch.ones(3), torch.ones(2, 3))


class StateTest(CaptureTest):
    def test_buffers_last_from_step_to_step(self):
        def in_place(self, x):
            before = self.total.clone()
            self.total[1:] += x[1:]
            return before

        def assigned(self, x):
            before, self.total = self.total, self.total * 0.5 + x
            return before

        def through_data(self, x):
            self.total.data = self.total + x
            return self.total * 2

        for step in in_place, assigned, through_data:
            with self.subTest(step.__name__):
                model, x = Stateful(step), torch.randn(3)
                captured = Captured(model, x)
                for _ in range(3):
                    (result,) = captured.run([captured.capture.outputs])
                    np.testing.assert_allclose(result, model(x), 1e-6)
                np.testing.assert_allclose(captured.state("total"), model.total, 1e-6)

    def test_tied_weights_share_a_variable_and_frozen_ones_get_no_gradient(self):
        model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 3), nn.Linear(3, 5))
        model[2].weight = model[0].weight
        model[1].weight.requires_grad_(False)
        state = Captured(model, torch.tensor([1, 4])).capture.state
        self.assertIs(state["2.weight"], state["0.weight"])
        self.assertEqual([name for name, x in state.items() if not x.trainable], ["1.weight"])
        assert_matches_eager(model, torch.tensor([1, 4]))

    def test_the_model_keeps_no_traced_tensor(self):
        def step(self, x):
            self.latest = self.linear(x)
            kept.append(self.latest)
            return self.latest

        model, kept = Stateful(step), []
        Captured(model, torch.ones(3))
        self.assertIsNone(model.latest)
        with self.assertRaisesRegex(RuntimeError, "kept from the capture"):
            kept[0] + 1

    def test_state_that_would_not_last_is_refused(self):
        steps = {
            "no input or registered buffer": lambda self, x: self.plain.add_(x),
            "replaces the tensor 'plain'": lambda self, x: setattr(self, "plain", self.plain + x),
            "replaces the tensor 'total'": lambda self, x: setattr(self, "total", x[:2]),
            "trainable parameter 'linear.bias'": lambda self, x: self.linear.bias.data.zero_(),
        }
        for message, step in steps.items():
            model = Stateful(lambda self, x, step=step: (step(self, x), F.mse_loss(x, x)))
            before = copy.deepcopy((model.state_dict(), model.plain))
            with self.subTest(message), self.assertRaisesRegex(NotImplementedError, message):
                Captured(model, torch.ones(3), wants_loss=True)
            torch.testing.assert_close((model.state_dict(), model.plain), before, rtol=0, atol=0)


class MarkTest(CaptureTest):
    def loss_of(self, forward):
        x = torch.randn(4)
        captured = Captured(forward, x, wants_loss=True)
        return x, captured.run([captured.capture.loss])[0]

    def test_the_loss_need_not_be_returned(self):
        x, loss = self.loss_of(lambda x: (nn.L1Loss(reduction="none")(x, x * 3), x)[1])
        np.testing.assert_allclose(loss, 2 * x.abs().sum(), 1e-6)

    def test_a_loss_that_feeds_another_is_dropped(self):
        def forward(x):
            inner = marks.identity_loss(F.mse_loss(x, -x), "none")
            return marks.identity_loss(inner + F.l1_loss(x, -x) * x, "mean")

        x, loss = self.loss_of(forward)
        np.testing.assert_allclose(loss, forward(x), 1e-6)

    def test_exactly_one_loss_must_remain(self):
        with self.assertRaisesRegex(ValueError, "no loss"):
            self.loss_of(torch.sum)
        with self.assertRaisesRegex(ValueError, f"2 losses, at {here(1)}, {here(1)}"):
            self.loss_of(lambda x: F.mse_loss(x, -x) + F.l1_loss(x, -x))

    def test_ops_have_their_block_and_the_users_line(self):
        def step(self, x):
            marks.enter_block(0)
            x = self.linear(x)
            marks.enter_block(1)
            self.total += x.tanh()
            marks.enter_block(2)
            return x.exp()

        captured = Captured(Stateful(step), torch.ones(3))
        ops = {op.type: op for op in captured.program.global_block().ops}
        self.assertEqual(captured.capture.blocks, [0, 1, 2])
        stages = [ops[name].attr("ipu_stage") for name in ("matmul_v2", "tanh", "assign", "exp")]
        self.assertEqual(stages, [0, 1, 1, 2])
        self.assertEqual(desc_of(ops["matmul_v2"]).source, here(-11))
        self.assertIsNone(marks.current_block())

    def test_checkpoints_and_serialized_products_reach_the_program(self):
        def forward(x, y):
            x, (y,) = marks.recomputation_checkpoint(x.exp(), [y])
            return marks.serialized_matmul(x, y, "reducing_dim", 2)

        x, y = leaf(3, 4), leaf(4, 2)
        assert_matches_eager(forward, x, y)
        *_, kept, product = Captured(forward, x, y).program.global_block().ops
        self.assertEqual((kept.type, product.attr("serialize_factor")), ("checkpointoutput", 2))


class Rounded(torch.autograd.Function):
    """Its backward is not its derivative, so only running it gives PyTorch's gradients."""

    @staticmethod
    def forward(ctx, x, gain, scale):
        y = (x * scale).round()
        ctx.save_for_backward(x, y)
        ctx.gain = gain
        return y, y.long()

    @staticmethod
    def backward(ctx, grad, _):
        x, y = ctx.saved_tensors
        passed = grad.clone()
        passed[x.abs() > 1] = 0
        return passed * ctx.gain, None, grad * y


class AutogradTest(CaptureTest):
    def test_a_function_brings_its_own_backward(self):
        assert_matches_eager(lambda x, s: Rounded.apply(x * 2, -3.0, s), leaf(4, 3), leaf(3))

    def test_so_does_one_whose_apply_was_bound_before(self):
        rounded = Rounded.apply
        assert_matches_eager(lambda x, s: rounded(x * 2, -3.0, s), leaf(4, 3), leaf(3))

    def test_a_branch_is_taken_on_the_device(self):
        def forward(x):
            branches = lambda x: (x.sin(), x * 2), lambda x: (x.exp(), torch.ones(3))
            if marks.is_capturing():
                return torch.cond(x.sum() > 0, *branches, [x])
            return branches[int(x.sum() <= 0)](x)

        for sign in 1, -1:
            assert_matches_eager(forward, (torch.rand(3) * sign).requires_grad_())

    def test_torchs_checkpoints_only_run_their_function(self):
        from torch.utils.checkpoint import checkpoint

        x = torch.randn(3)
        for is_reentrant in False, True:
            model = Stateful(
                lambda self, x, r=is_reentrant: checkpoint(self.linear, x, use_reentrant=r)
            )
            captured = Captured(model, x)
            self.assertFalse(captured.capture.outputs.stop_gradient)
            (result,) = captured.run([captured.capture.outputs])
            np.testing.assert_allclose(result, model.linear(x).detach(), 1e-5)


class RefusalTest(CaptureTest):
    def test_unsupported_ops_are_listed_together_with_their_lines(self):
        def forward(x):
            x = torch.special.bessel_j0(x)
            x = torch.linalg.matrix_exp(x) + torch.special.bessel_j0(x)
            return x.unique()

        with self.assertRaises(NotImplementedError) as caught:
            Captured(forward, torch.ones(2, 2))
        self.assertEqual(
            str(caught.exception).splitlines()[1:],
            [
                f"  aten.special_bessel_j0.default at {here(-9)}, {here(-8)}",
                f"  aten.linalg_matrix_exp.default at {here(-9)}",
                f"  aten._unique2.default (Python or a shape would depend on data) at {here(-9)}",
            ],
        )

    def test_python_sees_the_values_of_constants_only(self):
        assert_matches_eager(
            lambda x: x[: int(torch.arange(3).sum())] * torch.ones(2).tolist()[0], leaf(5)
        )
        steps = [
            lambda self, x: x if x.sum() > 0 else -x,
            lambda self, x: x * self.total[0].item(),
            lambda self, x: x * self.total.tolist()[0],
            lambda self, x: torch.zeros(3).add_(x).numpy(),
        ]
        for i, step in enumerate(steps):
            with self.subTest(i), self.assertRaisesRegex(NotImplementedError, here(i - 6)):
                Captured(Stateful(step), torch.ones(3))

    def test_torch_is_left_as_it_was_after_a_failure(self):
        with self.assertRaisesRegex(RuntimeError, "same reduction dim"):
            Captured(nn.Linear(3, 2), torch.ones(2, 4))
        self.assertFalse(torch.compiler.is_compiling())
        self.assertIsNotNone(Rounded.apply(leaf(2), 1.0, leaf(2))[0].grad_fn)
