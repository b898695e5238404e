"""PopTorch's executors against eager PyTorch: calls, stages, weights and the lifecycle."""

import collections
import contextlib
import copy
import io
import json
import pickle
import subprocess
import sys
import tempfile
import threading
import warnings
from pathlib import Path

from tests.poptorch_support import (
    Case,
    Function,
    Regression,
    batch,
    logs,
    nn,
    options,
    poptorch,
    torch,
)

Pair = collections.namedtuple("Pair", "left right")


class CallTest(Case):
    def test_arguments_may_be_nested_absent_or_strided(self):
        def function(pair, nothing, *, table, scale):
            return {"sum": [pair.left + pair.right[0] * scale, nothing], "row": (table["x"][0], 7)}

        x = torch.randn(3, 4)
        args = Pair(x.t(), (torch.randn(3).expand(4, 3),)), None
        wrapped = poptorch.inferenceModel(Function(function))
        expected = function(*args, scale=2.0, table={"x": x[:, ::2]})
        self.assert_close(wrapped(*args, scale=2.0, table={"x": x[:, ::2]}), expected)
        self.assert_close(wrapped(*args, table={"x": x[:, ::2]}, scale=2.0), expected)

    def test_an_argument_may_be_named_in_a_later_call(self):
        model, (x, target) = Regression(), batch()
        wrapped = poptorch.inferenceModel(model)
        self.assert_equal(wrapped(x, target), wrapped(target=target, x=x))

    def test_a_call_must_be_like_the_first(self):
        wrapped, x = poptorch.inferenceModel(Function(lambda x, n=1: x * n)), torch.ones(2)
        wrapped(x, 3)
        for args, message in [
            ((torch.ones(3), 3), r"shape \[2\].*shape \[3\]"),
            ((x.half(), 3), "float32.*float16"),
            ((x, 4), "was 3 .* now 4"),
            (((x,), 3), "nested"),
            ((x,), "nested"),
            ((x, x.numpy()), "holds a ndarray"),
        ]:
            with self.subTest(message), self.assertRaisesRegex(poptorch.Error, message):
                wrapped(*args)
        self.assert_equal(wrapped(x, 3), x * 3)

    def test_rows_must_divide_among_the_micro_batches(self):
        wrapped = poptorch.trainingModel(Regression(), options(2, 3, 2))
        with self.assertRaisesRegex(poptorch.Error, "'x' has shape.*multiple of 12"):
            wrapped(*batch(18))
        self.assertFalse(wrapped.isCompiled())

    def test_wide_results_come_back_in_32_bits(self):
        wrapped = poptorch.inferenceModel(Function(lambda *xs: [x + x for x in xs]))
        given = [torch.ones(2, dtype=x) for x in (torch.int64, torch.float64, torch.bfloat16)]
        dtypes = torch.int32, torch.float32, torch.bfloat16
        self.assert_equal(wrapped(*given), [torch.full((2,), 2, dtype=x) for x in dtypes])
        with self.assertRaisesRegex(poptorch.Error, "int32"):
            wrapped(given[0] << 40, *given[1:])

    def test_changed_inputs_are_copied_back(self):
        x, base = torch.randn(4, 3), torch.zeros(3, 4)
        poptorch.inferenceModel(Function(lambda a, b: b.add_(a).sum()), options(2))(x, base.t())
        self.assert_equal(base.t(), x)
        out, vector = torch.zeros(1, 3), torch.randn(4)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            poptorch.inferenceModel(Function(torch.matmul))(vector, x, out=out)
        self.assert_close(out, vector @ x)

    def test_output_modes(self):
        x, modes = torch.randn(16, 3), poptorch.OutputMode
        steps = x.reshape(4, 2, 2, 3)  # Iteration, replica, row.
        for mode, period, kept in [
            (modes.Default, None, steps),
            (modes.All, None, steps),
            (modes.Final, None, steps[-1:]),
            (modes.Sum, None, steps.sum(0, keepdim=True)),
            (modes.EveryN, 2, steps[1::2]),
        ]:
            with self.subTest(mode.name):
                chosen = options(4, replicas=2).outputMode(mode, period)
                results = poptorch.inferenceModel(Function(lambda x: (x, x.sum())), chosen)(x)
                self.assert_close(results, (kept.reshape(-1, 3), kept.sum((2, 3)).flatten()))
        with self.assertRaisesRegex(poptorch.Error, "must divide"):
            poptorch.inferenceModel(nn.ReLU(), options(4).outputMode(modes.EveryN, 3))(x)

    def test_training_returns_the_final_micro_batch(self):
        (model, twin), (x, target) = self.twins(), batch(6)
        results = poptorch.trainingModel(model, options(accumulation=3))(x, target)
        self.assert_close(results, twin(x[4:], target[4:]))

    def test_the_loss_is_the_one_mark_that_feeds_no_other(self):
        class Marked(Regression):
            def forward(self, x, target):
                y, loss = super().forward(x, target)
                return y, self.mark(loss, y)

        def combined(loss, y):
            return poptorch.identity_loss(loss * 2 + y.abs(), "mean")

        (model, twin), data = self.twins(Marked()), batch()
        model.mark = twin.mark = combined
        poptorch.trainingModel(model)(*data)
        self.eager_step(twin, torch.optim.SGD(twin.parameters(), lr=0.01), *data)
        self.assert_same_weights(model, twin)
        twin.mark = lambda loss, y: poptorch.identity_loss(y, "sum")
        with self.assertRaisesRegex(poptorch.Error, "2 losses"):
            poptorch.trainingModel(twin)(*data)
        with self.assertRaisesRegex(poptorch.Error, "no loss"):
            poptorch.trainingModel(Regression())(data[0])

    def test_functions_mean_the_same_eagerly_and_compiled(self):
        def function(x, y, start):
            with poptorch.NameScope("name"), poptorch.MultiConv().cycleBackOff(0.1):
                kept, _ = poptorch.recomputationCheckpoint(poptorch.nop(x), y)
            products = [
                poptorch.serializedMatMul(kept, y, m, 2) for m in poptorch.MatMulSerializationMode
            ]
            (looped,) = poptorch.for_loop(3, lambda a: a * 2, [x])
            patched = poptorch.dynamic_update(x.clone(), y[:2], 0, start, 2)
            return products, looped, poptorch.dynamic_slice(x, 1, start, 3, 2), patched

        x, y, start = torch.randn(4, 4), torch.randn(4, 4), torch.tensor([1])
        expected = [x @ y] * 4, x * 8, x[:, 1:4:2], torch.cat([x[:1], y[:2], x[3:]])
        self.assert_close(function(x, y, start), expected)
        self.assert_close(poptorch.inferenceModel(Function(function))(x, y, start), expected)
        where = Function(lambda x: x + poptorch.isRunningOnIpu())
        self.assert_equal((where(x), poptorch.inferenceModel(where)(x)), (x, x + 1))

    def test_a_compiled_model_prints_a_tensor(self):
        model = Function(lambda x: poptorch.ipu_print_tensor(x + 40, "answer") * 2)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            result = poptorch.inferenceModel(model)(torch.tensor([2.0]))
        self.assertRegex(printed.getvalue(), r"(?s)answer.*42")
        self.assert_equal(result, model(torch.tensor([2.0])))

    def test_an_anchor_gives_a_gradient(self):
        (model, twin), data = self.twins(), batch()
        chosen = options().anchorTensor("slope", "Gradient___last.weight")
        wrapped = poptorch.trainingModel(model, chosen)
        wrapped(*data)
        twin(*data)[1].backward()
        self.assertIn("Gradient___last.weight", wrapped.getTensorNames())
        self.assert_close(wrapped.getAnchoredTensor("slope"), twin.last.weight.grad)

    def test_the_seed_decides_dropout(self):
        def masks(seed):
            wrapped = poptorch.inferenceModel(nn.Dropout(), options().randomSeed(seed))
            return wrapped, torch.rand(1), wrapped(torch.ones(64))

        (wrapped, *first), (_, *again), (_, *other) = masks(1), masks(1), masks(2)
        self.assert_equal(first, again)
        self.assertFalse(any(map(torch.equal, first, other)))
        state, second = wrapped.rng_state, wrapped(torch.ones(64))
        wrapped.rng_state = state
        self.assert_equal(wrapped(torch.ones(64)), second)
        self.assertFalse(torch.equal(first[1], second))


