"""examples/mini_dalle.py against its definition, and against the losses that PyTorch gave."""

import dataclasses
import itertools
import json
import warnings

import numpy as np

import staticflow as paddle
from examples import mini_dalle, train_mini_dalle
from staticflow import static
from staticflow._engine.plan.plan import Work
from staticflow._engine.runtime.ipu_program import compilation_of
from tests.support import dalle_cases
from tests.support.building import ProgramTestCase
from tests.support.models import environment

SMALL = dataclasses.replace(
    mini_dalle.UNIT_TEST, hidden_size=8, head_size=4, heads=2, words=9, text_length=4
)


def sees(kind, prompt, query, key):
    if key > query or key < prompt:
        return key <= query
    (y, x), (key_y, key_x) = divmod(query - prompt, 16), divmod(key - prompt, 16)
    window = key_y in range(y - 2, y + 3) and key_x in range(x - 2, x + 3)
    return {"full": True, "axial_row": key_y == y, "axial_col": key_x == x}.get(kind, window)


class DefinitionTest(ProgramTestCase):
    def logits(self, config, text, image):
        with self.fresh():
            model = mini_dalle.MiniDalle(config)
            model.eval()
            inputs = static.data("t", text.shape, "int64"), static.data("i", image.shape, "int64")
            logits = model(*inputs)
            self.initialise()
            return self.fetch(logits, t=text, i=image)[0]

    def test_the_masks(self):
        for kind in mini_dalle.ATTENTION_TYPES:
            expected = [[sees(kind, 81, query, key) for key in range(336)] for query in range(336)]
            np.testing.assert_array_equal(mini_dalle.attention_mask(kind, 81, 336), expected, kind)
        with self.assertRaisesRegex(ValueError, "axial_row.*not 'axial'"):
            mini_dalle.attention_mask("axial", 81, 336)

    def test_a_token_moves_exactly_the_logits_that_may_see_it(self):
        changed = [2, 4, 4 + 37, 4 + 254, 4 + 255]
        tokens = np.ones((1 + len(changed), 4 + 256), "int64")
        tokens[np.arange(1, len(tokens)), changed] = 2
        for kind in mini_dalle.ATTENTION_TYPES:
            config = dataclasses.replace(SMALL, attention_types=(kind,))
            before, *after = self.logits(config, tokens[:, :4], tokens[:, 4:])
            for token, logits in zip(changed, after, strict=True):
                expected = [sees(kind, 5, query, token + 1) for query in range(260)]
                self.assertEqual((logits != before).any(1).tolist(), expected, (kind, token))

    def test_a_position_predicts_only_its_own_kind_of_token_from_any_prefix(self):
        text, image = np.array([[3, 1, 0, 0]]), np.arange(256)[None]
        (whole,) = self.logits(SMALL, text, image)
        is_allowed = whole > np.finfo("float32").min
        self.assertTrue(is_allowed[:4, :13].all() and is_allowed[4:, 13:].all())
        self.assertEqual(is_allowed.sum(), 4 * 13 + 256 * 1024)
        (start,) = self.logits(SMALL, text, image[:, :20])
        np.testing.assert_allclose(start, whole[:25], atol=1e-4)

    def test_the_small_size(self):
        mini_dalle.unit_test()
        self.assertEqual(sum(np.prod(x.shape) for x in self.main.all_parameters()), 1_273_104)

    def test_the_large_size(self):
        model, _ = mini_dalle.build(mini_dalle.L16)
        letters = {"axial_row": "r", "axial_col": "c", "full": "f"}
        kinds = "".join(letters[layer.attention.branch.kind] for layer in model.layers)
        self.assertEqual(kinds, "rrcrrrcrrrcfrrcf")
        ipus = [op.attr("ipu_index") for op in self.main.global_block().ops if op.type == "gelu"]
        self.assertEqual(ipus, [1] * 6 + [2] * 6 + [3] * 4)

    def test_the_large_size_compiles_in_float16_and_keeps_only_its_checkpoints(self):
        loss = mini_dalle.l16()
        self.assertEqual({x.dtype for x in self.main.all_parameters()}, {paddle.float16})
        strategy = train_mini_dalle.pipeline(mini_dalle.L16, accumulation=8)
        with environment(BACKEND="reference"):
            compiler = static.IpuCompiledProgram(self.main, ipu_strategy=strategy)
            plan = compilation_of(compiler.compile(["text", "image"], [loss])).executable.plan
        kept = {
            task.stage: [str(x.type) for x in task.kept if x.type.size > 2 * 336]
            for task in plan.tasks
            if task.work is Work.FORWARD
        }
        activation = "float16[2, 336, 512]"
        self.assertEqual(kept, {0: [activation], 1: [activation] * 6, 2: [activation] * 6})


class TrainingTest(ProgramTestCase):
    backend = "native"
    curves = json.loads(dalle_cases.TORCH_LOSSES.read_text())

    def test_the_recorded_curves_tell_the_cases_apart(self):
        for a, b in itertools.combinations(self.curves.values(), 2):
            self.assertGreater(np.abs(np.subtract(a, b)).max(), 1e-2)

    def test_ten_updates_follow_pytorch(self):
        runs = [(kind, True) for kind in mini_dalle.ATTENTION_TYPES] + [("mixed", False)]
        for case, on_ipus in runs:
            with self.subTest(case), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "this runs here")
                _, losses, _ = dalle_cases.train(dalle_cases.CASES[case], on_ipus)
                np.testing.assert_allclose(losses, self.curves[case], rtol=0, atol=1e-4)

    def test_float16_follows_float32_and_recomputation_changes_no_bit(self):
        config = dataclasses.replace(SMALL, layers_per_ipu=(2, 1), words=32, learning_rate=0.02)

        def losses(dtype, recomputes):
            with self.fresh():
                paddle.seed(0)
                _, loss = mini_dalle.build(config, dtype)
                self.initialise()
                strategy = train_mini_dalle.pipeline(config, 3, recomputes)
                compiler = static.IpuCompiledProgram(ipu_strategy=strategy)
                program = compiler.compile(["text", "image"], [loss])
                feed = train_mini_dalle.batch(config, 3, np.random.default_rng(0))
                executor = static.Executor(paddle.IPUPlace())
                return [executor.run(program, feed, [loss])[0].mean() for _ in range(8)]

        half = losses("float16", True)
        self.assertLess(half[-1], half[0] - 0.5)
        self.assertEqual(half, losses("float16", False))
        np.testing.assert_allclose(half, losses("float32", False), atol=1e-2)
