"""What Graphcore's applications ask of PopTorch beyond a plain model, against eager PyTorch."""

import copy
import io
import os
import tempfile
from pathlib import Path
from unittest import mock

from tests.support.torch_models import (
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


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1))
        self.register_buffer("total", torch.zeros(1))
        self.register_buffer("is_odd", torch.zeros(1, dtype=torch.bool))

    def forward(self, x):
        self.total += x
        self.is_odd ^= x > 2
        poptorch.identity_loss(self.scale * x, "sum")
        return self.total.clone(), self.is_odd.clone()


class FolderCase(Case):
    def setUp(self):
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)


class InAModelTest(Case):
    def test_an_update_and_a_loop_leave_their_inputs(self):
        def function(x):
            (counted,) = poptorch.for_loop(3, lambda y: y.add_(1), [x])
            return counted, poptorch.dynamic_update(x, counted[:1], 0, torch.tensor([1]), 1)

        x = torch.zeros(2)
        for run in function, poptorch.inferenceModel(Function(function)):
            self.assertEqual([y.tolist() for y in (*run(x), x)], [[3, 3], [0, 3], [0, 0]])
        self.assertRaises(ValueError, poptorch.for_loop, 1, torch.sin, x)

    def test_a_registered_custom_op_trains(self):
        def scaled(x):
            (y,) = poptorch.custom_op([x], "Scaled", "own", 1, [x], {"factor": 3.0})
            return poptorch.custom_op([y], "RemapCE", "ai.graphcore", 1, [y], {"grain_size": 8})[0]

        model, data = Regression(Function(scaled)), batch()
        with self.assertRaisesRegex(poptorch.Error, r"applications.py:\d+.*registerCustomOp"):
            poptorch.inferenceModel(model)(data[0])
        self.addCleanup(poptorch.registerCustomOp, "Scaled", "own", None)
        poptorch.registerCustomOp("Scaled", "own", lambda x, factor: x[0])
        self.assertRaisesRegex(poptorch.Error, "example_outputs", model, data[0])
        poptorch.registerCustomOp("Scaled", "own", lambda x, factor: x * factor)
        twin = copy.deepcopy(model)
        twin.middle = Function(lambda x: 3 * x)
        twin(*data)[1].backward()
        poptorch.trainingModel(model)(*data)
        self.assert_close(model.first.bias, twin.first.bias - 0.01 * twin.first.bias.grad)

    def test_the_host_serves_each_call(self):
        def on_host(x, y):
            return x * x.max().item(), y.flip(0)

        def function(x):
            return [y + 1 for y in poptorch.CPU(on_host, "host")(x, x * 2)]

        wrapped = poptorch.inferenceModel(Function(function))
        for x in torch.randn(2, 3):
            self.assert_close(wrapped(x), [x * x.max() + 1, 2 * x.flip(0) + 1])

    def test_scopes_casts_and_phases(self):
        cast = poptorch.BeginBlock(lambda x: torch.ops.poptorch.internal_cast(x, "FLOAT16"), 1)

        def function(x):
            torch.ops.poptorch.push_name_scope("outer")
            with poptorch.Block("0"), poptorch.Attribute(__outline={"layer": "a"}):
                y = x.sin()
            torch.ops.poptorch.pop_name_scope()
            return cast(y)

        phased, x = poptorch.SerialPhasedExecution(["0"], poptorch.Phase("1")), torch.randn(3)
        phased.setTensorsLiveness(poptorch.Liveness.OffChipAfterFwd).phase(1).ipus(1)
        for strategy in phased, poptorch.PipelinedExecution(["0", "1"]):
            wrapped = poptorch.inferenceModel(
                Function(function), options().setExecutionStrategy(strategy)
            )
            self.assert_close(wrapped(x), x.sin().half())

    def test_random_integers_in_place(self):
        drawn = poptorch.inferenceModel(Function(lambda x: x.clone().random_(3, 6)))(
            torch.zeros(64)
        )
        self.assertEqual(set(drawn.tolist()), {3, 4, 5})

    def test_a_default_tensor_is_an_input(self):
        class Shifted(nn.Module):
            def forward(self, x, scale=2, shift=torch.ones(2)):  # noqa: B008
                return x * scale + shift

        wrapped, x = poptorch.inferenceModel(Shifted()), torch.randn(2)
        self.assert_close([wrapped(x), wrapped(x, shift=x)], [2 * x + 1, 3 * x])

    def test_a_loss_may_reach_no_parameter(self):
        model = Function(lambda x: poptorch.identity_loss(x, "sum"))
        model.unused = nn.Parameter(torch.ones(1))
        with self.assertWarnsRegex(UserWarning, "nothing is trained"):
            self.assertEqual(poptorch.trainingModel(model)(torch.ones(3)).item(), 3)


