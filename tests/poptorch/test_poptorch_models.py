"""PopTorch's calls, options and loader, against eager PyTorch."""

import collections
import contextlib
import io
import warnings

from tests.support.torch_models import (
    Case,
    Function,
    Regression,
    batch,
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
            (ValueError, lambda x: x._Popart.set("batches_per_step", 2)),
            (NotImplementedError, lambda x: x.inputReplicaGrouping(2, None)),
            (poptorch.Error, lambda x: poptorch.inferenceModel(nn.ReLU(), options(1, 2))),
        ]:
            self.assertRaises(error, mistake, poptorch.Options())

    def test_floating_point_exceptions(self):
        checked = options()
        checked.Precision.enableFloatingPointExceptions(True)
        wrapped = poptorch.inferenceModel(Function(torch.log), checked)
        for kind in FloatingPointError, poptorch.Error:
            self.assertRaises(kind, wrapped, -torch.ones(2))
