"""PopART's optimizers against their formulas, and automatic loss scaling against a fixed scale."""

import itertools

import numpy as np

from tests.engine.formats.test_release_files import RELEASE
from tests.popart.test_popart import Interpreted, device, options, read, started, step
from tests.support.onnx_models import Case, onnx, popart

AdamMode, AdaptiveMode, Decay = popart.AdamMode, popart.AdaptiveMode, popart.WeightDecayMode
CURVATURE = np.float32([0.5, 0.25, -2])
START = {"w": np.float32([1, -2, 0.5]), "v": np.float32([-1, 0.5, 3])}
RATE, DECAY, EPS = 0.1, 0.05, 0.01


def variable(lossScaling=4.0, **values):
    named = {f"default{k[0].upper()}{k[1:]}": (x, False) for k, x in values.items()}
    return {"defaultLearningRate": (RATE, False), "lossScaling": (lossScaling, False)} | named


def momentum_rule(mu=0.0, dampening=0.0, nesterov=False, decay=DECAY, rate=RATE):
    def rule(w, g, state, t):
        g = g + decay * w
        b = state["b"] = mu * state.get("b", 0) + (1 - dampening) * g
        return w - rate * (g + mu * b if nesterov else b)

    return rule


def adam_rule(mode, l2):
    def rule(w, g, state, t):
        g, old = g + l2 * DECAY * w, state.get("v", 0)
        c1, c2 = (1, 1) if "NoBias" in mode.name else (1 - 0.9**t, 1 - 0.999**t)
        m = state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
        is_max = mode is AdamMode.AdaMax
        v = state["v"] = np.maximum(0.999 * old, abs(g)) if is_max else 0.999 * old + 0.001 * g * g
        u = m / c1 / ((v if is_max else np.sqrt(v / c2)) + EPS) + (1 - l2) * DECAY * w
        trust = min(np.linalg.norm(w), 2.5) / np.linalg.norm(u) if "Lamb" in mode.name else 1
        return w - RATE * trust * u

    return rule


def adaptive_rule(mode, l2, tensorflow=False):
    def rule(w, g, state, t):
        g, s, a = g + l2 * DECAY * w, state.get("s", int(tensorflow)), state.get("a", 0)
        q = s = s + g * g if mode is AdaptiveMode.AdaGrad else 0.9 * s + 0.1 * g * g
        if mode is AdaptiveMode.CenteredRMSProp:
            a = 0.9 * a + 0.1 * g
            q = s - a * a
        u = g / np.sqrt(q + EPS) if tensorflow else g / (np.sqrt(q) + EPS)
        if mode is AdaptiveMode.AdaDelta:
            u = g * np.sqrt((a + EPS) / (s + EPS))
            a = 0.9 * a + 0.1 * u * u
        early, late = (RATE, 1) if tensorflow else (1, RATE)
        state.update(s=s, a=a, b=0.5 * state.get("b", 0) + early * u)
        return w - late * (state["b"] + (1 - l2) * DECAY * w)

    return rule