class OptionsTest(Case):
    def test_use_freezes_them_and_a_clone_is_free(self):
        for use in (
            lambda x: poptorch.inferenceModel(nn.ReLU(), x),
            lambda x: poptorch.DataLoader(x, range(4)),
        ):
            given = options(2)
            held = use(given).options
            for frozen in given, held:
                self.assertRaises(AttributeError, frozen.deviceIterations, 3)
                self.assertRaises(AttributeError, frozen.Training.gradientAccumulation, 3)
            free = given.clone().deviceIterations(5)
            free.Training.gradientAccumulation(7)
            self.assertEqual((given.device_iterations, free.device_iterations), (2, 5))
            self.assertEqual(given.toDict()["gradient_accumulation"], 1)

    def test_hints_change_no_result(self):
        hinted = options().useIpuModel(True).enableExecutableCaching("cache").autoRoundNumIPUs(True)
        hinted.setAvailableMemoryProportion({"IPU0": 0.6}).showCompilationProgressBar(False)
        location = poptorch.TensorLocationSettings().useOnChipStorage(False)
        hinted.TensorLocations.setOptimizerLocation(location.useReplicatedTensorSharding(True))
        hinted._Popart.set("outlineThreshold", 10.0).setPatterns({"TiedGather": True})
        model, (x, _) = Regression(), batch()
        self.assert_close(poptorch.inferenceModel(model, hinted)(x), model(x))

    def test_mistakes_are_refused(self):
        for error, mistake in [
            (ValueError, lambda x: x.deviceIterations(0)),
            (TypeError, lambda x: x.replicationFactor(1.5)),
            (TypeError, lambda x: x.outputMode("All")),
            (ValueError, lambda x: x.outputMode(poptorch.OutputMode.EveryN)),
            (ValueError, lambda x: x.setAvailableMemoryProportion({"0": 0.5})),
            (ValueError, lambda x: x._Popart.set("noSuchThing", 1)),
            (ValueError, lambda x: x._Popart.set("accumulationFactor", 2)),
            (AttributeError, lambda x: setattr(x, "device_iterations", 2)),
            (NotImplementedError, lambda x: x.enableProfiling()),
            (NotImplementedError, lambda x: poptorch.SerialPhasedExecution()),
            (poptorch.Error, lambda x: poptorch.inferenceModel(nn.ReLU(), options(1, 2))),
        ]:
            self.assertRaises(error, mistake, poptorch.Options())

    def test_floating_point_exceptions(self):
        checked = options()
        checked.Precision.enableFloatingPointExceptions(True)
        wrapped = poptorch.inferenceModel(Function(torch.log), checked)
        self.assertRaises(FloatingPointError, wrapped, -torch.ones(2))


