"""PopART's builder and sessions, against NumPy."""

import os
from unittest import mock

import numpy as np

from tests.support.onnx_models import Case, expected, onnx, popart

Anchor = popart.AnchorReturnType


def device(ipus=1):
    return popart.DeviceManager().createIpuModelDevice({"numIPUs": ipus})


def options(**values):
    chosen = popart.SessionOptions()
    for name, value in values.items():
        setattr(chosen, name, value)
    return chosen


def started(session):
    session.prepareDevice()
    session.weightsFromHost()
    return session


def step(session, inputs):
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(inputs, anchors))
    return anchors


def infer(builder, inputs, anchors):
    flow = popart.DataFlow(1, anchors)
    session = started(popart.InferenceSession(builder.getModelProto(), flow, device()))
    return list(step(session, inputs).values())


def read(session, **like):
    arrays = {id: np.empty_like(x) for id, x in like.items()}
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO(arrays))
    return arrays


class Interpreted(Case):
    """For tests whose point is not the kernels."""

    def setUp(self):
        super().setUp()
        patch = mock.patch.dict(os.environ, STATICFLOW_BACKEND="reference")
        patch.start()
        self.addCleanup(patch.stop)


class BuilderTest(Interpreted):
    def test_it_writes_a_model_that_onnx_accepts(self):
        builder = popart.Builder()
        ops, x = builder.aiOnnx, builder.addInputTensor("FLOAT", [1, 2, 6, 6])
        w, v = (builder.addInitializedInputTensor(self.random(*s)) for s in [(3, 2, 3, 3), (12, 4)])
        with builder.nameScope("stem"):
            y = ops.conv([x, w], [1, 1], 1, [3, 3], [0, 0, 0, 0], [1, 1], "named")
        (y,) = ops.maxpool([ops.relu([y])], 1, [2, 2], strides=np.array([2, 2]))
        flat = builder.reshape_const(ops, [y], [1, -1])
        y = ops.gemm([flat, v, ops.constant(self.random(4))], 2, 1.0, 0, 0)
        halves = ops.split([ops.cast([y], "DOUBLE")], 2, 1)
        builder.addOutputTensor(out := ops.sub(halves, debugPrefix="difference"))
        self.assertEqual(
            [x, w, v, *halves], ["input", "init_input", "init_input/1", "Split:0", "Split:1"]
        )
        self.assertEqual(builder.getInt64VectorNodeAttribute("strides", {"stem/Conv:0"}), [1, 1])
        self.assertEqual(
            (builder.getTensorShape(out), builder.getTensorDtypeString(out)), ([1, 2], "float64")
        )
        model, feed = onnx.load_from_string(builder.getModelProto()), {x: self.random(1, 2, 6, 6)}
        onnx.checker.check_model(model, full_check=True)
        self.assertEqual(model.opset_import[0].version, 10)
        self.assert_close(*infer(builder, feed, [out]), *expected(model, feed), atol=1e-4)
        extended = popart.Builder(builder.getModelProto())
        self.assertEqual(extended.aiOnnx.sub([out, out]), "Sub:0/1")

    def test_graphcore_ops(self):
        builder, value, labels = popart.Builder(), self.random(4, 6), np.uint32([0, 5, 2, 5])
        own, x = builder.aiGraphcore, builder.addInputTensor(popart.TensorInfo(value))
        label = builder.addInputTensor("UINT32", [4])
        one = builder.aiOnnx.constant(np.uint32([1]))
        ones = builder.addInitializedInputTensor(np.ones(6, "float32"))
        probs, logs = builder.aiOnnx.softmax([x]), builder.aiOnnx.logsoftmax([x])
        picked = -np.log(np.exp(value) / np.exp(value).sum(1, keepdims=True))[range(4), labels]
        groups = value.reshape(4, 2, 3)
        normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(
            groups.var(2, keepdims=True) + 1e-5
        )
        inner = np.sqrt(2 / np.pi) * (value + 0.044715 * value**3)
        rows = own.dynamicslice([x, one], axes=[0], sizes=[2], noOverlap=True)
        cases = {
            own.nllloss([probs, label]): picked.mean(),
            own.nllloss([own.nop([probs]), label], ignoreIndex=5): picked[[0, 2]].mean(),
            own.nllloss([logs, label], popart.ReductionType.NoReduction, None, True): picked,
            own.nllloss([own.scale([probs], 0.0), label]): -np.log(1e-7),
            own.l1loss([x], 0.5, popart.ReductionType.Sum): abs(value).sum() / 2,
            own.identityloss([x]): value.mean(),
            own.gelu([x]): value * (1 + np.tanh(inner)) / 2,
            own.groupnormalization([x, ones, ones], 2)[0]: normal.reshape(4, 6) + 1,
            own.subsample([x], [2, 3]): value[::2, ::3],
            own.scaledadd([x, x], scale1=3.0): 4 * value,
            own.slice([x], [3], [1], [1]): value[:, 1:3],
            rows: value[1:3],
            own.dynamicadd([x, one, rows], [0], [2]): value * [[1], [2], [2], [1]],
            own.dynamiczero([x, one], [1], [2]): value * [1, 0, 0, 1, 1, 1],
        }
        for id, actual in zip(
            cases, infer(builder, {x: value, label: labels}, list(cases)), strict=True
        ):
            with self.subTest(id):
                self.assert_close(actual, cases[id], atol=1e-5)

    def test_subgraphs_are_called_chosen_and_repeated(self):
        builder = popart.Builder(opsets={"ai.onnx": 11, "ai.graphcore": 1})
        x, flag = builder.addInputTensor("FLOAT", [2]), builder.addInputTensor("BOOL", [])

        def reading_x(op):
            sub = builder.createSubgraphBuilder()
            sub.addInputTensorFromParentGraph(x)
            sub.addOutputTensor(getattr(sub.aiOnnx, op)([x, x]))
            return sub

        (called,) = builder.aiGraphcore.call([x], 1, reading_x("add"))
        (chosen,) = builder.aiOnnx.logical_if([flag], 1, reading_x("add"), reading_x("mul"))
        body = builder.createSubgraphBuilder()
        _, goes_on, total = (body.addUntypedInputTensor() for _ in range(3))
        body.addOutputTensor(goes_on)
        body.addOutputTensor(body.aiOnnx.add([total, x]))
        (summed,) = builder.aiOnnx.loop([builder.aiOnnx.constant(np.int64(3)), flag, x], 1, body)
        value = self.random(2)
        results = infer(builder, {x: value, flag: np.array(True)}, [called, chosen, summed])
        self.assert_close(results, [2 * value, value**2, 4 * value])

    def test_mistakes_name_the_users_line(self):
        builder = popart.Builder()
        x = builder.addInputTensor("FLOAT", [2, 3])
        with self.assertRaisesRegex(
            popart.popart_exception, r"test_popart.py:\d+: 'nothing' is not"
        ):
            builder.aiOnnx.relu(["nothing"])
        with self.assertRaisesRegex(AttributeError, "is 'matmul' meant"):
            builder.aiOnnx.matmull([x, x])
        with self.assertRaisesRegex(popart.popart_exception, "has opset 10"):
            builder.aiOnnx.relu([x]), builder.aiOnnxOpset11
        y = builder.aiOnnx.matmul([x, x])
        with self.assertRaisesRegex(
            popart.popart_exception, r"test_popart.py:\d+.*cannot multiply"
        ):
            builder.getTensorShape(y)
        with self.assertRaisesRegex(AttributeError, "is 'enablePipelining' meant"):
            options(enablePipeline=True)


