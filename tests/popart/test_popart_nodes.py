"""What the builder says about single nodes reaches the engine."""

import contextlib

import numpy as np

from staticflow._engine.runtime.ipu_program import compilation_of
from tests.engine.compiler.test_rounding import integers, summed_in_half
from tests.popart.test_popart import Interpreted, device, options, read, started, step
from tests.support.onnx_models import Case, popart


def inferring(builder, anchors, **chosen):
    model, flow = builder.getModelProto(), popart.DataFlow(1, anchors)
    return started(popart.InferenceSession(model, flow, device(), userOptions=options(**chosen)))


def peak_bytes(session):
    return sum(compilation_of(session._compiled).executable.runner.routines.ipu_bytes)


class PartialsTest(Interpreted):
    def test_a_node_overrules_the_session(self):
        a, b, builder = integers(6, 96), integers(96, 20, seed=1), popart.Builder()
        ops, x = builder.aiOnnx, builder.addInputTensor("FLOAT16", [6, 96])
        w = builder.addInitializedInputTensor(b)
        image = builder.reshape_const(ops, [x], [6, 96, 1, 1])
        taps = builder.addInitializedInputTensor(b.T.reshape(20, 96, 1, 1))
        ids = [
            *(ops.matmul([x, w]) for _ in range(3)),
            *(ops.conv([image, taps]) for _ in range(3)),
        ]
        for id, partials in zip(ids, ["HALF", "FLOAT", None] * 2, strict=True):
            if partials:
                builder.setPartialsType(id, partials)
        half, exact = summed_in_half(a, b, 16), summed_in_half(a, b, 96)
        self.assertTrue((half != exact).any())
        halves = {"partialsTypeMatMuls": "half", "convolutionOptions": {"partialsType": "half"}}
        for chosen, unmarked in ({}, exact), (halves, half):
            results = step(inferring(builder, ids, **chosen), {x: a})
            np.testing.assert_equal(
                [results[id].reshape(6, 20) for id in ids], [half, exact, unmarked] * 2
            )

    def test_marks_that_cannot_apply_are_refused(self):
        builder = popart.Builder()
        x = builder.addInputTensor("FLOAT", [4, 4])
        product, other = builder.aiOnnx.matmul([x, x]), builder.aiOnnx.relu([x])
        for message, method, *given in [
            ("not to Relu", builder.setPartialsType, other, "HALF"),
            ("not 'DOUBLE'", builder.setPartialsType, product, "DOUBLE"),
            ("not to Relu", builder.setSerializeMatMul, other, "reducing_dim", 2),
            ("not 'rows' and 2", builder.setSerializeMatMul, product, "rows", 2),
        ]:
            with self.assertRaisesRegex(popart.popart_exception, f"nodes.py.*{message}"):
                method(*given)
        builder.setSerializeMatMul(product, "reducing_dim", 3)
        with self.assertRaisesRegex(popart.popart_exception, "nodes.py.*does not divide"):
            inferring(builder, [product])


class MemoryTest(Case):
    def test_a_serialized_matmul_holds_a_slice_at_a_time(self):
        a, b, c = self.random(256, 8), self.random(8, 1024), self.random(1024, 8)
        builder = popart.Builder()
        ops, x = builder.aiOnnx, builder.addInputTensor("FLOAT", [256, 8])
        wide = ops.matmul([x, builder.addInitializedInputTensor(b)])
        y = ops.matmul([ops.relu([wide]), builder.addInitializedInputTensor(c)])
        builder.setSerializeMatMul({wide}, "output_channels", 4)
        whole, sliced = (
            inferring(builder, [y], enableSerializedMatMuls=on) for on in (False, True)
        )
        self.assert_close(step(sliced, {x: a})[y], np.maximum(a @ b, 0) @ c, atol=1e-3)
        step(whole, {x: a})
        self.assertLess(peak_bytes(sliced), 0.5 * peak_bytes(whole))

    def trained(self, mark, **chosen):
        """Each block's wide activation is made inside `mark`. Return the peak and the weights."""
        rng, builder, weights = np.random.default_rng(0), popart.Builder(), {}
        ops, x = builder.aiOnnx, builder.addInputTensor("FLOAT", [256, 8], "x")
        for _ in range(6):
            arrays = [rng.standard_normal(s, "float32") / 8 for s in [(8, 256), (256, 8)]]
            up, down = map(builder.addInitializedInputTensor, arrays)
            weights |= dict(zip((up, down), arrays, strict=True))
            with mark(builder) as later:
                product = ops.matmul([x, up])
                wide = ops.tanh([product])
            for id in (product, wide) if later else ():
                later(id)
            x = ops.matmul([wide, down])
        loss, flow = builder.aiGraphcore.l1loss([x], 1.0), popart.DataFlow(1, [])
        given = builder.getModelProto(), flow, loss, popart.ConstSGD(0.1), device()
        session = started(popart.TrainingSession(*given, userOptions=options(**chosen)))
        step(session, {"x": rng.standard_normal((256, 8), "float32")})
        return peak_bytes(session), read(session, **weights)

    def test_marked_nodes_are_recomputed_or_kept_and_no_bit_changes(self):
        def unmarked(builder):
            return contextlib.nullcontext()

        def by_id(builder):
            return contextlib.nullcontext(builder.recomputeOutputInBackwardPass)

        def kept(builder):
            return builder.recomputeOutput(popart.RecomputeType.Checkpoint)

        automatic = {"autoRecomputation": popart.RecomputationType.Standard}
        usual, expected = self.trained(unmarked)
        for mark, chosen, saves in [
            (lambda builder: builder.recomputeOutput(popart.RecomputeType.Recompute), {}, True),
            (lambda builder: builder.recomputeOutput(), {}, True),
            (by_id, {}, True),
            (unmarked, automatic, True),
            (kept, automatic, False),
        ]:
            peak, weights = self.trained(mark, **chosen)
            self.assertEqual(peak < 0.7 * usual, saves, (mark, peak, usual))
            np.testing.assert_equal(weights, expected)
