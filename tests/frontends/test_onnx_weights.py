"""A model's large initializers are held once, whichever way it is loaded."""

import io
import tempfile
import unittest
from pathlib import Path

import numpy as np

from staticflow import static
from tests.support.memory import peak_bytes
from tests.support.onnx_models import expected, model_of, onnx, popart

# isort: split
from staticflow._engine.formats.files import Reader
from staticflow.frontends.onnx.weights import read_apart, taken_apart
from staticflow.onnx import backend, load

COUNT, SHAPE = 8, (512, 512)
NBYTES = COUNT * 4 * SHAPE[0] * SHAPE[1]


def restored(model):
    for tensor in model.proto.graph.initializer:
        if tensor.name in model.weights:
            tensor.raw_data = model.weights[tensor.name].tobytes()
    return model.proto


class WeightsTest(unittest.TestCase):
    def test_a_second_model_with_the_same_names_warns(self):
        text, scope = "g (float[1] x) => (float[1] y) { y = Mul(x, w) }", static.Scope()
        load(model_of(text, w=np.float32([2])), scope)
        with self.assertWarnsRegex(UserWarning, "replace other values of 'w'"):
            load(model_of(text, w=np.float32([7])), scope)

    def setUp(self):
        rng = np.random.default_rng(0)
        self.weights = {f"w{i}": rng.random(SHAPE, "float32") for i in range(COUNT)}
        self.x = rng.random(SHAPE, "float32")
        self.model = model_of(
            f"""g (float[512, 512] x) => (float[512, 512] y, float loss) {{
                y = Sum(x, small, {", ".join(self.weights)})
                loss = ReduceMean<keepdims = 0>(y)
            }}""",
            small=np.ones(1, "float32"),
            **self.weights,
        )
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = str(Path(folder.name, "model.onnx"))
        onnx.save(self.model, self.path)

    def test_the_parts_make_the_model_again(self):
        self.model.doc_string, self.model.graph.initializer[1].doc_string = "", "after the data"
        self.model.model_version = -1
        stream = io.BytesIO(self.model.SerializeToString())
        for model in read_apart(Reader(stream)), taken_apart(self.model):
            self.assertEqual(model.weights.keys(), self.weights.keys())
            self.assertEqual(restored(model), self.model)

    def test_a_tensor_of_the_wrong_length_is_still_refused(self):
        self.model.graph.initializer[1].dims[0] = 511
        for source in self.model, self.model.SerializeToString():
            self.assertRaisesRegex(ValueError, "tensor 'w0'", load, source, static.Scope())

    def test_a_file_is_read_straight_into_the_scope(self):
        external = self.path + ".2"
        onnx.save(onnx.load(self.path), external, save_as_external_data=True)
        for path in self.path, external:
            scope = static.Scope()
            self.assertLess(peak_bytes(lambda: load(path, scope)), 1.15 * NBYTES)  # noqa: B023
            for name, array in self.weights.items():
                np.testing.assert_array_equal(scope.var(name).get_tensor(), array)

    def test_a_prepared_model_needs_its_protobuf_no_more(self):
        prepared, (wanted, _) = [], expected(self.model, {"x": self.x})
        self.assertLess(
            peak_bytes(lambda: prepared.append(backend.prepare(self.model))), 1.4 * NBYTES
        )
        self.model.Clear()
        np.testing.assert_allclose(prepared[0].run([self.x]).y, wanted, 1e-6)

    def test_a_session_shares_the_hosts_weights_until_it_trains(self):
        device = popart.DeviceManager().createCpuDevice()
        flow, stepio = popart.DataFlow(1, []), popart.PyStepIO({"x": self.x}, {})
        session = popart.TrainingSession(self.path, flow, "loss", popart.ConstSGD(1e4), device)
        session.prepareDevice()
        self.assertLess(peak_bytes(session.weightsFromHost), 0.1 * NBYTES)
        session.run(stepio)
        read = {"w0": np.empty(SHAPE, "float32")}
        session.readWeights(popart.PyWeightsIO(read))
        np.testing.assert_array_equal(read["w0"], self.weights["w0"])
        session.weightsToHost()
        session.readWeights(popart.PyWeightsIO(read))
        np.testing.assert_allclose(read["w0"], self.weights["w0"] - 1e4 / self.x.size, atol=1e-6)