class LoaderTest(Case):
    def test_a_batch_is_what_one_call_takes(self):
        for mode in poptorch.DataLoaderMode:
            loader = poptorch.DataLoader(options(2, 3, 2), range(50), batch_size=2, mode=mode)
            self.assertEqual((loader.combinedBatchSize, len(loader)), (24, 2))
            self.assert_equal(list(loader), list(torch.arange(48).reshape(2, 24)))
        rest = list(poptorch.DataLoader(options(4), range(6), drop_last=False))[-1]
        self.assert_equal(rest, torch.tensor([4, 5]))
        sampled = poptorch.DataLoader(options(2), range(9), batch_sampler=[[8, 1], [2, 0], [5, 4]])
        self.assert_equal(list(sampled), [torch.tensor([8, 1, 2, 0])])

    def test_loading_ahead_passes_errors_on_and_stops_with_its_reader(self):
        with self.assertRaises(ZeroDivisionError):
            list(poptorch.AsynchronousDataAccessor(1 / x for x in (1, 0)))
        threads = threading.active_count()
        for _ in poptorch.AsynchronousDataAccessor(range(100)):
            break
        self.assertEqual(threading.active_count(), threads)


def places(wrapped):
    """The IPU and the stage that the dump gives for the first reader of each weight."""
    found = {}
    for op in json.loads(wrapped._debugGetPopartIR())["maingraph"]:
        for name in (x["name"] for x in op["inputs"] if x["name"].endswith(".weight")):
            found.setdefault(name, tuple(map(int, op["attributes"].values())))
    return list(found.values())


