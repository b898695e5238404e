"""What a session shows of its optimizer and its loss scale, and how it takes inputs and options."""

import numpy as np

from tests.popart.test_popart import Interpreted, device, options, read, started, step
from tests.support.onnx_models import Case, popart

SUM = popart.ReductionType.Sum


def accumulating(count, **more):
    return options(enableGradientAccumulation=True, accumulationFactor=count, **more)


def scaling(chosen=None, **settings):
    chosen = chosen or options()
    chosen.automaticLossScalingSettings = popart.AutomaticLossScalingSettings(True, **settings)
    return chosen


class Product:
    """The loss is the sum of x * w, or what `loss_of` makes of that product."""

    def session(self, anchors, optimizer, chosen, batches=1, model=None, ipus=1, **how):
        builder, dtype = popart.Builder(), np.dtype(how.get("dtype", "float32"))
        x = builder.addInputTensor(popart.TensorInfo(dtype, [2]), *how.get("fed", ()), "x")
        w = builder.addInitializedInputTensor(np.ones(2, dtype), *how.get("kept", ()), "w")
        loss_of = how.get("loss_of", lambda b, y: b.aiGraphcore.identityloss([y], SUM))
        loss = loss_of(builder, builder.aiOnnx.mul([x, w]))
        given = model or builder.getModelProto(), popart.DataFlow(batches, anchors), loss
        return started(popart.TrainingSession(*given, optimizer, device(ipus), userOptions=chosen))


class LossScaleTest(Product, Case):
    def half(self, anchors, scale, chosen, batches, **more):
        optimizer = popart.SGD({"lossScaling": (scale, False), "defaultLearningRate": (8, True)})
        return self.session(anchors, optimizer, chosen, batches, dtype="float16", **more)

    def test_a_scale_beyond_float16_trains(self):
        def small(builder, y):
            return builder.aiGraphcore.l1loss([y], 2**-8)

        def two_terms(builder, y):
            return builder.aiOnnx.add([builder.aiGraphcore.l1loss([y], 2**-9) for _ in "ab"])

        for chosen, loss_of, scales in [
            (options(ensureFp32LossScaleTensor=True), small, [2**16] * 3),
            (scaling(), two_terms, [2**16, 2**17, 2**18]),
        ]:
            session = self.half(["w", "finalLossScale"], 2**16, chosen, 3, loss_of=loss_of)
            anchors = step(session, {"x": np.ones((3, 2), "float16")})
            self.assertEqual(anchors["finalLossScale"].tolist(), scales)
            self.assertEqual(anchors["w"][:, 0].tolist(), [1 - n / 64 for n in (1, 2, 3)])

    def test_a_scale_that_float16_must_hold_stops_short_of_it(self):
        def opaque(builder, y):
            return builder.aiOnnx.reducemax([y], keepdims=0)

        chosen = scaling(binEdgeLocation=1.0)
        session = self.half(["finalLossScale"], 2**14, chosen, 4, loss_of=opaque)
        scales = step(session, {"x": np.float16([[2**-9, 0]] * 4)})["finalLossScale"]
        self.assertEqual(scales.tolist(), [2**14, 2**15, 2**15, 2**15])

    def test_a_skipped_update_shows_the_weight_that_was_kept(self):
        ids = ["w", "lossScaleUpdateFactor", "UpdatedVar___lossScaleUpdateFactor"]
        session = self.half([*ids, "lossScaling_FLOAT16"], 4, scaling(), 3)
        anchors = step(session, {"x": np.float16([[2**15] * 2, [2**-4] * 2, [0, 0]])})
        values = [anchors["w"][:, 0], *[anchors[id] for id in (*ids[1:], "lossScaling_FLOAT16")]]
        self.assertEqual(
            np.array(values).tolist(), [[1, 0.5, 0.5], [1, 0.5, 1], [0.5, 1, 2], [4, 4, 4]]
        )

    def test_histograms_count_the_gradients_on_each_side_of_the_edge(self):
        tracked = {"toTrackTensors": ["w"], "gradientTensorTrackingMethod": 2}
        chosen = scaling(accumulating(3), binEdgeLocation=1 / 1024, **tracked)
        session = self.half(["summedHistograms", "Accum___autoLossScaleStats"], 1, chosen, 1)
        each, summed = step(session, {"x": np.float16([[1, 2], [1, 100], [100, -100]])}).values()
        self.assertEqual(each.tolist(), [[2, 0], [1, 1], [0, 2]])
        self.assertEqual(summed.tolist(), [[2, 0], [3, 1], [3, 3]])

    def test_a_checkpoint_keeps_the_phase_of_the_period(self):
        given, feed = (["finalLossScale"], 1, scaling(updatePeriod=4), 3), np.zeros(6, "float16")
        step(first := self.half(*given), {"x": feed})
        first.modelToHost(path := self.folder / "model.onnx")
        for session in first, self.half(*given, model=str(path)):
            self.assertEqual(step(session, {"x": feed})["finalLossScale"].tolist(), [2, 2, 4])


