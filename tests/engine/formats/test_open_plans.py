"""Compiled programs and plan files whose sizes each feed, or its data, decides."""

import random
import struct
import warnings

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow._engine.formats.plans import container
from tests.engine.formats.test_plans import GOLDEN, PlanTestCase, run, with_control_flow
from tests.support.building import ProgramTestCase
from tests.support.models import ROWS, WIDTH, Model, environment, noisy, samples, strategy
from tests.support.mutation import fields_of, mutate_field


class Cell(nn.RNNCellBase):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, state):
        state = paddle.tanh(self.linear(x) + state)
        return state, state


def with_every_structure(x, y):
    clipped = static.custom_op(lambda x: x * 2, lambda grad, out, x: grad.clip(-0.01, 0.01))
    steps = clipped(nn.Linear(WIDTH, WIDTH)(x)).reshape([-1, 3, 4])
    states, _ = nn.RNN(Cell())(steps, steps[:, 0])
    scale = paddle.assign(np.linspace(1, 2, WIDTH, dtype="float32"))
    items = paddle.tensor.array_write(states.flatten(1) * scale, paddle.zeros([1], "int64"))
    x = F.dropout(paddle.tensor.array_read(items, paddle.zeros([1], "int64")), 0.2)
    return with_control_flow(x, y) + x[y > 1].sum() / 100


def sentences(rows, length, seed=0):
    return {"words": np.random.default_rng(seed).integers(9, size=(rows, length))}


class OpenTestCase(PlanTestCase, ProgramTestCase):
    def setUp(self):
        PlanTestCase.setUp(self)
        ProgramTestCase.setUp(self)

    def version(self):
        return struct.unpack_from("<I", self.path.read_bytes(), 8)[0]


class OpenInputTest(OpenTestCase):
    def compiled(self, **options):
        words = static.data("words", [-1, -1], "int64")
        self.table = np.arange(18, dtype="float32").reshape(9, 2)
        start = paddle.ParamAttr(initializer=nn.initializer.Assign(self.table))
        sums = nn.Embedding(9, 2, weight_attr=start)(words).sum(1)
        static.Executor().run(static.default_startup_program())
        chosen = strategy(training=False, rows=2, **options)
        return static.IpuCompiledProgram(ipu_strategy=chosen).compile(["words"], [sums])

    def test_each_feed_gives_the_inner_sizes(self):
        compiled = self.compiled(B=2, R=2)
        self.saved(compiled)
        for program in (compiled, paddle.load_plan(self.path)):
            for length in (3, 1, 3):
                words = sentences(8, length)["words"]
                for shape in [(8, length), (2, 2, 2, length)]:
                    (sums,) = run(program, {"words": words.reshape(shape)})
                    np.testing.assert_array_equal(sums.reshape(8, 2), self.table[words].sum(1))

    def test_a_feed_that_does_not_say_them_is_refused(self):
        compiled = self.compiled(B=2)
        with self.assertRaisesRegex(RuntimeError, "no plan before its first run"):
            compiled.describe_schedule()
        with self.assertRaisesRegex(ValueError, r"'words' needs 4 rows of shape \[6\]"):
            run(compiled, sentences(2, 6))
        paddle.save_plan(compiled, self.path, open_batch=True)
        with self.assertRaisesRegex(ValueError, "'words' needs a multiple of 2 rows"):
            run(paddle.load_plan(self.path), sentences(3, 6))

    def test_what_needs_fixed_sizes_says_so(self):
        with self.assertRaisesRegex(ValueError, "'words'.*synthetic_data_mode needs fixed sizes"):
            self.compiled(synthetic_data_mode=1)


