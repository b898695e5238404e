"""What saves memory does save it, and changes no result. The bytes are those that a run gets."""

import itertools
import unittest

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow._engine.runtime.prediction import predict
from tests.support.models import (
    WIDTH,
    Model,
    assert_close_state,
    environment,
    on,
    samples,
    strategy,
)

ROWS, WIDE = 256, 64
MODES = "input_channels", "reducing_dim", "output_channels"


def deep(mark=lambda x: x, depth=9):
    def model(x, y):
        x = nn.Linear(WIDTH, WIDE)(x)
        for level in range(depth):
            with on(2 * level // depth):
                x = x + nn.Linear(WIDE, WIDE)(F.dropout(F.relu(nn.LayerNorm(WIDE)(x)), 0.1))
                x = nn.Linear(WIDE, WIDE)(F.gelu(nn.LayerNorm(WIDE)(x)))
                x = mark(x) if level % 3 == 2 and level < depth - 1 else x
        return F.cross_entropy(x, y)

    return model


def trained(forward, optimizer=lambda: paddle.optimizer.SGD(0.1), **options):
    model = Model(forward, optimizer).compile(strategy(rows=ROWS, **options))
    losses = model.run(samples(ROWS * options.get("A", 1) * options.get("R", 1)))
    return compilation_of(model.program).executable.runner.routines.ipu_bytes, (
        losses,
        model.state(),
    )


class RecomputationTest(unittest.TestCase):
    def test_each_mode_lowers_the_peak_and_keeps_the_bits(self):
        (usual,), expected = trained(deep())
        for mode, share in [(1, 0.5), (2, 0.85), (4, 0.5)]:
            with self.subTest(mode=mode):
                (peak,), result = trained(deep(), auto_recomputation=mode)
                self.assertLess(peak, share * usual)
                np.testing.assert_equal(result, expected)

    def test_each_mode_works_in_a_pipeline(self):
        pipeline = {"ipus": 2, "pipelined": True, "A": 4}
        usual, expected = trained(deep(), **pipeline)
        for mode, share in [(1, 0.6), (2, 0.85), (4, 0.6)]:
            with self.subTest(mode=mode):
                peaks, result = trained(deep(), auto_recomputation=mode, **pipeline)
                self.assertLess(peaks[0], share * usual[0])
                np.testing.assert_equal(result, expected)

    def test_checkpoints_divide_a_stage(self):
        pipeline = {"ipus": 2, "pipelined": True, "A": 4}
        before, expected = trained(deep(), **pipeline)
        for model in (deep(), deep(static.recomputation_checkpoint)):
            after, result = trained(model, auto_recomputation=3, **pipeline)
            self.assertLess(after[0], 0.8 * before[0])
            np.testing.assert_equal(result, expected)
            before = after

    def test_append_backward_recomputes_between_its_checkpoints(self):
        def run(keeps):
            marked = []

            def with_gradients(x, y):
                loss = deep(lambda x: marked.append(x) or x)(x, y)
                pairs = static.append_backward(loss, checkpoints=marked if keeps else None)
                return pairs[0][1]

            return trained(with_gradients, None)

        (usual,), expected = run(False)
        (peak,), result = run(True)
        self.assertLess(peak, 0.5 * usual)
        np.testing.assert_equal(result, expected)

    def test_python_is_not_called_again(self):
        calls = []

        def model(x, y):
            x = nn.Linear(WIDTH, WIDTH)(x)
            out = x.block.create_var(shape=x.shape, dtype="float32")
            static.py_func(lambda x: calls.append(1) or np.array(x), x.detach(), out)
            return deep(depth=3)(x * out, y)

        trained(model, auto_recomputation=4)
        self.assertEqual(len(calls), 1)


def projection(mode, factor):
    """Has one wide tensor, which the marked product makes or, for "reducing_dim", takes."""

    def model(x, y):
        up, down = nn.Linear(WIDTH, 1024), nn.Linear(1024, WIDTH)
        first, second = ("none", mode) if mode == "reducing_dim" else (mode, "none")
        x = F.gelu(static.serialized_matmul(x, up.weight, first, factor) + up.bias)
        return F.cross_entropy(static.serialized_matmul(x, down.weight, second, factor), y)

    return model


class SerializationTest(unittest.TestCase):
    def test_each_mode_lowers_the_peak(self):
        for training in (False, True):
            (usual,), (losses, state) = trained(projection("none", 0), training=training)
            for mode in MODES:
                with self.subTest(mode, training=training):
                    (peak,), result = trained(projection(mode, 4), training=training)
                    self.assertLess(peak, usual * (1 if training else 0.5))
                    np.testing.assert_allclose(result[0], losses, 1e-6)
                    assert_close_state(result[1], state)

    def test_the_option_leaves_marked_matmuls_whole(self):
        whole = trained(projection("reducing_dim", 4), enable_serialized_matmuls=False)
        np.testing.assert_equal(whole, trained(projection("none", 0)))

    def test_values_and_gradients_of_stacks_and_transposes(self):
        rng = np.random.default_rng(0)
        shapes = [
            ((6, 4), (4, 8)),
            ((3, 6, 4), (4, 8)),
            ((2, 6, 4), (4, 8)),
            ((2, 6, 4), (2, 4, 8)),
        ]
        for mode, (left, right), flips in itertools.product(MODES, shapes, (False, True)):
            a, b = rng.standard_normal(left), rng.standard_normal(right)
            with self.subTest(mode, left=left), static.program_guard(main := static.Program()):
                feed = {"a": a.swapaxes(-1, -2) if flips else a, "b": b}
                x, y = (static.data(name, feed[name].shape, "float64") for name in feed)
                x.stop_gradient = y.stop_gradient = False
                out = paddle.matmul(x, y, transpose_x=flips)
                out.op._set_attr("serialize_factor", 2)
                out.op._set_attr("serialize_mode", mode)
                fetches = [out, static.gradients(out.square().sum() / 2, [y])[0]]
                with environment(BACKEND="reference"):
                    product, gradient = static.Executor().run(main, feed, fetches)
                np.testing.assert_allclose(product, a @ b)
                by_stack = a.swapaxes(-1, -2) @ (a @ b)
                np.testing.assert_allclose(gradient, by_stack.reshape(-1, *right).sum(0))

    def test_mistakes_name_the_line(self):
        def marked(shape, **attrs):
            def model(x, y):
                out = paddle.matmul(x.reshape(shape), paddle.ones([shape[-1], 4]))
                for name, value in attrs.items():
                    out.op._set_attr(f"serialize_{name}", value)
                return out.sum()

            return model

        for model, message in [
            (marked([-1, 12], factor=5), "5 does not divide the output_channels"),
            (marked([-1, 12], factor=0), "at least 1"),
            (marked([-1, 12], factor=2, mode="rows"), "serialize_mode must be one of"),
            (marked([-1, 2, 2, 3], factor=2), "rank above 3"),
        ]:
            with self.assertRaisesRegex(ValueError, f"test_memory.py.*{message}"):
                trained(model, None)

    def test_a_micro_batch_in_slices(self):
        (usual,), (losses, state) = trained(deep())
        (peak,), result = trained(deep(), **{"batch_serialization_settings.factor": 4})
        self.assertLess(peak, 0.5 * usual)
        np.testing.assert_allclose(result[0], losses, 1e-6)
        assert_close_state(result[1], state)
        with self.assertRaisesRegex(ValueError, "divides the rows of no input: 'x' has 256"):
            trained(deep(), **{"batch_serialization_settings.factor": 3})


def planned(forward=None, **options):
    with environment(BACKEND="reference"):
        model = Model(forward or deep(), paddle.optimizer.Adam)
        options = {"ipus": 2, "pipelined": True, "A": 8, "rows": ROWS} | options
        return model.compile(strategy(**options)).program


def held(program):
    return predict(
        compilation_of(program).executable.plan, 1, compilation_of(program).settings
    ).ipu_bytes


class LimitTest(unittest.TestCase):
    def test_the_error_names_the_stage_the_tensors_and_a_remedy_that_works(self):
        needed = max(held(planned()))
        planned(device_memory_limit=needed)
        with self.assertRaises(MemoryError) as caught:
            planned(device_memory_limit=needed - 1)
        self.assertRegex(
            str(caught.exception),
            rf"(?s)IPU 0 \(stage 0\) needs {needed:,} bytes.*float32\[256, 64\] of \w+ "
            r"\(.*test_memory.py:\d+\), for 2 micro-batches.*set auto_recomputation to 3",
        )
        planned(device_memory_limit=needed - 1, auto_recomputation=3)

    def test_an_ipu_holds_its_share_of_sharded_state(self):
        def state(**location):
            location["min_elements_for_replicated_tensor_sharding"] = WIDE * WIDE
            return sum(held(planned(R=4, location_optimizer=location)))

        whole, moments = state(use_replicated_tensor_sharding=0), 2 * 18 * WIDE * WIDE * 4
        self.assertEqual(whole - state(), moments * 3 / 4)
        self.assertEqual(whole - state(sharding_domain_with_consecutive=2), moments / 2)


def uneven(cut=None):
    """Has layers of very different widths, placed by hand at `cut` or not at all."""

    def model(x, y):
        widths = [WIDTH, 512, 512, 64, 64, 256, 256, 512, 64, WIDTH]
        for level, sizes in enumerate(itertools.pairwise(widths)):
            with on(-1 if cut is None else int(level >= cut)):
                x = paddle.tanh(nn.Linear(*sizes)(x))
        return F.cross_entropy(x, y)

    return model


def weights_by_stage(program):
    tasks = [
        task
        for task in compilation_of(program).executable.plan.tasks
        if not task.work.is_per_update
    ]
    names = {x.name for x in program.all_parameters()}
    slots = {(t.stage, x) for t in tasks for x in t.sources if getattr(x, "name", 0) in names}
    return np.bincount([stage for stage, _ in slots], [x.type.size for _, x in slots])


class AutomaticPlacementTest(unittest.TestCase):
    def test_no_cut_by_hand_shares_the_arithmetic_better(self):
        best = min(weights_by_stage(planned(uneven(cut))).max() for cut in range(1, 9))
        found = weights_by_stage(planned(uneven(), virtual_graph_mode=2))
        self.assertEqual(len(found), 2)
        self.assertLessEqual(found.max(), 1.1 * best)

    def test_interleaving_gives_each_ipu_two_stages(self):
        program = planned(virtual_graph_mode=2, pipeline_schedule="interleaved")
        passes = [
            x for x in compilation_of(program).executable.plan.tasks if not x.work.is_per_update
        ]
        self.assertEqual({(x.stage, x.ipu) for x in passes}, {(0, 0), (1, 1), (2, 0), (3, 1)})

    def test_the_cut_moves_to_meet_a_limit(self):
        fastest = held(planned(virtual_graph_mode=2))
        limit = int(0.9 * max(fastest))
        self.assertLessEqual(
            max(held(planned(virtual_graph_mode=2, device_memory_limit=limit))), limit
        )
        with self.assertRaisesRegex(MemoryError, "more IPUs"):
            planned(virtual_graph_mode=2, device_memory_limit=sum(fastest) // 4)

    def test_too_few_ops(self):
        with self.assertRaisesRegex(static.PlacementError, r"1 op\(s\) into 2 stages"):
            Model(lambda x, y: x.sum(), None).compile(strategy(2, virtual_graph_mode=2))