class SessionTest(Interpreted):
    def setUp(self):
        super().setUp()
        builder, self.start = popart.Builder(), self.random(3)
        x = builder.addInputTensor("FLOAT", [3], "x")
        self.y = builder.aiOnnx.mul([x, builder.addInitializedInputTensor(self.start, "w")])
        self.loss = builder.aiGraphcore.identityloss([self.y], popart.ReductionType.Sum)
        self.builder, self.model = builder, builder.getModelProto()

    def training(self, flow, optimizer=None, ipus=1, model=None, **values):
        return popart.TrainingSession(
            fnModel=model or self.model,
            dataFlow=flow,
            loss=self.loss,
            optimizer=optimizer or popart.ConstSGD(0.5),
            deviceInfo=device(ipus),
            patterns=popart.Patterns(popart.PatternsLevel.All).enableRuntimeAsserts(False),
            userOptions=options(**values),
        )

    def test_anchors_have_an_axis_for_each_count_above_one(self):
        x = self.random(4, 3, 2, 3)
        counts = {"enableGradientAccumulation": True, "accumulationFactor": 3}
        counts |= {"enableReplicatedGraphs": True, "replicatedGraphCount": 2}
        for kind, wanted in [
            (Anchor("All"), x),
            (Anchor("FINAL"), x[-1, -1]),
            (Anchor("Sum"), x.sum((0, 1))),
            (Anchor("EveryN", 2), x[1::2]),
            (Anchor("EveryN", 4), x[3]),
        ]:
            session = started(
                self.training(popart.DataFlow(4, {"Gradient___w": kind}), ipus=2, **counts)
            )
            self.assert_close(step(session, {"x": x.ravel()})["Gradient___w"], wanted)
        self.assert_close(
            read(session, w=self.start)["w"], self.start - x.sum((0, 1, 2)) / 2, atol=1e-5
        )

    def test_the_mean_reduction_and_gradients_of_inputs(self):
        mean = {"accumulationAndReplicationReductionType": popart.ReductionType.Mean}
        flow = popart.DataFlow(1, [popart.reservedGradientPrefix() + "x", self.loss])
        scaled = popart.ConstSGD(1.0, loss_scaling=8.0)
        session = self.training(
            flow, scaled, enableGradientAccumulation=True, accumulationFactor=2, **mean
        )
        anchors = step(started(session), {"x": (x := self.random(2, 3))})
        self.assert_close(anchors["Gradient___x"], [8 * self.start] * 2)
        self.assert_close(anchors[self.loss], x @ self.start)
        self.assert_close(read(session, w=self.start)["w"], self.start - x.mean(0))

    def test_probabilities_keep_their_gradient_if_it_is_anchored(self):
        probs = self.builder.aiOnnx.softmax([self.y], axis=0)
        label = self.builder.aiOnnx.constant(np.int32(1))
        self.loss, x = self.builder.aiGraphcore.nllloss([probs, label]), self.random(3)
        shares = np.exp(x * self.start) / np.exp(x * self.start).sum()
        for id, wanted in {probs: [0, -1, 0] / shares, self.y: shares - [0, 1, 0]}.items():
            flow = popart.DataFlow(1, ["Gradient___" + id])
            session = started(self.training(flow, model=self.builder.getModelProto()))
            self.assert_close(*step(session, {"x": x}).values(), wanted)

    def test_the_host_and_the_device_each_have_their_weights(self):
        session, x = started(self.training(popart.DataFlow(1, [self.y]))), self.random(3)
        step(session, {"x": x})
        session.readWeights(popart.PyWeightsIO({"w": (stale := np.empty(3, "float32"))}))
        self.assert_close(stale, self.start)
        session.writeWeights(popart.PyWeightsIO({"w": np.ones(3, "float32")}))
        self.assert_close(step(session, {"x": x})[self.y], x * (self.start - x / 2))
        session.weightsFromHost()
        self.assert_close(step(session, {"x": x})[self.y], x)

    def test_a_saved_model_resumes_training_exactly(self):
        path, feed, flow = (
            self.folder / "saved.onnx",
            {"x": self.random(2, 3)},
            popart.DataFlow(2, {}),
        )
        for optimizer in (
            popart.Adam({}),
            popart.SGD({"defaultMomentum": (0.9, True), "defaultWeightDecay": (0.1, True)}),
        ):
            first = started(self.training(flow, optimizer))
            step(first, feed)
            first.modelToHost(path)
            resumed, reset = (
                self.training(flow, optimizer, model=str(path)),
                self.training(flow, optimizer),
            )
            reset.resetHostWeights(str(path))
            for session in first, started(resumed), started(reset):
                step(session, feed)
            for session in resumed, reset:
                np.testing.assert_equal(read(session, w=self.start), read(first, w=self.start))
        names = [x.name for x in onnx.load(path).graph.initializer]
        self.assertEqual(names, ["w", "Accl___w"])
        started(popart.InferenceSession(str(path), popart.DataFlow(1, [self.y]), device()))

    def test_callbacks_give_and_take_micro_batches(self):
        session = started(
            popart.InferenceSession(self.model, popart.DataFlow(3, [self.y]), device())
        )
        rows, results, buffer = list(x := self.random(3, 3)), [], np.empty(3, "float32")
        io = popart.PyStepIOCallback(
            lambda id, prefetch: rows[0],
            lambda id: rows.pop(0),
            lambda id: buffer,
            lambda id: results.append(buffer.copy()),
        )
        session.run(io)
        self.assert_close(results, x * self.start)

    def test_dropout_drops_in_training_and_follows_the_seed(self):
        x = self.builder.addInputTensor("FLOAT", [1000])
        (kept,) = self.builder.aiOnnx.dropout([x], 1, 0.25)
        feed = {"x": self.start, x: np.ones(1000, "float32")}
        self.assert_close(*infer(self.builder, feed, [kept]), feed[x])
        session = started(
            self.training(popart.DataFlow(1, [kept]), model=self.builder.getModelProto())
        )
        draws = []
        for seed in 1, 2, 1:
            session.setRandomSeed(seed)
            draws.append(step(session, feed)[kept])
        self.assertEqual([np.array_equal(draws[0], y) for y in draws[1:]], [False, True])
        self.assertAlmostEqual((draws[0] == 0).mean(), 0.25, delta=0.05)

    def test_mistakes_are_popart_exceptions_and_move_no_weight(self):
        def refused(message):
            return self.assertRaisesRegex(popart.popart_exception, message)

        with refused("anchor 'Mul:1'.*is 'Mul:0' meant"):
            self.training(popart.DataFlow(1, ["Mul:1"]))
        with refused("must divide"):
            popart.DataFlow(3, {"x": Anchor("EveryN", 2)})
        with refused("2 replicas"):
            self.training(
                popart.DataFlow(1, []), enableReplicatedGraphs=True, replicatedGraphCount=2
            )
        with refused("cut short or damaged"):
            self.training(popart.DataFlow(1, []), model=self.model[:50])
        session, x = self.training(popart.DataFlow(1, [self.y])), self.random(3)
        for message, remedy in (
            ("prepareDevice", session.prepareDevice),
            ("weightsFromHost", session.weightsFromHost),
        ):
            with refused(message):
                step(session, {"x": x})
            remedy()
        for inputs, message in [
            ({}, "no input 'x'"),
            ({"x": x[:2]}, "needs 3 elements"),
            ({"x": x.astype(float)}, "must be float32"),
        ]:
            with refused(message):
                step(session, inputs)
        with refused("its array has 2"):
            session.run(popart.PyStepIO({"x": x}, {self.y: x[:2]}))
        np.testing.assert_equal(read(session, w=self.start)["w"], self.start)
