"""Attention is found however it is spelled, and gives what its ops give one by one."""

import math
import unittest

import numpy as np

import staticflow as paddle
import staticflow._engine.graph as g
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow._engine.runtime.ipu_program import compilation_of
from tests.support.models import WIDTH, Model, assert_close_state, on, samples, strategy

BATCH, HEADS, STEPS, FEATURES = 2, 4, 40, 8
EVERYTHING = -STEPS, STEPS
CAUSAL = -STEPS + 1, 0


def scores(q, k):
    return paddle.matmul(q, k, transpose_y=True)


def mixed(scores, v):
    return paddle.matmul(F.softmax(scores), v)


def distance(steps=STEPS):
    return paddle.arange(steps).unsqueeze(0) - paddle.arange(steps).unsqueeze(1)


def padding(q):
    return (q[:, :1, :, :1].transpose([0, 1, 3, 2]) > -1).astype(q.dtype)


def lowest(like):
    return paddle.full_like(like, -math.inf)


def plain(q, k, v):
    return mixed(scores(q, k) / math.sqrt(FEATURES), v)


def triangle_added(q, k, v):
    steps = q.shape[-2]
    return mixed(scores(q * 0.3, k) + paddle.triu(paddle.full([steps, steps], -1e9, q.dtype), 1), v)


def window_selected(q, k, v):
    s = scores(q, k)
    return mixed(paddle.where((distance() > 2) | (distance() < -5), lowest(s), s) * 0.5, v)


def constant_array(q, k, v):
    s = scores(q, k)
    return mixed(paddle.where(paddle.assign(np.tri(STEPS, dtype=bool)), s, lowest(s)), v)


def checkerboard(q, k, v):
    s = scores(q, k)
    return mixed(paddle.where(distance() % 2 == 0, s, lowest(s)), v)


def learned_bias_and_padding(q, k, v):
    return mixed(
        k[0, :, :, :1] * q[1, :, :, 0].unsqueeze(1) + scores(q, k) + (padding(q) - 1) * 1e4, v
    )


def learned_temperature(q, k, v):
    return mixed(scores(q, k) * F.sigmoid(v[0, :, :1, :1]), v)


def flattened_heads(q, k, v):
    q3, k3, v3 = (x.flatten(0, 1) for x in (q, k, v))
    s = paddle.bmm(q3, k3.transpose([0, 2, 1])).reshape([BATCH, HEADS, STEPS, STEPS])
    return paddle.bmm(F.softmax((s + padding(q)).flatten(0, 1)), v3)


def by_einsum(q, k, v):
    weights = F.softmax(paddle.einsum("bhid,bjd->bhij", q, k[:, 0]))
    return paddle.einsum("bhij,bjd->bihd", weights, v[:, 0])


