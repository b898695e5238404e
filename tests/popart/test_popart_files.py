"""The files that PopART writes, and those that its scripts expect to read."""

import os

import numpy as np

from staticflow import static
from tests.popart.test_popart import Interpreted, device, read, started, step
from tests.support.onnx_models import onnx, popart

helper, Types = onnx.helper, onnx.TensorProto


def poparts_model(nodes, initializers=(), name="BuilderGraph_3"):
    outputs = [onnx.ValueInfoProto(name="y")]
    graph = helper.make_graph(nodes, name, [], outputs, initializers)
    opsets = [helper.make_opsetid("", 11), helper.make_opsetid("ai.graphcore", 1)]
    return helper.make_model(graph, opset_imports=opsets)


def packed(array):
    field, word = ("uint64_data", "<u8") if array.dtype == "uint32" else ("int32_data", "<i4")
    words = np.zeros((array.size + 1) // 2 if array.dtype == "float16" else array.size, word)
    words.view("uint8")[: array.nbytes] = array.view("uint8")
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return Types(name="w", data_type=code, dims=array.shape, **{field: words.tolist()})


def y_of(model):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = popart.InferenceSession(source, popart.DataFlow(1, ["y"]), device())
    return step(started(session), {})["y"]


def initializers(path):
    return {x.name: x for x in onnx.load(path, load_external_data=False).graph.initializer}


class PopartsFilesTest(Interpreted):
    def test_narrow_tensors_are_packed(self):
        for dtype in "float16", "int8", "uint8", "int16", "uint16", "uint32", "bool":
            array = np.array([3, -2, 0, 100, 7]).astype(dtype)
            as_weight = poparts_model([helper.make_node("Identity", ["w"], ["y"])], [packed(array)])
            node = helper.make_node("Constant", [], ["y"], value=packed(array))
            node.attribute.append(helper.make_attribute("__debug_info_id", 1))
            for model in as_weight, poparts_model([node], name="renamed"):
                np.testing.assert_array_equal(y_of(model), array, strict=True)

    def test_a_word_for_each_element_is_still_read_so(self):
        nodes = [helper.make_node("Identity", ["w"], ["y"])]
        for values, name in ([5, 0, 0, 0], "standard"), ([1, 2, 3, 4], "BuilderGraph_0"):
            weight = helper.make_tensor("w", Types.INT16, [4], values)
            self.assertEqual(y_of(poparts_model(nodes, [weight], name)).tolist(), values)

    def test_the_importer_reads_them_too(self):
        from staticflow.onnx import load

        array, scope = np.float16([1.5, -2, 3]), static.Scope()
        load(poparts_model([helper.make_node("Neg", ["w"], ["y"])], [packed(array)]), scope)
        np.testing.assert_array_equal(scope.var("w").get_tensor(), array)

    def test_init_has_poparts_type_numbers_and_print_its_layout(self):
        attrs = {"shape": [2], "data_type": 11, "init_type": 1, "tensor_type": 0, "batch_axis": 0}
        nodes = [
            helper.make_node("Init", [], ["zeros"], domain="ai.graphcore", **attrs),
            helper.make_node("PrintTensor", ["zeros"], ["y"], domain="ai.graphcore", digits=8),
        ]
        np.testing.assert_array_equal(y_of(poparts_model(nodes)), np.float32([0, 0]), strict=True)

    def test_standard_external_data_is_read_and_never_written(self):
        w, c, path = self.random(3), self.random(3), self.folder / "standard.onnx"
        nodes = [
            helper.make_node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(c, "c"))
        ]
        nodes.append(helper.make_node("Add", ["w", "c"], ["y"]))
        model = poparts_model(nodes, [onnx.numpy_helper.from_array(w, "w")], "standard")
        everything = {"size_threshold": 0, "convert_attribute": True, "location": "data"}
        onnx.save(model, path, save_as_external_data=True, **everything)
        self.assert_close(y_of(str(path)), w + c)
        session = started(popart.InferenceSession(str(path), popart.DataFlow(1, ["y"]), device()))
        session.modelToHost(copy := self.folder / "copy.onnx")
        self.assertEqual(initializers(copy)["w"].raw_data, w.tobytes())


