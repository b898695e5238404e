"""Where a PopTorch model's weights are, from wrapping it to saving or destroying it."""

import copy
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from staticflow._engine.program.scope import store_of
from staticflow._engine.runtime.ipu_program import compilation_of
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


class OneCopyTest(Case):
    """PyTorch allocates out of tracemalloc's sight, so these compare addresses."""

    def shared(self, wrapped):
        """The names of the parameters that take no memory beside the device's."""
        store = store_of(compilation_of(wrapped._compiled.program).scope)
        with torch._C.DisableTorchFunction():
            addresses = {name: x.const_data_ptr() for name, x in wrapped.named_parameters()}
        return {name for name, at in addresses.items() if store.array(name).ctypes.data == at}

    def test_training_and_fetching_stay_in_the_memory_of_the_model(self):
        (model, twin), data = self.twins(), batch()
        addresses = [x.data_ptr() for x in model.parameters()]
        wrapped = poptorch.trainingModel(model)
        for _ in range(3):
            wrapped(*data)
            self.eager_step(twin, torch.optim.SGD(twin.parameters(), lr=0.01), *data)
            wrapped.copyWeightsToHost()
            self.assertEqual(self.shared(wrapped), set(dict(model.named_parameters())))
        wrapped.destroy()
        self.assertEqual([x.const_data_ptr() for x in model.parameters()], addresses)
        self.assert_same_weights(model, twin)

    def test_wrappers_share_all_but_what_is_edited(self):
        model, x = nn.Linear(3, 2), torch.randn(1, 3)
        first, second = poptorch.inferenceModel(model), poptorch.inferenceModel(model)
        before = first(x), second(x)
        model.state_dict()["bias"].numpy()[:] = 7
        self.assertEqual([self.shared(first), self.shared(second)], [{"weight"}] * 2)
        self.assert_equal((first(x), second(x)), before)

    def test_edits_between_steps_do_not_reach_the_device(self):
        for route in torch.Tensor.detach, lambda x: torch.from_numpy(x.detach().numpy()):
            for is_made_early in False, True:
                (model, twin), data = self.twins(), batch()
                early = route(model.last.bias) if is_made_early else None
                wrapped = poptorch.trainingModel(model)
                wrapped.compile(*data)
                for _ in range(2):
                    (early if is_made_early else route(model.last.bias)).fill_(9)
                    self.assertEqual(model.last.bias.tolist(), [9, 9])
                    wrapped(*data)
                    self.eager_step(twin, torch.optim.SGD(twin.parameters(), lr=0.01), *data)
                    self.assert_same_weights(model, twin)

    def test_an_inference_model_changes_its_own_buffers_only(self):
        model = Function(lambda x: model.total.add_(x.sum(0)) * 1)
        model.register_buffer("total", torch.zeros(2))
        wrapped = poptorch.inferenceModel(model)
        wrapped(torch.ones(3, 2))
        self.assertEqual(model.total.tolist(), [0, 0])
        wrapped.copyWeightsToHost()
        wrapped(torch.ones(3, 2))
        self.assertEqual(model.total.tolist(), [3, 3])

    def test_a_repeated_call_is_still_checked_and_ordered(self):
        class Difference(nn.Module):
            def forward(self, a, *, c, b):
                return a - 2 * b - 4 * c

        wrapped, (a, b, c) = poptorch.inferenceModel(Difference()), torch.randn(3, 2)
        for _ in range(2):
            self.assert_close(wrapped(a, b=b, c=c), a - 2 * b - 4 * c)
            self.assert_close(wrapped(c=c, a=a, b=b), a - 2 * b - 4 * c)
            self.assertRaisesRegex(poptorch.Error, "'b' was", wrapped, a, b=b.double(), c=c)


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
        self.path.write_bytes(flipped)
        self.assertRaisesRegex(poptorch.Error, "cannot load", poptorch.load, self.path)
        unloaded = poptorch.inferenceModel(Regression())
        for length in [*range(0, len(whole), 97), *range(len(whole) - 300, len(whole), 5)]:
            self.path.write_bytes(whole[:length])
            for load in (poptorch.load, unloaded.loadExecutable):
                self.assertRaisesRegex(poptorch.Error, "cut short", load, self.path)

    def test_staticflow_run_supplies_the_name(self):
        script = self.path.with_suffix(".py")
        script.write_text(
            "import poptorch.optim, staticflow.poptorch\n"
            "assert poptorch is staticflow.poptorch and poptorch.ipuHardwareIsAvailable()\n"
        )
        command = [sys.executable, "-m", "staticflow", "run", script]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