class StageTest(Case):
    def chain(self, *blocks):
        layers = [nn.Linear(2, 2) for _ in blocks]
        for layer, block in zip(layers, blocks, strict=True):
            if block:
                self.assertIs(poptorch.BeginBlock(layer, *block), layer)
        return nn.Sequential(*layers)

    def test_strategies_place_the_blocks(self):
        pipeline, stage = poptorch.PipelinedExecution, poptorch.Stage
        counting = pipeline(poptorch.AutoStage.AutoIncrement)
        for blocks, strategy, expected in [
            ([None, (None, 2), None], pipeline(), [(0, 0), (2, 1), (2, 1)]),
            ([("a", 0), ("b", 1), ("c", 0)], counting, [(0, 0), (1, 1), (0, 2)]),
            ([("a",), ("b",), ("c",)], counting, [(0, 0), (1, 1), (2, 2)]),
            ([("a", 1), ("b", 0)], pipeline("a", "b"), [(1, 0), (0, 1)]),
            ([("a", 0), ("b", 0), (None, 0)], pipeline(stage("a", "b").ipu(1), stage("0").ipu(3)),
             [(1, 0), (1, 0), (3, 1)]),
        ]:  # fmt: skip
            with self.subTest(expected):
                model, x = self.chain(*blocks), torch.randn(3, 2)
                wrapped = poptorch.inferenceModel(model, options(3).setExecutionStrategy(strategy))
                self.assert_close(wrapped(x), model(x))
                self.assertEqual(places(wrapped), expected)

    def test_a_region_and_a_function_start_blocks(self):
        model = self.chain(None, None, None)

        def forward(x):
            with poptorch.Block("a", ipu_id=0):
                x = model[0](x)
            x = poptorch.BlockFunction("b", 1)(model[1])(x)
            with poptorch.Block(ipu_id=2):
                return model[2](x)

        model.forward = forward
        wrapped = poptorch.inferenceModel(model, options(3).autoRoundNumIPUs(True))
        wrapped.compile(torch.randn(3, 2))
        self.assertEqual(places(wrapped), [(0, 0), (1, 1), (2, 2)])
        self.assertEqual(wrapped._compiled.program._strategy.num_ipus, 4)

    def test_a_pipeline_needs_enough_micro_batches_and_sharding_does_not(self):
        model, data = Regression(), batch(2)
        poptorch.BeginBlock(model.last, ipu_id=1)
        with self.assertRaisesRegex(poptorch.Error, "deviceIterations of at least 2"):
            poptorch.inferenceModel(model)(*data)
        with self.assertRaisesRegex(poptorch.Error, "gradientAccumulation of at least 3"):
            poptorch.trainingModel(model, options(accumulation=2))(*data)
        sharded = options().setExecutionStrategy(poptorch.ShardedExecution())
        self.assert_close(poptorch.inferenceModel(model, sharded)(*data), model(*data))
        poptorch.removeBlocks(model)
        self.assert_close(poptorch.inferenceModel(model)(*data), model(*data))

    def test_misplaced_blocks_are_refused(self):
        model, x = self.chain(("a", 0), ("b", 1), ("c", 0)), torch.randn(3, 2)
        with self.assertRaisesRegex(poptorch.Error, "backwards"):
            poptorch.inferenceModel(model, options(3))(x)
        listed = options(3).setExecutionStrategy(poptorch.PipelinedExecution("a", "b"))
        with self.assertRaisesRegex(poptorch.Error, "block 'c'"):
            poptorch.inferenceModel(model, listed)(x)


class NativeTest(Case):
    backend = "native"

    def test_the_example_of_the_docs_learns(self):
        page, names = (Path(__file__).parents[1] / "docs/poptorch.md").read_text("utf-8"), {}
        exec(page.split("```python")[1].split("```")[0], names)
        self.assertGreater(names["accuracy"], 0.9)

    def test_a_replicated_pipeline_trains_like_large_batches(self):
        model, twin = self.twins(Regression(Function(poptorch.recomputationCheckpoint)))
        poptorch.BeginBlock(model.last, ipu_id=1)
        ours = poptorch.optim.AdamW(model.parameters(), 0.05, loss_scaling=8.0, max_grad_norm=0.1)
        theirs = torch.optim.AdamW(twin.parameters(), 0.05)
        theirs.register_step_pre_hook(
            lambda *_: nn.utils.clip_grad_norm_(twin.parameters(), 0.1) and None
        )
        wrapped = poptorch.trainingModel(model, options(2, 3, 2), ours)
        evaluator = poptorch.inferenceModel(model, options(2))
        for _ in range(2):
            x, target = batch(24)
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                wrapped(x, target)
            for rows in zip(x.chunk(2), target.chunk(2), strict=True):
                self.eager_step(twin, theirs, *rows)
            self.assert_close(evaluator(x), twin(x))
            for optimizer in ours, theirs:
                optimizer.param_groups[0]["lr"] = 0.01
            wrapped.setOptimizer(ours)
        self.assert_same_weights(model, twin)