class OwnFilesTest(Interpreted):
    def setUp(self):
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        builder = self.builder = popart.Builder()
        self.w, self.feed = self.random(20_000), {"x": self.random(20_000)}
        x = builder.addInputTensor("FLOAT", [20_000], "x")
        y = builder.aiOnnx.mul([x, builder.addInitializedInputTensor(self.w, "w")])
        self.loss = builder.aiGraphcore.identityloss([y], popart.ReductionType.Sum)
        builder.addInitializedInputTensor(np.int64([4, 2**40]), "n")

    def session(self, model=None, batches=1):
        optimizer = popart.SGD({"defaultMomentum": (0.5, True), "defaultWeightDecay": (0.25, True)})
        model, flow = model or self.builder.getModelProto(), popart.DataFlow(batches, [self.loss])
        return popart.TrainingSession(model, flow, self.loss, optimizer, device())

    def after(self, updates):
        w, velocity = self.w, 0
        for _ in range(updates):
            velocity = 0.5 * velocity + self.feed["x"] + 0.25 * w
            w = w - 0.1 * velocity
        return w

    def test_values_are_in_the_typed_fields_unless_they_came_raw(self):
        self.builder.saveModelProto("built.onnx")
        started(self.session()).modelToHost("saved.onnx")
        for saved in map(initializers, ["built.onnx", "saved.onnx"]):
            np.testing.assert_array_equal(saved["w"].float_data, self.w)
            self.assertEqual(list(saved["n"].int64_data), [4, 2**40])
        self.assert_close(saved["Accl___w"].float_data, 0.25 * self.w)
        model = onnx.load("built.onnx")
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(self.w, "w"))
        started(self.session(model.SerializeToString())).modelToHost("raw.onnx")
        self.assertEqual(initializers("raw.onnx")["w"].raw_data, self.w.tobytes())

    def test_a_file_with_a_step_count_of_zero_has_no_decay_in_its_velocity(self):
        model = onnx.load_from_string(self.builder.getModelProto())
        for id, array in {"Accl___w": 0 * self.w, "Step___w": np.float32(0)}.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, id))
        step(session := started(self.session(model.SerializeToString())), self.feed)
        self.assert_close(read(session, w=self.w)["w"], self.after(1))

    def test_external_weights_are_updated_in_place_and_their_state_is_appended(self):
        self.builder.saveInitializersExternally(["n", "w"], "weights.bin")
        self.assertEqual(self.builder.getTensorShape(self.loss), [])
        session = started(self.session())
        for updates in 1, 2:
            step(session, self.feed)
            session.modelToHost("elsewhere/model.onnx")
            stored = np.fromfile("weights.bin", "float32", offset=16)
            self.assertEqual(stored.size, 2 * self.w.size)
            self.assert_close(stored[: self.w.size], self.after(updates))
        step(resumed := started(self.session("elsewhere/model.onnx")), self.feed)
        resumed.updateExternallySavedTensorLocations("weights.bin", self.folder / "next.bin")
        resumed.modelToHost("next.onnx")
        np.testing.assert_array_equal(np.fromfile("weights.bin", "float32", offset=16), stored)
        self.assert_close(read(started(self.session("next.onnx")), w=self.w)["w"], self.after(3))
        with self.assertRaisesRegex(popart.popart_exception, "exists already"):
            session.updateExternallySavedTensorLocations("weights.bin", "next.bin")

    def test_what_cannot_be_saved_externally(self):
        self.builder.saveInitializersExternally(["w"], "w.bin")
        for ids, name, message in [
            (["x"], "other.bin", "no initializer"),
            (["w"], "other.bin", "already"),
            (["n"], "absent/n.bin", "folder"),
            (["n"], "w.bin", "would be lost"),
        ]:
            with self.assertRaisesRegex(popart.popart_exception, message):
                self.builder.saveInitializersExternally(ids, name)
        self.assertEqual(os.listdir(), ["w.bin"])

    def test_a_saved_executable_goes_on(self):
        step(first := started(self.session()), self.feed)
        first.saveExecutable(self.folder)
        second = self.session()
        second.loadExecutable(self.folder)
        step(started(second), self.feed)
        self.assert_close(read(second, w=self.w)["w"], self.after(2))
        with self.assertRaisesRegex(popart.popart_exception, "other options"):
            self.session(batches=2).loadExecutable(self.folder)

    def test_the_transformer_converts_and_prunes(self):
        transformer = popart.GraphTransformer(self.builder.getModelProto())
        self.assertRaisesRegex(popart.popart_exception, "'n'", transformer.convertINT64ToINT32)
        transformer.convertINT64ToINT32(clip=True)
        transformer.convertFloatsToHalfs()
        graph = onnx.load_from_string(transformer.getModelProto()).graph
        self.assertEqual(list(graph.initializer[1].int32_data), [4, 2**31 - 1])
        transformer.removeUnusedInputs()
        transformer.convertInitializersToConstants(["w"])
        model, x = transformer.getModelProto(), np.float16(self.feed["x"])
        self.assertEqual(popart.Builder(model).getInputTensorIds(), ["x"])
        session = started(popart.InferenceSession(model, popart.DataFlow(1, ["Mul:0"]), device()))
        np.testing.assert_array_equal(step(session, {"x": x})["Mul:0"], x * np.float16(self.w))

    def test_the_transformer_has_batch_norms_train(self):
        builder, x = popart.Builder(), self.random(8, 2)
        vectors = [builder.addInitializedInputTensor(np.ones(2, "float32")) for _ in range(4)]
        ids = [builder.addInputTensor(popart.TensorInfo(np.float32, [8, 2]), "x"), *vectors]
        (y,) = builder.aiOnnx.batchnormalization(ids, 1, 0.0)
        transformer = popart.GraphTransformer(builder.getModelProto())
        transformer.prepareNodesForTraining()
        flow = popart.DataFlow(1, [y])
        session = started(popart.InferenceSession(transformer.getModelProto(), flow, device()))
        self.assert_close(step(session, {"x": x})[y], (x - x.mean(0)) / x.std(0) + 1, atol=1e-5)