def grouped_heads(q, k, v):
    shape = [BATCH, 2, HEADS // 2, STEPS, FEATURES]
    return plain(q, *[x[:, :2].unsqueeze(2).expand(shape).flatten(1, 2) for x in (k, v)])


def with_dropout(q, k, v):
    q, k, v = (x.transpose([0, 2, 1, 3]) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, dropout_p=0.3, is_causal=True)


def nan_cleared(q, k, v):
    weights = F.softmax(scores(q, k))
    return paddle.matmul(
        paddle.where(paddle.isnan(weights), paddle.zeros_like(weights), weights), v
    )


def rows_cleared(q, k, v):
    weights = F.softmax(scores(q, k))
    return paddle.matmul(paddle.where(q[:, :1, :, :1] > 0, paddle.zeros_like(weights), weights), v)


def penalized(q, k, v):
    (slope,) = static.gradients(plain(q, k, v).square().sum(), q)
    return slope


def stopped(q, k, v):
    weights = F.softmax(scores(q, k))
    weights.stop_gradient = True
    return paddle.matmul(weights, v) + q * k


def mask_of_the_scores(q, k, v):
    s = scores(q, k)
    return mixed(s - s.mean(-2, keepdim=True), v)


def over_the_queries(q, k, v):
    return paddle.matmul(F.softmax(scores(q, k), -2), v)


SPELLINGS = [  # With the band and the number of masks that remain, or None if it must stay.
    (plain, (EVERYTHING, 0)),
    (triangle_added, (CAUSAL, 0)),
    (window_selected, ((-5, 2), 0)),
    (constant_array, (CAUSAL, 0)),
    (checkerboard, (EVERYTHING, 1)),
    (learned_bias_and_padding, (EVERYTHING, 2)),
    (learned_temperature, (EVERYTHING, 0)),
    (flattened_heads, (EVERYTHING, 1)),
    (by_einsum, (EVERYTHING, 0)),
    (grouped_heads, (EVERYTHING, 0)),
    (with_dropout, (CAUSAL, 0)),
    (nan_cleared, (EVERYTHING, 0)),
    (rows_cleared, (EVERYTHING, 1)),
    (penalized, (EVERYTHING, 0)),
    (stopped, None),
    (mask_of_the_scores, None),
    (over_the_queries, None),
]


def compiled(function, steps=STEPS, dtype="float32", **options):
    program, strategy = static.Program(), static.IpuStrategy()
    strategy.set_options({"random_seed": 1, **options})
    with static.program_guard(program, static.Program()):
        inputs = [static.data(name, [BATCH, HEADS, steps, FEATURES], dtype) for name in "qkv"]
        for x in inputs:
            x.stop_gradient = False
        result = function(*inputs)
        fetches = [result, *static.gradients(paddle.sin(result).sum(), inputs)]
    return static.IpuCompiledProgram(program, None, strategy).compile(inputs, fetches)


def results(program, dtype="float32"):
    arrays = np.random.default_rng(0).standard_normal((3, BATCH, HEADS, STEPS, FEATURES))
    feed = dict(zip("qkv", arrays.astype(dtype), strict=True))
    return static.Executor().run(program, feed, program.fetch_names)


def attentions_in(program):
    tasks = compilation_of(program).executable.plan.tasks
    primitives = [node.primitive for task in tasks for node in task.graph.nodes]
    return [(x.band, len(x.fills)) for x in primitives if isinstance(x, g.Attention)]


class FindingTest(unittest.TestCase):
    def check(self, function, found, dtype="float32", tolerance=2e-5):
        fused = compiled(function, dtype=dtype)
        apart = compiled(function, dtype=dtype, enable_fused_attention=False)
        self.assertEqual(
            (attentions_in(fused), attentions_in(apart)), ([found] if found else [], [])
        )
        for actual, expected in zip(results(fused, dtype), results(apart, dtype), strict=True):
            np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())

    def test_spellings(self):
        for function, found in SPELLINGS:
            with self.subTest(function.__name__):
                self.check(function, found)

    def test_16_bits(self):
        for function, found in [(plain, (EVERYTHING, 0)), (with_dropout, (CAUSAL, 0))]:
            with self.subTest(function.__name__):
                self.check(function, found, "float16", 1e-2)

    def test_the_layer_reaches_it(self):
        def layer(q, k, v):
            return nn.MultiHeadAttention(FEATURES, 2, dropout=0.1)(q[0], k[0], v[0])

        self.assertEqual(attentions_in(compiled(layer)), [(EVERYTHING, 0)])

    def test_a_gradient_that_is_asked_for_inside_is_given(self):
        def by_weights(q, k, v):
            weights = F.softmax(scores(q, k))
            (grad,) = static.gradients(paddle.matmul(weights, v).sum(), weights)
            return grad + weights

        self.check(by_weights, None)

    def test_memory_grows_with_the_length_and_not_with_its_square(self):
        def held(steps):
            runner = compilation_of(compiled(triangle_added, steps)).executable.runner
            return runner.routines.ipu_bytes[0]

        self.assertLess(held(32768), 17 * held(2048))


def two_stages(x, y):
    x = paddle.tile(x, [1, STEPS])
    for stage in range(2):
        with on(stage):
            heads = nn.Linear(WIDTH, 3 * WIDTH)(x.reshape([-1, STEPS, WIDTH]))
            x = with_dropout(*heads.reshape([-1, 2, STEPS, 3, WIDTH // 2]).unbind(3))
    with on(1):
        return F.cross_entropy(x.flatten(1), y)


class TrainingTest(unittest.TestCase):
    def train(self, **options):
        model = Model(two_stages).compile(strategy(2, A=3, **options))
        model.run(samples(9))
        return model

    def test_an_optimizer_reaches_it_under_any_schedule(self):
        fused = self.train()
        self.assertEqual(attentions_in(fused.program), [(CAUSAL, 0)] * 2)
        assert_close_state(fused.state(), self.train(enable_fused_attention=False).state())
        piped = self.train(pipelined=True, pipeline_schedule="zero_bubble", auto_recomputation=3)
        np.testing.assert_equal(piped.state(), fused.state())

    def test_the_gradient_of_the_weights_can_be_fetched(self):
        def gradient(**options):
            model = Model(two_stages)
            softmax = next(op for op in model.main.global_block().ops if op.type == "softmax")
            name = softmax.output("Out")[0] + "@GRAD"
            return model.compile(strategy(2, **options), [name]).run(samples(3), name)

        expected = gradient(enable_fused_attention=False)
        np.testing.assert_allclose(gradient(), expected, 0, 1e-5 * np.abs(expected).max())
