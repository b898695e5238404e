"""The list of passes: its dumps, and the options of the rewrites that change bits."""

import tempfile
import unittest
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np

import staticflow._engine.graph as g
from staticflow import static
from staticflow._engine.compiler import driver
from tests.support.models import ROWS, Model, environment, noisy, samples, strategy


class DumpTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name, "dumps")

    def test_every_stage_is_written_and_the_result_stays(self):
        pipeline, feed = strategy(2, pipelined=True, A=3, R=2), samples(6 * ROWS)
        expected, model = Model(noisy).compile(pipeline).run(feed), Model(noisy)
        with environment(DUMP_DIR=str(self.root)):
            model.compile(pipeline)
        np.testing.assert_equal(model.run(feed), expected)

        (folder,) = self.root.iterdir()
        files = defaultdict(str)
        for path in sorted(folder.iterdir()):
            files[path.name[4:]] += path.read_text("utf-8")
        passes = ["trace", *(x.__name__ for x in driver.PASSES), "plan"]
        self.assertEqual(list(files)[: len(passes)], [f"{name}.txt" for name in passes])
        self.assertRegex(files["accumulate.txt"], r"Contract.*# matmul_v2 \(models.py:\d+\)")
        kernel = next(name for name in files if name.endswith(".ll"))
        self.assertIn("define i64 @kernel", files[kernel])
        loops = "".join(text for name, text in files.items() if name.startswith("loops"))
        for text in (loops, files["tapes.txt"]):
            self.assertIn(kernel.removesuffix(".ll").replace("-", " "), text)

    def test_a_pass_that_breaks_the_graph_is_named(self):
        def mistype(flow, request):
            def widened(node):
                wrong = node.type._replace(dtype=g.FLOAT64)
                return g.Value(wrong, node.primitive, node.operands, node.provenance)

            return flow.rewritten(lambda x: widened(x) if isinstance(x.primitive, g.Tanh) else x)

        model = Model()
        with (
            environment(DUMP_DIR=str(self.root)),
            mock.patch.object(driver, "PASSES", (mistype, *driver.PASSES)),
            self.assertRaisesRegex(RuntimeError, "the pass mistype left a faulty graph.*tanh"),
        ):
            model.run(samples(ROWS))


class FoldingTest(unittest.TestCase):
    def test_its_own_option_alone_decides(self):
        model, feed = Model(noisy), samples(64)
        for _ in range(5):
            model.run(feed)
        model.main = model.main.clone(for_test=True)
        (normalized, _) = [
            x.output("Y")[0] for x in model.main.block(0).ops if "Y" in x.output_names
        ]

        def on_ipu(**options):
            chosen = strategy(training=False, rows=64, **options)
            return model.compile(chosen, [normalized]).run(feed, normalized)

        def on_cpu(**switches):
            program = static.CompiledProgram(model.main, static.BuildStrategy(**switches))
            return model.executor.run(program, feed, [normalized], scope=model.scope)[0]

        folded, exact = on_ipu(), on_ipu(enable_batch_norm_folding=False)
        self.assertFalse(np.array_equal(folded, exact))
        np.testing.assert_allclose(folded, exact, atol=1e-5)
        np.testing.assert_equal(on_ipu(enable_floating_point_checks=True), folded)
        np.testing.assert_equal(on_cpu(), folded)
        np.testing.assert_equal(on_cpu(enable_batch_norm_folding=False), exact)