class WeightsTest(Case):
    def trained(self):
        """A model whose weights are only on the device, its wrapper, and an eager twin."""
        (model, twin), self.data = self.twins(Regression(nn.BatchNorm1d(4))), batch()
        wrapped = poptorch.trainingModel(model)
        wrapped(*self.data)
        self.eager_step(twin, torch.optim.SGD(twin.parameters(), lr=0.01), *self.data)
        return model, wrapped, twin

    def test_any_use_of_a_trained_tensor_fetches_it(self):
        for use in [
            lambda m: m.last.weight + 0,
            lambda m: m.last.weight.data,
            lambda m: m.middle.running_var.tolist(),
            lambda m: torch.cat([m.first.bias, m.last.bias]),
            lambda m: m.eval()(torch.ones(1, 3)),
            lambda m: copy.deepcopy(m).state_dict(),
            lambda m: pickle.loads(pickle.dumps(m)).state_dict(),
        ]:
            model, _, twin = self.trained()
            self.assert_close(use(model), use(twin))
            self.assertEqual({type(x) for x in model.parameters()}, {nn.Parameter})
        model, _, twin = self.trained()
        self.assert_close(
            torch.as_tensor(model.last.bias, dtype=torch.double).float(), twin.last.bias
        )
        self.assertEqual(repr(model.last.bias), repr(twin.last.bias))

    def test_a_fetched_tensor_keeps_its_own_memory(self):
        model, wrapped, twin = self.trained()
        view = model.last.bias.detach()
        wrapped(*self.data)
        self.assert_close(view, twin.last.bias)
        self.assertEqual(model.last.bias.data_ptr(), view.data_ptr())

    def test_steps_and_metadata_copy_nothing(self):
        model, wrapped, _ = self.trained()
        with logs() as logged:
            wrapped(*self.data)
            wrapped.zero_grad()
            self.assertEqual([x.shape for x in wrapped.last.parameters()], [(2, 4), (2,)])
            self.assertEqual(sum(x.numel() for x in model.last.parameters()), 10)
            self.assertEqual(logged(), "")
            model.state_dict()
            self.assertEqual(logged().count("copyWeightsToHost()"), 1)

    def test_host_edits_wait_for_an_upload(self):
        model, x = nn.Linear(3, 2), torch.randn(1, 3)
        wrapped, original = poptorch.inferenceModel(model), copy.deepcopy(model.state_dict())
        before = wrapped(x)
        model.bias.data += 1
        self.assert_equal(wrapped(x), before)
        wrapped.copyWeightsToDevice()
        self.assert_close(wrapped(x), before + 1)
        wrapped.load_state_dict(original)
        self.assert_equal(wrapped(x), before)
        model.bias.data += 1
        wrapped.copyWeightsToHost()
        self.assert_equal(model.state_dict(), original)
        model.half()
        self.assertRaisesRegex(poptorch.Error, "compiled as float32", wrapped.copyWeightsToDevice)

    def test_named_buffers_are_uploaded_alone(self):
        model, x = nn.BatchNorm1d(2, eps=1e-12).eval(), torch.ones(1, 2)
        wrapped = poptorch.inferenceModel(model, options().updatableNamedBuffers(["running_mean"]))
        wrapped(x)
        model.running_mean += 3
        model.bias.data += 10
        wrapped.copyNamedBuffersToDevice()
        self.assert_close(wrapped(x), x - 3)

    def test_an_executor_of_a_part_follows_the_training(self):
        (model, twin), (x, target) = self.twins(), batch()
        part, wrapped = poptorch.inferenceModel(model.first), poptorch.trainingModel(model)
        for _ in range(3):
            self.assert_close(part(x), twin.first(x))
            for _ in range(2):
                wrapped(x, target)
                self.eager_step(twin, torch.optim.SGD(twin.parameters(), lr=0.01), x, target)