class RoundTripTest(OpenTestCase):
    def test_only_open_sizes_need_the_newer_format(self):
        compiled = Model().compile(strategy()).program
        self.saved(compiled)
        self.assertEqual(self.version(), 1)
        with self.assertRaisesRegex(ValueError, "saved with fixed sizes"):
            paddle.save_plan(paddle.load_plan(self.path), self.path, open_batch=True)
        paddle.save_plan(compiled, self.path, open_batch=True)
        self.assertEqual(self.version(), 2)

    def test_training_goes_on_bit_for_bit_at_any_batch_size(self):
        options = {"accl1_type": "FLOAT16", "random_seed": 3}
        for rows in (ROWS, 5):
            saved, twin = (
                Model(noisy, lambda: paddle.optimizer.Adam(0.01)).compile(
                    strategy(ipus=2, pipelined=True, A=3, rows=size, **options)
                )
                for size in (ROWS, rows)
            )
            paddle.save_plan(saved.program, self.path, open_batch=True)
            with environment(BACKEND="reference"):
                twin.compile(strategy(ipus=2, pipelined=True, A=3, rows=rows, **options))
                for step in range(3):
                    loaded, feed = paddle.load_plan(self.path), samples(3 * rows, step)
                    np.testing.assert_equal(run(loaded, feed), run(twin.program, feed))
                    paddle.save_plan(loaded, self.path)
            state = {name: np.array(x) for name, x in loaded.state_dict().items()}
            np.testing.assert_equal(state, twin.state())
            with self.assertRaisesRegex(ValueError, "no training on an empty batch"):
                run(loaded, samples(0))

    def test_sizes_that_depend_on_data_among_loops_arrays_and_custom_ops(self):
        with environment(BACKEND="reference"):
            model = Model(with_every_structure).compile(strategy(random_seed=1))
            first = self.saved(model.program)
            loaded = paddle.load_plan(self.path)
            self.assertEqual(self.saved(loaded), first)
            for step in range(3):
                feed = samples(ROWS, step)
                np.testing.assert_equal(run(loaded, feed), run(model.program, feed))

    def test_inference_keeps_no_optimizer_state_and_needs_its_weights(self):
        model = Model(optimizer=paddle.optimizer.Adam).compile(strategy(training=False))
        with self.assertRaisesRegex(RuntimeError, "run the startup program"):
            paddle.save_plan(model.program, self.path, static.Scope(), open_batch=True)
        paddle.save_plan(model.program, self.path, open_batch=True)
        names = {x.name for x in model.main.all_parameters()}
        self.assertEqual(set(paddle.load_plan(self.path).state_dict()), names)

    def test_a_file_of_format_2_goes_on_training_as_its_program_did_on_the_oracle(self):
        """Never write these files again: they stand for the ones that users have."""
        program, stored = (
            paddle.load_plan(GOLDEN / "format_2.sfplan"),
            np.load(GOLDEN / "format_2.npz"),
        )
        for rows, expected in zip(stored["rows"], stored["losses"], strict=True):
            (loss,) = run(program, {name: stored[name][:rows] for name in ("x", "y")})
            np.testing.assert_allclose(loss, expected, 1e-5, 1e-6)


class DamageTest(OpenTestCase):
    def setUp(self):
        super().setUp()
        with open(GOLDEN / "format_2.sfplan", "rb") as stream:
            self.manifest, self.tensors = container.read(stream)
        del self.manifest.tensors[:]
        self.path.parent.mkdir()

    def load(self, change):
        manifest = type(self.manifest).FromString(self.manifest.SerializeToString())
        change(manifest)
        with open(self.path, "wb") as stream:
            container.write(stream, manifest, self.tensors)
        with environment(BACKEND="reference"):
            return paddle.load_plan(self.path)

    def test_each_defect_is_named(self):
        def outer(manifest):
            return manifest.program.blocks[0]

        def weights(manifest):
            return [x for x in outer(manifest).variables if x.is_parameter]

        for change, message in [
            (lambda x: weights(x)[0].ClearField("tensor"), "no value for"),
            (lambda x: setattr(weights(x)[3], "tensor", weights(x)[1].tensor), "referred to twice"),
            (lambda x: weights(x)[0].shape.append(2), "does not fit"),
            (lambda x: setattr(outer(x).ops[0], "type", "eval"), "does not have these ops: eval"),
            (lambda x: outer(x).ops.pop(0), "which nothing has written"),
            (lambda x: setattr(x.program.blocks[1], "parent", 1), "block 1 is referred to"),
            (lambda x: x.program.inputs[0].shape.append(1), "cannot be"),
            (lambda x: x.program.fetches.append("absent"), "no variable 'absent'"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(ValueError, f"sfplan: .*{message}"):
                self.load(change)

    def test_mutants_are_refused_or_load(self):
        rng, refused = random.Random(0), 0

        def mutate(manifest):
            places = fields_of(manifest.program)
            field = rng.choice(list(places))
            mutate_field(rng.choice(places[field]), field, ["", "x", "X", "while", "int64"], rng)

        for _ in range(30):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    self.load(mutate)
            except ValueError:
                refused += 1
        self.assertIn(refused, range(5, 28))