class AnchorTest(Product, Interpreted):
    def test_under_accumulation_a_weight_is_the_one_that_was_used(self):
        x = self.random(2, 3, 2, 2)
        chosen = accumulating(3, enableReplicatedGraphs=True, replicatedGraphCount=2)
        ids = ["w", "UpdatedVar___w", "Accum___w"]
        session = self.session(ids, popart.ConstSGD(1), chosen, 2, ipus=2)
        used, updated, sums = step(session, {"x": x}).values()
        after = 1 - x.sum((1, 2), keepdims=True).cumsum(0)
        self.assert_close(updated, np.broadcast_to(after, x.shape))
        self.assert_close(used, np.broadcast_to([np.ones_like(after[0]), after[0]], x.shape))
        self.assert_close(sums, x.cumsum(1))
        self.assertEqual(read(session, Accum___w=x[0, 0, 0])["Accum___w"].tolist(), [0, 0])

    def test_the_compound_scalars_follow_the_optimizer(self):
        def made(rate):
            values = {"defaultLearningRate": rate, "defaultDampening": 0.5, "lossScaling": 4}
            values["defaultWeightDecay"] = 0.25
            return popart.SGD({k: (x, False) for k, x in values.items()}, debugContext="sgd")

        ids = [popart.reservedDefaultScaledLearningRate0Prefix() + "FLOAT"]
        ids += [popart.reservedDefaultWeightDecayScaleFactor0Prefix() + "FLOAT"]
        mean = accumulating(2, accumulationAndReplicationReductionType=popart.ReductionType.Mean)
        session = self.session(ids, made(1), mean)
        session.updateOptimizerFromHost(made(2))
        anchors = step(session, {"x": self.random(2, 2)})
        self.assertEqual([x.tolist() for x in anchors.values()], [[0.125] * 2, [0.75] * 2])

    def test_an_unchecked_input_is_read_in_a_circle(self):
        session, x = self.session(["x"], popart.ConstSGD(1), options(), 3), self.random(2, 2)
        io = popart.PyStepIO({"x": x}, anchors := session.initAnchorArrays())
        self.assertRaises(popart.popart_exception, session.run, io)
        io.enableRuntimeAsserts(False)
        for rows in [0, 1, 0], [1, 0, 1]:
            session.run(io)
            self.assert_close(anchors["x"], x[rows])

    def test_replicas_share_a_broadcast_input_and_every_weight(self):
        given = ["x"], popart.ConstSGD(1), options(enableReplicatedGraphs=True), 3
        given[2].replicatedGraphCount, x = 2, self.random(3, 2)
        fed = [popart.InputSettings(popart.ReplicatedStreamMode.Broadcast)]
        kept = [popart.VariableSettings(popart.CommGroup(popart.CommGroupType.Consecutive, 2))]
        session = self.session(*given, ipus=2, fed=fed, kept=kept)
        self.assert_close(step(session, {"x": x})["x"], np.stack([x, x], 1))
        apart = [popart.VariableSettings(popart.CommGroup(popart.CommGroupType.Ungrouped))]
        with self.assertRaisesRegex(popart.popart_exception, "several values"):
            self.session(*given, ipus=2, kept=apart)

    def test_the_random_state_can_be_returned_to(self):
        def dropped(builder, y):
            return builder.aiGraphcore.identityloss(builder.aiOnnx.dropout([y], 1))

        session = self.session(["Gradient___w"], popart.ConstSGD(1), options(), 32, loss_of=dropped)
        session.setRandomSeed(0)
        state, feed = session.getRNGState(), {"x": np.ones(64, "float32")}
        first, second = (step(session, feed)["Gradient___w"].tolist() for _ in "ab")
        session.setRNGState(state)
        self.assertNotEqual(first, second)
        self.assertEqual(step(session, feed)["Gradient___w"].tolist(), first)


class ArgumentsTest(Case):
    def test_the_forms_of_a_location_and_a_return_type(self):
        off, on = popart.TensorStorage.OffChip, popart.ReplicatedTensorSharding.On
        tiles, overlap = popart.TileSet.IO, popart.ExchangeStrategy.OverlapStep
        short, long = popart.TensorLocation(off, on), popart.TensorLocation(off, tiles, tiles, on)
        self.assertEqual((short.loadTileSet, short.replicatedTensorSharding), (0, on))
        self.assertEqual((long.loadTileSet, long.replicatedTensorSharding), (tiles, on))
        self.assertIs(popart.TensorLocationSettings(off, 0).location.storage, off)
        for given in ("All", tiles, overlap), ("EveryN", 2, tiles, overlap):
            kind = popart.AnchorReturnType(*given)
            self.assertEqual((kind.tileSet(), kind.exchangeStrategy()), (tiles, overlap))

    def test_options_that_stand_for_others(self):
        chosen = options(defaultPrefetchBufferingDepth=3)
        chosen.enableExplicitIR(True)
        self.assertEqual((chosen.defaultBufferingDepth, chosen.useHostCopyOps), (3, True))
        with self.assertRaisesRegex(AttributeError, "is 'phases' meant"):
            chosen.executionPhaseSettings.phase = 2

    def test_an_id_alone_is_placed_at_zero(self):
        builder = popart.Builder()
        with builder.virtualGraph(value=1):
            y = builder.aiOnnx.relu([builder.addInputTensor("FLOAT", [1])])
        self.assertEqual(builder.getVirtualGraph(y), 1)
        builder.virtualGraph(y)
        builder.recomputeOutput(y, popart.RecomputeType.Recompute)
        self.assertEqual(builder.getVirtualGraph(y), 0)
        self.assertTrue(builder.getRecomputeOutputInBackwardPass(y))

    def test_the_lists_of_ops(self):
        self.assertIn(("ai.graphcore", "Sort", 1), popart.getSupportedOperations(False))
        missing = {op.type for op in popart.getUnsupportedOperations(11)}
        self.assertEqual({"StringNormalizer", "Relu"} & missing, {"StringNormalizer"})