class OptimizerTest(Interpreted):
    def session(self, optimizer):
        """The gradient of each weight is CURVATURE times itself."""
        builder = popart.Builder()
        ops, c = builder.aiOnnx, builder.addInputTensor("FLOAT", [3], "c")
        weights = [builder.addInitializedInputTensor(x, id) for id, x in START.items()]
        terms = ops.sum([ops.mul([ops.mul([w, w]), c]) for w in weights])
        loss = builder.aiGraphcore.identityloss([terms], popart.ReductionType.Sum)
        flow = popart.DataFlow(1, [])
        return started(
            popart.TrainingSession(builder.getModelProto(), flow, loss, optimizer, device())
        )

    def check(self, optimizer, rule, own=None, clip=None, later=None):
        """`own` is the rule of v, and `later` an optimizer and a rule for the third update."""
        session, weights, states = self.session(optimizer), dict(START), {"w": {}, "v": {}}
        for t in 1, 2, 3:
            if later and t == 3:
                session.updateOptimizerFromHost(later[0])
                rule = later[1]
            step(session, {"c": CURVATURE / 2})
            grads = {id: CURVATURE * x.astype(float) for id, x in weights.items()}
            grads = clip(grads) if clip else grads
            rules = {"w": rule, "v": own or rule}
            weights = {id: rules[id](x, grads[id], states[id], t) for id, x in weights.items()}
        for id, actual in read(session, **START).items():
            self.assert_close(actual, weights[id], rtol=1e-4)

    def test_sgd(self):
        self.check(popart.ConstSGD(RATE, DECAY, 16), momentum_rule())
        self.check(popart.SGD(variable(weightDecay=DECAY, dampening=0.25)), momentum_rule(0, 0.25))
        values = variable(weightDecay=DECAY, momentum=0.8, velocityScaling=8)
        for kind in popart.SGDAccumulatorAndMomentum:
            damped = popart.SGD(
                values | {"defaultDampening": (0.25, True)}, accumulatorAndMomentum=kind
            )
            self.check(damped, momentum_rule(0.8, 0.25))
            ahead = popart.SGD(values | {"nesterov": (True, True)}, accumulatorAndMomentum=kind)
            self.check(ahead, momentum_rule(0.8, nesterov=True))

    def test_adam(self):
        values = variable(weightDecay=DECAY, eps=EPS, maxWeightNorm=2.5)
        for mode, decay in itertools.product(AdamMode, Decay):
            with self.subTest(mode=mode.name, decay=decay.name):
                self.check(popart.Adam(values, mode, decay), adam_rule(mode, int(decay)))
        scaled = popart.Adam(
            values, AdamMode.Adam, Decay.L2Regularization, scaled_optimizer_state=True
        )
        self.check(scaled, adam_rule(AdamMode.Adam, 1))

    def test_adaptive(self):
        values = variable(weightDecay=DECAY, eps=EPS, alpha=0.9, momentum=0.5)
        for mode, decay in itertools.product(AdaptiveMode, Decay):
            with self.subTest(mode=mode.name, decay=decay.name):
                self.check(popart.Adaptive(values, mode, decay), adaptive_rule(mode, int(decay)))
        rule = adaptive_rule(AdaptiveMode.RMSProp, 0, tensorflow=True)
        self.check(popart.Adaptive(values, rmsprop_tf_variant=True), rule)

    def test_specific_values_and_new_ones(self):
        def made(rate, scale):
            values = variable(scale, learningRate=rate, momentum=0.8)
            optimizer = popart.SGD(values, [], popart.SGDAccumulatorAndMomentum.Separate)
            optimizer.insertSpecific("v", {"learningRate": (0.3, True), "momentum": (0, True)})
            return optimizer

        later = made(0.02, 64), momentum_rule(0.8, decay=0, rate=0.02)
        self.check(
            made(RATE, 2),
            momentum_rule(0.8, decay=0),
            momentum_rule(decay=0, rate=0.3),
            later=later,
        )

    def test_clipping_sees_the_unscaled_gradients_of_its_weights(self):
        for ids in ["v"], ["w", "v"]:

            def clip(grads, ids=ids):
                norm = np.linalg.norm([grads[id] for id in ids])
                return grads | {id: grads[id] * 0.5 / max(norm, 0.5) for id in ids}

            kind = popart.ClipNormSettings
            settings = kind.clipWeights(ids, 0.5) if len(ids) == 1 else kind.clipAllWeights(0.5)
            self.check(
                popart.SGD(variable(weightDecay=DECAY), [settings]), momentum_rule(), clip=clip
            )

    def test_what_cannot_change_is_refused(self):
        session, specific = self.session(popart.Adam(variable())), popart.Adam(variable())
        specific.insertSpecific("w", {})
        for message, other in {
            "SGD cannot replace": popart.SGD(variable()),
            "mode was compiled": popart.Adam(variable(), AdamMode.Lamb),
            "beta1 was compiled": popart.Adam(variable() | {"defaultBeta1": (0.5, True)}),
            "learningRate was compiled": popart.Adam({"lossScaling": (4, False)}),
            "specific values": specific,
        }.items():
            with self.assertRaisesRegex(popart.popart_exception, message):
                session.updateOptimizerFromHost(other)
        for values in (
            {"defaultBeta1": (0.9, True)},
            {"lossScaling": (0, False)},
            {"defaultMomentum": (-1, False)},
        ):
            with self.assertRaises(popart.popart_exception):
                popart.SGD(values)


