"""paddle.inference, on models that staticflow, Paddle 2.6.2 and Paddle 3 have saved."""

import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import staticflow as paddle
from staticflow import fluid, inference, nn, profiler, static
from staticflow.inference._switches import HINTS
from tests.support.building import FilesTestCase
from tests.support.paddle_files import GOLDEN, TOLERANCE


def run(predictor, *inputs):
    for name, array in zip(predictor.get_input_names(), inputs, strict=True):
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    return [predictor.get_output_handle(x).copy_to_cpu() for x in predictor.get_output_names()]


def golden(name):
    return inference.Config(GOLDEN, name)


class PredictorCase(FilesTestCase):
    backend = "native"

    def check_golden(self, config, name):
        predictor = inference.create_predictor(config)
        with np.load(GOLDEN / f"{name}.npz") as arrays:
            for i in 0, 1:
                wanted = [array for key, array in arrays.items() if key.startswith(f"y{i}")]
                for actual, array in zip(run(predictor, arrays[f"x{i}"]), wanted, strict=True):
                    self.assertEqual((actual.dtype, actual.shape), (array.dtype, array.shape))
                    np.testing.assert_allclose(actual, array, TOLERANCE, TOLERANCE)
        return predictor

    def save_linear(self, shape=(-1, 4), width=3):
        """Return a Config for tanh(x @ w), and w."""
        x, w = static.data("x", shape), np.random.default_rng(0).normal(size=(shape[-1], width))
        first = nn.Linear(*w.shape, nn.initializer.Assign(w.astype("float32")), False)
        self.inner = first(x)
        self.executor.run(static.default_startup_program())
        static.save_inference_model(self.prefix, x, paddle.tanh(self.inner), self.executor)
        return inference.Config(f"{self.prefix}.pdmodel", f"{self.prefix}.pdiparams"), w

    def rows(self, *shape):
        return np.random.default_rng(shape).normal(size=shape).astype("float32")


class SourceTest(PredictorCase):
    def test_two_files_a_prefix_or_bytes(self):
        for name, suffix in ("2/mlp", ".pdmodel"), ("3/mlp", ".json"):
            files = [(GOLDEN / name).with_suffix(x) for x in (suffix, ".pdiparams")]
            in_memory, parts = inference.Config(), [x.read_bytes() for x in files]
            in_memory.set_model_buffer(parts[0], len(parts[0]), parts[1] + b"??", len(parts[1]))
            self.assertTrue(in_memory.model_from_memory())
            for config in inference.Config(*files), golden(name), inference.Config(in_memory):
                self.check_golden(config, name)
        self.assertEqual(static.global_scope().local_var_names(), [])

    def test_the_folder_of_paddle_1(self):
        shutil.copy(GOLDEN / "2/mlp.pdmodel", self.folder / "__model__")
        shutil.copy(GOLDEN / "2/mlp.pdiparams", self.folder / "__params__")
        self.check_golden(inference.Config(self.folder), "2/mlp")

    def test_a_model_that_is_not_there(self):
        with self.assertRaisesRegex(ValueError, "test_predictor.py.*names no model"):
            inference.create_predictor(inference.Config())
        with self.assertRaisesRegex(FileNotFoundError, "absent"):
            inference.create_predictor(inference.Config(GOLDEN / "2/mlp.pdmodel", "absent"))


class HandleTest(PredictorCase):
    def test_handles_outlive_runs_and_hold_copies(self):
        config, w = self.save_linear()
        predictor, x = inference.create_predictor(config), self.rows(2, 4)
        given, (name,) = predictor.get_input_handle("x"), predictor.get_output_names()
        result, inner = map(predictor.get_output_handle, (name, self.inner.name))
        given.reshape([2, 4])
        given.copy_from_cpu(buffer := x.copy())
        buffer[:] = 0
        predictor.run()
        result.copy_to_cpu()[:] = 0
        np.testing.assert_allclose(result.copy_to_cpu(), np.tanh(x @ w), 1e-5)
        np.testing.assert_allclose(inner.copy_to_cpu(), x @ w, 1e-5)
        self.assertEqual((result.shape(), result.type()), ([2, 3], inference.DataType.FLOAT32))
        given.share_external_data(buffer)
        buffer[:] = -x
        predictor.run()
        np.testing.assert_allclose(inner.copy_to_cpu(), -x @ w, 1e-5)

    def test_run_takes_and_returns_lists(self):
        config, w = self.save_linear()
        (y,) = inference.create_predictor(config).run([x := self.rows(5, 4)])
        np.testing.assert_allclose(y.numpy(), np.tanh(x @ w), 1e-5)

    def test_a_size_that_was_fixed_for_export_may_differ(self):
        config, w = self.save_linear((1, 4))
        (y,) = run(inference.create_predictor(config), x := self.rows(5, 4))
        np.testing.assert_allclose(y, np.tanh(x @ w), 1e-5)

    def test_sequences_go_in_and_come_out_with_their_offsets(self):
        x = fluid.data("x", [-1, 4], lod_level=1)
        results = [fluid.layers.sequence_pool(x, "sum"), fluid.layers.sequence_reverse(x)]
        fluid.io.save_inference_model(str(self.folder), ["x"], results, self.executor)
        predictor = fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig(self.folder))
        predictor.get_input_tensor("x").set_lod([[0, 2, 3]])
        sums, backwards = run(predictor, rows := self.rows(3, 4))
        np.testing.assert_equal([sums, backwards], [[sum(rows[:2]), rows[2]], rows[[1, 0, 2]]])
        offsets = [predictor.get_output_tensor(y).lod() for y in predictor.get_output_names()]
        self.assertEqual(offsets, [[], [[0, 2, 3]]])

    def test_mistakes(self):
        predictor = inference.create_predictor(self.save_linear()[0])
        result = predictor.get_output_handle(*predictor.get_output_names())
        self.assertRaisesRegex(ValueError, "'x'", predictor.run)
        self.assertRaisesRegex(ValueError, r"'y', only \['x'\]", predictor.get_input_handle, "y")
        self.assertRaisesRegex(ValueError, "no output 'y'", predictor.get_output_handle, "y")
        self.assertRaisesRegex(ValueError, "a tensor for each", predictor.run, [])
        run(predictor, self.rows(2, 4))
        self.assertRaisesRegex(ValueError, "float64", run, predictor, np.ones((2, 4)))
        self.assertRaisesRegex(RuntimeError, "has no value", result.copy_to_cpu)

    def test_detections_have_the_offsets_of_their_images(self):
        for name in "2/detector", "3/detector":
            predictor = self.check_golden(golden(name), name)
            _, _, counts, *_ = run(predictor, self.rows(3, 3, 8, 6))
            rows = predictor.get_output_handle(predictor.get_output_names()[0])
            self.assertEqual(rows.lod(), [[0, *np.cumsum(counts)]])
            self.assertEqual(rows.shape(), [counts.sum(), 6])


