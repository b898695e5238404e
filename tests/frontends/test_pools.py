"""The pools of ONNX and PyTorch against PyTorch's own, and as Paddle's files hold them."""

import itertools
import os
from unittest import mock

import numpy as np

from staticflow import static
from tests.frontends.test_onnx import OnnxCase
from tests.support.aten import assert_matches_eager, torch
from tests.support.onnx_models import model_of

F = torch.nn.functional
GEOMETRIES = list(itertools.product([2, 3], [1, 2, 3], [0, 1], [False, True]))
"""The window's size, the stride, the padding and ceil_mode."""


def pool_model(op, attributes, x="float[N, 2, H, W]", has_indices=False):
    ports, names = ("float[] y, int64[] i", "y, i") if has_indices else ("float[] y", "y")
    return model_of(f"net ({x} x) => ({ports}) {{ {names} = {op}<{attributes}>(x) }}", 19)


def spelled(size, stride, padding, rounds_up):
    return (
        f"kernel_shape = {[size] * 2}, strides = {[stride] * 2}, pads = {[padding] * 4}, "
        f"ceil_mode = {int(rounds_up)}"
    )


class PoolTest(OnnxCase):
    def setUp(self):
        super().setUp()
        patch = mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference")
        patch.start()
        self.addCleanup(patch.stop)
        self.x = self.random(2, 2, 5, 6)

    def test_onnx_pools_of_open_sizes(self):
        x, starts = torch.tensor(self.x), 30 * np.arange(4).reshape(2, 2, 1, 1)
        for *window, rounds_up in GEOMETRIES:
            attributes = spelled(*window, rounds_up)
            maxima, mask = F.max_pool2d(x, *window, (1, 2), rounds_up, True)
            dilated = pool_model("MaxPool", f"{attributes}, dilations = [1, 2]", has_indices=True)
            cases = [(dilated, [maxima.numpy(), mask.numpy() + starts])]
            for counts in 0, 1:
                model = pool_model("AveragePool", f"{attributes}, count_include_pad = {counts}")
                cases.append((model, [F.avg_pool2d(x, *window, rounds_up, bool(counts)).numpy()]))
            with self.subTest(attributes):
                for model, wanted in cases:
                    self.check(model, {"x": self.x}, oracle=lambda x, wanted=wanted: wanted)

    def test_same_padding_of_open_sizes(self):
        for mode, widths in ("SAME_UPPER", (0, 1, 0, 1)), ("SAME_LOWER", (1, 0, 1, 0)):
            wanted = F.max_pool2d(F.pad(torch.tensor(self.x), widths, value=-9), (2, 3), 2).numpy()
            attributes = f'kernel_shape = [2, 3], strides = [2, 2], auto_pad = "{mode}"'
            model = pool_model("MaxPool", attributes)
            self.check(model, {"x": self.x}, oracle=lambda x, wanted=wanted: [wanted])

    def test_integers_and_four_axes(self):
        x = self.rng.integers(-128, -1, (1, 1, 3, 2, 3, 2), "int8")
        model = pool_model("MaxPool", "kernel_shape = [2, 2, 2, 2]", f"int8{list(x.shape)}")
        windows = np.lib.stride_tricks.sliding_window_view(x, [2] * 4, (2, 3, 4, 5))
        self.check(model, {"x": x}, oracle=lambda x: [windows.max((6, 7, 8, 9))])

    def test_pytorch_pools_and_their_gradients(self):
        for *window, up in GEOMETRIES:

            def pools(x, window=window, up=up):
                means = [
                    F.avg_pool2d(x, *window, up, *how) for how in [(True,), (False,), (True, 4)]
                ]
                with_mask = F.max_pool2d(x, *window, (2, 1), up, True)
                return *means, *with_mask, F.max_pool2d(x, *window, (1, 2), up)

            with self.subTest(window=window, ceil_mode=up):
                assert_matches_eager(pools, torch.tensor(self.x))

    def check_export(self, model, x):
        program, prefix = self.load(model), str(self.folder / "pool")
        variable = program.global_block().var
        fetches = [variable(port.name) for port in model.graph.output]
        with static.scope_guard(self.scope):
            executor = static.Executor()
            static.save_inference_model(prefix, [variable("x")], fetches, executor, program=program)
            loaded, _, results = static.load_inference_model(prefix, executor)
        wanted = self.run_program(program, {"x": x}, fetches)
        for pair in zip(self.run_program(loaded, {"x": x}, results), wanted, strict=True):
            self.assert_close(*pair)
        return [op.type for op in loaded.global_block().ops]

    def test_paddles_files_hold_them(self):
        window = "kernel_shape = [2, 3], strides = [3, 2]"
        geometries = [
            spelled(3, 2, 1, True),
            spelled(2, 2, 1, True),
            spelled(2, 3, 0, True),
            f"{window}, pads = [0, 1, 1, 0]",
            f"{window}, pads = [1, 0, 0, 2], ceil_mode = 1",
            f"{window}, pads = [1, 1, 0, 2], dilations = [3, 2]",
            f'{window}, auto_pad = "SAME_UPPER"',
            f'{window}, auto_pad = "SAME_LOWER"',
        ]
        kinds = [("MaxPool", "", False), ("MaxPool", "", True), ("LpPool", "", False)]
        kinds += [("AveragePool", f", count_include_pad = {n}", False) for n in (0, 1)]
        types = "float[2, 2, 5, 6]", "float[N, 2, H, W]"
        for geometry, (op, more, has_indices), x in itertools.product(geometries, kinds, types):
            with self.subTest(op + more, geometry=geometry, has_indices=has_indices, x=x):
                self.check_export(pool_model(op, geometry + more, x, has_indices), self.x.round())

    def test_paddles_files_hold_integers_and_four_axes(self):
        x = self.rng.integers(-128, -1, (1, 1, 3, 2, 3, 2), "int8")
        attributes = f"kernel_shape = {[2] * 4}, pads = {[1] * 8}"
        self.check_export(pool_model("MaxPool", attributes, f"int8{list(x.shape)}"), x)

    def test_a_pool_that_paddle_has_stays_one_op(self):
        types = self.check_export(pool_model("MaxPool", spelled(3, 2, 1, True)), self.x)
        self.assertEqual(types.count("pool2d"), 1)