class LossScalingTest(Case):
    def setUp(self):
        super().setUp()
        builder = popart.Builder()
        ops, x = builder.aiOnnx, builder.addInputTensor("FLOAT16", [4, 3], "x")
        shapes = {
            "w": (3, 5),
            "scale": (5,),
            "bias": (5,),
            "mean": (5,),
            "var": (5,),
            "head": (5, 3),
        }
        self.start = {id: self.rng.uniform(0.2, 1, s).astype("float16") for id, s in shapes.items()}
        w, *norm, head = (builder.addInitializedInputTensor(y, id) for id, y in self.start.items())
        with builder.virtualGraph(0), builder.pipelineStage(0):
            self.product = ops.matmul([x, w])
            hidden = ops.batchnormalization([self.product, *norm], 5, 1e-5, 0.75)[0]
        with builder.virtualGraph(1), builder.pipelineStage(1):
            probs = ops.softmax([ops.matmul([hidden, head])])
            labels = builder.addInputTensor("INT32", [4], "labels")
            self.loss = builder.aiGraphcore.nllloss([probs, labels])
        self.model = builder.getModelProto()

    def session(self, optimizer, chosen, batches, ipus=1):
        flow = popart.DataFlow(batches, ["finalLossScale"])
        return started(
            popart.TrainingSession(
                self.model, flow, self.loss, optimizer, device(ipus), userOptions=chosen
            )
        )

    def data(self, count):
        return {
            "x": self.random(count, 4, 3, dtype="float16"),
            "labels": self.rng.integers(0, 3, (count, 4)),
        }

    def saved(self, session):
        session.modelToHost(path := self.folder / "model.onnx")
        return {x.name: onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer}

    def test_a_moving_scale_changes_no_weight_and_no_state(self):
        accumulating = {"enableGradientAccumulation": True, "accumulationFactor": 3}
        parallel = {"virtualGraphMode": popart.VirtualGraphMode.Manual, "enablePipelining": True}
        parallel |= {"enableReplicatedGraphs": True, "replicatedGraphCount": 2}
        for kind, values, counts, ipus in [
            (popart.SGD, {}, (), 1),
            (popart.Adam, accumulating, (3,), 1),
            (popart.Adaptive, accumulating | parallel, (3, 2), 4),
        ]:
            with self.subTest(kind.__name__):
                chosen, optimizer = options(**values), kind(variable(64, learningRate=0.02))
                fixed = self.session(optimizer, chosen, 2, ipus)
                chosen.automaticLossScalingSettings.enabled = True
                moving = self.session(optimizer, chosen, 2, ipus)
                for scale, factors in (64, [1, 2]), (32, [4, 8]):
                    data = self.data(2 * int(np.prod(counts)))
                    for session, wanted in (fixed, [1, 1]), (moving, factors):
                        session.updateOptimizerFromHost(kind(variable(scale, learningRate=0.02)))
                        seen = step(session, data)["finalLossScale"]
                        np.testing.assert_equal(
                            seen.T, np.broadcast_to(np.float32(wanted) * scale, (*counts[::-1], 2))
                        )
                ours, theirs = self.saved(moving), self.saved(fixed)
                self.assertEqual(ours.pop("lossScaleUpdateFactor"), 16)
                np.testing.assert_equal(ours, theirs)
                for id, before in self.start.items():
                    self.assertTrue(np.isfinite(ours[id]).all() and (ours[id] != before).any(), id)

    def test_the_scale_halves_while_a_tracked_gradient_is_large(self):
        chosen, method = (
            options(),
            popart.GradientTensorTrackingMethod.GradientsOfUserSpecifiedTensors,
        )
        chosen.automaticLossScalingSettings = popart.AutomaticLossScalingSettings(
            True, [self.product], 1e-6, updatePeriod=2, gradientTensorTrackingMethod=method
        )
        session = self.session(popart.SGD(variable(1024, learningRate=0.02)), chosen, 5)
        self.assertEqual(
            step(session, self.data(5))["finalLossScale"].tolist(), [1024, 512, 512, 256, 256]
        )
        with self.assertRaisesRegex(popart.popart_exception, "needs a variable scale"):
            self.session(popart.ConstSGD(0.1), chosen, 1)

    def test_batch_norm_keeps_the_statistics_of_the_population(self):
        session, data = self.session(popart.SGD(variable()), options(), 1), self.data(1)
        step(session, data)
        product, after = data["x"][0].astype(float) @ self.start["w"], read(session, **self.start)
        for id, batch in {"mean": product.mean(0), "var": product.var(0)}.items():
            self.assert_close(after[id], 0.75 * self.start[id] + 0.25 * batch, 2e-3, 1e-3)


class ReleaseFilesTest(Interpreted):
    def test_state_that_the_first_release_saved_goes_on(self):
        stored = np.load(RELEASE / "popart.npz")
        values = {"defaultMomentum": (0.8, False), "defaultVelocityScaling": (4, True)}
        for name, optimizer in {
            "sgd": popart.SGD(
                values | {"defaultWeightDecay": (0.1, True), "lossScaling": (8, True)}
            ),
            "adam": popart.Adam({"lossScaling": (8, False)}, scaled_optimizer_state=True),
        }.items():
            model, flow = str(RELEASE / f"{name}.onnx"), popart.DataFlow(3, ["L1:0"])
            session = started(popart.TrainingSession(model, flow, "L1:0", optimizer, device()))
            self.assert_close(step(session, {"x": stored["x"]})["L1:0"], stored[name])