class SharingTest(PredictorCase):
    def test_new_sizes_and_shrinking_compile_nothing(self):
        config, w = self.save_linear((-1, -1, 4))
        predictor, before = inference.create_predictor(config), paddle.compilation_count()
        for shape in (2, 5, 4), (3, 7, 4), (6, 2, 4):
            (y,) = run(predictor, x := self.rows(*shape))
            np.testing.assert_allclose(y, np.tanh(x @ w), 1e-4, 1e-6)
            self.assertGreaterEqual(predictor.try_shrink_memory(), x.nbytes + y.nbytes)
        self.assertEqual(paddle.compilation_count() - before, 1)

    def test_clones_share_weights_and_run_at_once(self):
        config, w = self.save_linear((-1, 512), 512)
        first = inference.create_predictor(config)
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        clones = [first.clone() for _ in range(3)]
        self.assertLess(tracemalloc.get_traced_memory()[1], w.size)
        tracemalloc.stop()

        def work(count, predictor):
            x = self.rows(count + 2, 512) / 30
            for _ in range(20):
                np.testing.assert_allclose(run(predictor, x)[0], np.tanh(x @ w), 0, 1e-5)

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, range(4), [first, *clones]))

    def test_a_pool(self):
        pool = inference.PredictorPool(self.save_linear()[0], 2)
        handles = [pool.retrieve(i).get_input_handle("x") for i in (0, 1)]
        self.assertIsNot(*handles)
        self.assertRaisesRegex(IndexError, "has 2", pool.retrive, 2)


class SwitchTest(PredictorCase):
    def test_hints_change_nothing(self):
        config = golden("2/mlp")
        for name in HINTS:
            getattr(config, name)()
        config.disable_mkldnn()
        self.assertEqual((config.mkldnn_enabled(), config.use_gpu()), (False, False))
        self.check_golden(config, "2/mlp")

    def test_other_engines_and_precisions_are_refused(self):
        config = inference.Config()
        config.switch_ir_debug(False)
        for name in "enable_use_gpu", "enable_mkldnn_bfloat16", "switch_ir_debug":
            with self.assertRaisesRegex(NotImplementedError, f"{name} .test_predictor.py"):
                getattr(config, name)()

    def test_the_number_of_threads(self):
        config = self.save_linear()[0]
        for count in 1, 3:
            config.set_cpu_math_library_num_threads(count)
            with profiler.profile() as report:
                run(inference.create_predictor(config), self.rows(2, 4))
            self.assertIn(f"on {count} thread", report.table())

    def test_batch_norm_folding_can_be_turned_off(self):
        def result(change):
            change(config := golden("2/cnn"))
            return run(self.check_golden(config, "2/cnn"), self.rows(9, 3, 8, 6))[0].tolist()

        unfolded = result(lambda config: config.switch_ir_optim(False))
        self.assertEqual(result(lambda x: x.delete_pass("conv_bn_fuse_pass")), unfolded)
        self.assertNotEqual(result(lambda x: x.delete_pass("fc_fuse_pass")), unfolded)

    def test_ipus(self):
        by_calls, by_file = golden("2/mlp"), golden("2/mlp")
        by_calls.enable_ipu(2, 2, True, 3)
        (path := self.folder / "ipu.config").write_text(
            "ipu_device_num,2\nipu_replica_num,2\nipu_micro_batch_size,3\nipu_enable_fp16,false\n"
        )
        by_file.load_ipu_config(path)
        (wanted,) = run(inference.create_predictor(golden("2/mlp")), x := self.rows(6, 4))
        for config in by_calls, by_file:
            predictor = inference.create_predictor(config)
            np.testing.assert_allclose(run(predictor, x)[0], wanted, 1e-5)
            self.assertRaisesRegex(ValueError, "needs 6 rows", run, predictor, x[:5])