class ReplicasTest(FolderCase):
    backend = "native"

    def test_each_goes_on_from_its_own_buffers(self):
        x = torch.tensor([1.0, 10, 2, 20, 3, 30, 4, 40])
        for wrap, counts in (poptorch.inferenceModel, (4, 1)), (poptorch.trainingModel, (2, 2)):
            given = options(*counts, replicas=2).outputMode(poptorch.OutputMode.All)
            wrapped = wrap(model := Total(), given.broadcastBuffers(False))
            rows = x.view(4, 2).repeat(2, 1)
            totals, parities = map(torch.cat, zip(wrapped(x), wrapped(x), strict=True))
            self.assert_equal(totals, rows.cumsum(0).flatten())
            self.assert_equal(parities, ((rows > 2).cumsum(0) % 2 == 1).flatten())
            wrapped.copyWeightsToHost()
            self.assertEqual(model.total.item(), 20)
            wrapped.copyWeightsToDevice()
            self.assertEqual(wrapped(x)[0][:2].tolist(), [21, 30])

    def test_training_must_say_what_becomes_of_them(self):
        wrapped = poptorch.trainingModel(Total(), options(replicas=2))
        self.assertRaisesRegex(poptorch.Error, "'total'.*broadcastBuffers", wrapped, torch.ones(2))


class OptionsTest(FolderCase):
    def test_they_come_from_the_environment_and_from_files(self):
        text = '{"Training.gradientAccumulation": 3, "Distributed.configureProcessId": [1, 2]}'
        with mock.patch.dict(os.environ, POPTORCH_DEFAULT_OPTIONS=text):
            given = poptorch.Options().from_json('{"deviceIterations": 5}')
        self.assertEqual((given._micro_batches, given.Distributed.processId), (15, 1))
        self.assertRaisesRegex(ValueError, "'deviceIter'", given.from_json, '{"deviceIter": 1}')
        path = self.folder / "options"
        text = "# Comment\n\noutputMode(poptorch.OutputMode.Sum)\ndeviceIterations(0)"
        path.write_text(text, "utf-8-sig")  # As Notepad may save it.
        self.assertRaisesRegex(poptorch.ConfigFileError, "line 4", given.loadFromFile, path)
        self.assertIs(given.output_mode, poptorch.OutputMode.Sum)

    def test_an_assignment_is_checked_as_the_setter_is(self):
        given = poptorch.Options()
        given.replication_factor, given.Training.gradient_accumulation = 2, 3
        self.assertEqual(given._micro_batches, 6)
        self.assertRaises(ValueError, setattr, given, "device_iterations", 0)
        self.assertRaises(AttributeError, setattr, given, "device_iteration", 1)

    def test_every_session_option_is_taken(self):
        from staticflow.frontends.popart_options import DEFAULTS, PASSED_ON

        given, x = options(), torch.randn(2)
        for name in DEFAULTS.keys() - PASSED_ON.keys():
            given._popart.set(name, DEFAULTS[name])
        given._Popart.set("enableGradientAccumulation", True).set("syntheticDataMode", 1)
        with logs("WARN") as logged:
            given.logCycleCount(True).enableProfiling("report")
            self.assertIn("No PopVision report", logged())
        self.assert_equal(poptorch.inferenceModel(Function(torch.cos), given)(x), torch.ones(2))
        given = options()
        given._Popart.set("matmulOptions", {"partialsType": "half"}).set("accumulationFactor", 2)
        self.assertEqual(given._Popart.options["partials_type_matmuls"], "half")
        wrapped = poptorch.inferenceModel(nn.ReLU(), given)
        self.assertRaisesRegex(poptorch.Error, "imply 1", wrapped, x)

    def test_an_anchor_follows_the_output_mode(self):
        given, model = options(4).anchorTensor("bias", "UpdatedVar___last.bias"), Regression()
        wrapped = poptorch.trainingModel(model, given.outputMode(poptorch.OutputMode.EveryN, 2))
        wrapped(*batch())
        self.assert_equal(wrapped.getAnchoredTensor("bias")[2:], model.last.bias.detach())
        self.assertIs(poptorch.inferenceModel(model).options.output_mode, poptorch.OutputMode.All)