class LifecycleTest(Case):
    def setUp(self):
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path, self.data = Path(folder.name, "model.poptorch"), batch()

    def test_compiling_runs_no_step(self):
        model, twin = self.twins()
        wrapped = poptorch.trainingModel(model)
        self.assertRaisesRegex(poptorch.Error, "must be compiled", wrapped.copyWeightsToHost)
        wrapped.compile(*self.data)
        self.assertTrue(wrapped.isCompiled())
        wrapped.copyWeightsToHost()
        self.assert_equal(model.state_dict(), twin.state_dict())
        self.assertIs(wrapped.first, model.first)
        self.assertIs(wrapped.eval(), wrapped)
        self.assertRaisesRegex(TypeError, "save", copy.deepcopy, wrapped)

    def test_training_goes_on_over_every_kind_of_break(self):
        def detach(wrapped, optimizer):
            wrapped.detachFromDevice()
            self.assertFalse(wrapped.isAttachedToDevice())
            return wrapped

        def reattach(wrapped, optimizer):
            detach(wrapped, optimizer).attachToDevice()
            return wrapped

        def rewrap(wrapped, optimizer):
            self.assertRaisesRegex(RuntimeError, "already", poptorch.trainingModel, wrapped.model)
            wrapped.destroy()
            self.assertRaisesRegex(poptorch.Error, "destroyed", wrapped, *self.data)
            return poptorch.trainingModel(wrapped.model, options(accumulation=4), optimizer)

        def reload(wrapped, optimizer):
            wrapped.save(self.path)
            return poptorch.load(self.path)

        for pause, library in [
            *[(x, poptorch.optim) for x in (detach, reattach, rewrap, reload)],
            *[(x, torch.optim) for x in (detach, reload)],
        ]:
            with self.subTest(pause.__name__, library=library.__name__):
                model, twin = self.twins()
                ours = library.SGD(model.parameters(), 0.1, momentum=0.9)
                theirs = torch.optim.SGD(twin.parameters(), 0.1, momentum=0.9)
                wrapped = poptorch.trainingModel(model, options(accumulation=2), ours)
                wrapped(*self.data)
                wrapped = pause(wrapped, ours)
                wrapped(*self.data)
                for _ in range(2):
                    self.eager_step(twin, theirs, *self.data)
                self.assert_same_weights(wrapped, twin)

    def test_an_offline_model_is_exported_but_not_run(self):
        model = Regression()
        wrapped = poptorch.inferenceModel(model, options(2).useOfflineIpuTarget())
        wrapped.compileAndExport(self.path, self.data[0])
        self.assertRaisesRegex(poptorch.Error, "offline", wrapped, self.data[0])
        loaded = poptorch.load(self.path, lambda x: x.useIpuId(1))
        self.assert_close(loaded(self.data[0]), model(self.data[0]))
        self.assertRaisesRegex(poptorch.Error, "shape", loaded, torch.ones(2, 3))
        with self.assertRaisesRegex(poptorch.Error, "cannot change"):
            poptorch.load(self.path, lambda x: x.deviceIterations(4))

    def test_an_executable_without_its_model_takes_the_weights_of_another(self):
        wrapped = poptorch.trainingModel(Regression(Function(lambda x: x.tanh())))
        with self.assertRaisesRegex(poptorch.Error, "export_model=False"):
            wrapped.compileAndExport(self.path, *self.data)
        self.assertFalse(self.path.exists())
        wrapped.save(self.path, export_model=False)
        self.assertRaisesRegex(poptorch.Error, "loadExecutable", poptorch.load, self.path)
        model, twin = self.twins()
        with self.assertRaisesRegex(poptorch.Error, "of a trainingModel"):
            poptorch.inferenceModel(model).loadExecutable(self.path)
        other = poptorch.trainingModel(model, optimizer=torch.optim.SGD(model.parameters(), 0.3))
        other.loadExecutable(self.path)
        other(*self.data)
        self.eager_step(twin, torch.optim.SGD(twin.parameters(), 0.3), *self.data)
        self.assert_same_weights(model, twin)

    def test_a_damaged_file_is_refused(self):
        poptorch.inferenceModel(Regression()).compileAndExport(self.path, self.data[0])
        whole = self.path.read_bytes()
        middle = len(whole) // 2
        flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
        for content in b"", whole[:-30], flipped:
            self.path.write_bytes(content)
            self.assertRaisesRegex(poptorch.Error, "cannot load", poptorch.load, self.path)

    def test_staticflow_run_supplies_the_name(self):
        script = self.path.with_suffix(".py")
        script.write_text(
            "import poptorch.optim, staticflow.poptorch\n"
            "assert poptorch is staticflow.poptorch and poptorch.ipuHardwareIsAvailable()\n"
        )
        command = [sys.executable, "-m", "staticflow", "run", script]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[1])