class WrapperTest(FolderCase):
    def test_after_destroy_training_goes_on_with_other_shapes(self):
        model, calls = Regression(), []
        twin = copy.deepcopy(model)
        eager, ours = (poptorch.optim.Adam(x.parameters(), lr=0.1) for x in (twin, model))
        wrapped = poptorch.trainingModel(model, optimizer=ours)
        before = poptorch.registerPreCompileHook(lambda: calls.append(bool(wrapped._executable)))
        with before, poptorch.registerPostCompileHook(lambda: calls.append(wrapped.isCompiled())):
            for data, owner in (batch(4), wrapped), (batch(2), model), (batch(3), wrapped):
                wrapped(*data)
                self.assertGreater(wrapped.compilationTime().total_seconds(), 0)
                owner.destroy()
                eager.zero_grad()
                twin(*data)[1].backward()
                eager.step()
        self.assertEqual(calls, [False, True] * 3)
        self.assert_close(model.state_dict(), twin.state_dict())
        self.assertFalse(hasattr(model, "destroy"))

    def test_a_wrapper_is_pickled_before_it_compiles_and_exports_to_a_folder(self):
        wrapped, stream, data = (
            poptorch.trainingModel(Regression(), options(2)),
            io.BytesIO(),
            batch(),
        )
        torch.save(wrapped, stream)
        twin = torch.load(io.BytesIO(stream.getvalue()), weights_only=False)
        wrapped.compileAndExport(self.folder, *data)
        (path,) = self.folder.iterdir()
        expected = wrapped(*data)
        self.assert_equal([twin(*data), poptorch.load(path)(*data)], [expected] * 2)
        self.assertTrue(poptorch.testing.allclose([expected], [expected]))
        self.assertFalse(poptorch.testing.allclose(expected, [expected[0], expected[1] + 1]))

    def test_an_optimizer_hands_over_its_state(self):
        model = Regression()
        first, second = (poptorch.optim.Adam(model.parameters()) for _ in "ab")
        wrapped = poptorch.trainingModel(model, optimizer=first)
        wrapped(*batch())
        wrapped.destroy()
        self.assertEqual((second.has_state(), second.max_grad_norm), (False, float("inf")))
        second.set_state_dict(first.get_state_dict())
        self.assertTrue(second.has_state())
        self.assert_equal(second.state_dict()["ipu_state"], first.state_dict()["ipu_state"])

    def test_a_float16_loss_takes_a_scale_beyond_float16(self):
        model = Function(lambda x: poptorch.identity_loss(x * model.w, "mean"))
        model.w = nn.Parameter(torch.zeros(64).half())
        optimizer = poptorch.optim.SGD(model.parameters(), lr=1, loss_scaling=2.0**17)
        poptorch.trainingModel(model, optimizer=optimizer)(torch.ones(64).half())
        self.assertEqual(set(model.w.tolist()), {-1 / 64})
