"""Every preset and variant, against the three rules written in NumPy and float64."""

import itertools

import numpy as np

import staticflow as paddle
from staticflow import nn, profiler, static
from staticflow.optimizer import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Lamb,
    Momentum,
    RMSProp,
)
from tests.support.building import ProgramTestCase, parameter
from tests.support.models import strategy

START, TARGET = np.random.default_rng(0).normal(size=(2, 3, 7)).astype("float32")
RATE, STEPS = 0.05, 4
norm = np.linalg.norm


def momentum(w, g, s, t, mu=0.0, d=0.0, nesterov=False):
    s["b"] = mu * s["b"] + (1 - d) * g
    return w - RATE * (g + mu * s["b"] if nesterov else s["b"])


def adam(w, g, s, t, b1=0.9, b2=0.999, eps=0.01, dec=0.0, bias=True, inf=None, cap=0):
    s["b"] = b1 * s["b"] + (1 - b1) * g
    c1, c2 = (1 - b1**t, 1 - b2**t) if bias else (1, 1)
    if inf:
        s["s"] = np.maximum(b2 * s["s"] + eps * (inf == "inner"), abs(g))
        divisor = s["s"] + eps * (inf == "after")
    else:
        s["s"] = b2 * s["s"] + (1 - b2) * g**2
        divisor = np.sqrt(s["s"] / c2) + eps
    u = s["b"] / c1 / divisor + dec * w
    return w - RATE * u * (min(norm(w), cap) / norm(u) if cap else 1)


def rms(w, g, s, t, kind="mean", rho=0.95, inside=False, mu=0.0, early=False, s0=0.0, dec=0.0):
    eps, old = 0.01, s["s"] + s0 * (t == 1)
    q = s["s"] = old + g**2 if kind == "sum" else rho * old + (1 - rho) * g**2
    if kind == "centered":
        s["a"] = rho * s["a"] + (1 - rho) * g
        q = q - s["a"] ** 2
    u = g / (np.sqrt(q + eps) if inside else np.sqrt(q) + eps)
    if kind == "delta":
        u = g * np.sqrt((s["a"] + eps) / (q + eps))
        s["a"] = rho * s["a"] + (1 - rho) * u**2
    s["b"] = mu * s["b"] + (RATE if early else 1) * u
    return w - (1 if early else RATE) * (s["b"] + dec * w)


def expected(rule, l2=0.0, **settings):
    w, state = START.astype("float64"), dict.fromkeys("abs", 0.0)
    for t in range(1, STEPS + 1):
        w = rule(w, w - TARGET + l2 * w, state, t, **settings)
    return w


DECAY, DECOUPLED = {"weight_decay": 0.1}, {"weight_decay": 0.1, "decoupled_weight_decay": True}
DAMPED = {"momentum": 0.5, "dampening": 0.25, "velocity_scaling": 100.0, **DECAY}
NESTEROV = {"use_nesterov": True, "velocity_scaling": 3.0, **DECAY}
COMBINED, POPART, TF = (
    {"combined_accumulator": True},
    {"variant": "popart"},
    {"variant": "tensorflow"},
)
PRESETS = [
    (SGD, DECAY, expected(momentum, l2=0.1)),
    (Momentum, DAMPED, expected(momentum, l2=0.1, mu=0.5, d=0.25)),
    (Momentum, DAMPED | COMBINED, expected(momentum, l2=0.1, mu=0.5, d=0.25)),
    (Momentum, NESTEROV, expected(momentum, l2=0.1, mu=0.9, nesterov=True)),
    (Momentum, NESTEROV | COMBINED, expected(momentum, l2=0.1, mu=0.9, nesterov=True)),
    (Adam, {"beta1": 0.5, "beta2": 0.8, **DECAY}, expected(adam, l2=0.1, b1=0.5, b2=0.8)),
    (
        AdamW,
        {"bias_correction": False, "beta2": 0.75, **DECAY},
        expected(adam, b2=0.75, dec=0.1, bias=False),
    ),
    (Adamax, DECAY, expected(adam, l2=0.1, inf="inner")),
    (Adamax, POPART | DECOUPLED, expected(adam, dec=0.1, inf="after")),
    (Lamb, {}, expected(adam, dec=0.01, cap=np.inf)),
    (Lamb, {"lamb_weight_decay": 0.0}, expected(adam)),
    (Lamb, {"max_weight_norm": 0.0}, expected(adam, dec=0.01)),
    (
        Lamb,
        {"bias_correction": False, "max_weight_norm": 2.0},
        expected(adam, dec=0.01, bias=False, cap=2),
    ),
    (
        Lamb,
        {"decoupled_weight_decay": False, "always_adapt": True},
        expected(adam, l2=0.01, cap=np.inf),
    ),
    (Adagrad, {"initial_accumulator_value": 0.5}, expected(rms, kind="sum", s0=0.5)),
    (Adagrad, {"momentum": 0.5, **DECOUPLED}, expected(rms, kind="sum", mu=0.5, dec=0.1)),
    (
        Adadelta,
        {"momentum": 0.5, "rho": 0.5, **DECAY},
        expected(rms, 0.1, kind="delta", rho=0.5, mu=0.5),
    ),
    (
        RMSProp,
        {"momentum": 0.5, "centered": True},
        expected(rms, kind="centered", inside=True, mu=0.5, early=True),
    ),
    (RMSProp, {"momentum": 0.5, **POPART, **DECOUPLED}, expected(rms, mu=0.5, dec=0.1)),
    (RMSProp, TF | DECOUPLED, expected(rms, inside=True, s0=1, dec=0.1)),
    (
        RMSProp,
        {"momentum": 0.5, **TF, **DECOUPLED},
        expected(rms, inside=True, mu=0.5, early=True, s0=1, dec=0.1),
    ),
]


def make(kind, **options):
    return kind(RATE, **options, **({} if kind in (SGD, Momentum) else {"epsilon": 0.01}))


class TrainingTestCase(ProgramTestCase):
    def train(self, optimizer, steps=STEPS, dtype="float32"):
        w = parameter(START, dtype, name="w")
        optimizer.minimize((w - paddle.assign(TARGET.astype(dtype))).square().sum() * 0.5)
        self.initialise()
        for _ in range(steps):
            self.fetch()
        return self.state("w")


class RuleTest(TrainingTestCase):
    def test_constant_hyperparameters(self):
        for kind, options, result in PRESETS:
            with self.subTest(kind.__name__, **options), self.fresh():
                actual = self.train(make(kind, **options), dtype="float64")
                np.testing.assert_allclose(actual, result, rtol=0, atol=1e-12)

    def test_variable_hyperparameters(self):
        for kind, options, result in PRESETS:
            with self.subTest(kind.__name__, **options), self.fresh():
                names = set(make(kind).get_hyperparameters())
                if options == TF | DECOUPLED:  # Its rule depends on a momentum that is constant.
                    names.remove("momentum")
                actual = self.train(make(kind, **options, variable=names), dtype="float64")
                np.testing.assert_allclose(actual, result, rtol=0, atol=1e-12)

    def test_the_velocity_is_stored_scaled_and_if_combined_decayed(self):
        grad = START - TARGET + 0.1 * START
        self.train(make(Momentum, **DAMPED), 1)
        np.testing.assert_allclose(self.state("w_velocity_0"), 75 * grad, rtol=1e-5)
        with self.fresh():
            w = self.train(make(Momentum, **DAMPED, **COMBINED), 1)
            np.testing.assert_allclose(
                self.state("w_velocity_0"), 37.5 * grad + 7.5 * w, 1e-5, 1e-5
            )

    def test_adam_debiases_a_sparse_embedding_one_update_ahead_like_paddle(self):
        table = nn.Embedding(1, 1, sparse=True, weight_attr=nn.initializer.Constant(0))
        Adam(1.0, 0.5, 0.75, 0.0).minimize(table(static.data("ids", [1], "int64")).sum())
        self.initialise()
        step = (0.5 / (1 - 0.5**2)) / np.sqrt(0.25 / (1 - 0.75**2))
        np.testing.assert_allclose(self.fetch(table.weight, ids=[0])[0], [[-step]], rtol=1e-6)

    def test_lazy_mode_leaves_the_rows_of_a_sparse_embedding_that_were_not_read(self):
        for sparse in True, False:
            with self.subTest(sparse=sparse), self.fresh():
                table = nn.Embedding(3, 2, sparse=sparse)
                Adam(0.1, lazy_mode=True).minimize(table(static.data("ids", [1], "int64")).sum())
                self.initialise()
                first, second = (self.fetch(table.weight, ids=[row])[0] for row in (0, 1))
                self.assertEqual((first != second).all(axis=1).tolist(), [not sparse, True, False])


class NativeRuleTest(TrainingTestCase):
    backend = "native"

    def test_a_preset_is_one_pass_over_the_parameter(self):
        presets = {kind: (options, result) for kind, options, result in PRESETS}
        for kind, (options, result) in presets.items():
            with self.subTest(kind.__name__), self.fresh():
                with profiler.profile() as report:
                    actual = self.train(make(kind, **options))
                np.testing.assert_allclose(actual, result, rtol=0, atol=2e-6)
                passes = [
                    x
                    for x in report.kernels
                    if x.phase == "update" and x.bytes >= STEPS * START.nbytes
                ]
                self.assertEqual(len(passes), 1, report)

    def test_each_accumulator_has_its_dtype(self):
        dtypes = {"moment1": "float16", "moment2": "float64"}
        actual = self.train(make(Adam, accumulator_dtype=dtypes))
        self.assertEqual({x: self.state(f"w_{x}_0").dtype for x in dtypes}, dtypes)
        self.assertTrue(1e-6 < abs(actual - expected(adam)).max() < RATE * STEPS * 2**-10)

    def test_the_sum_of_gradients_has_its_dtype(self):
        """In float16, 2048 + 1 is 2048. The replicas take the micro-batches in turn."""
        grads = np.float32([[2048], [2], [1], [1], [1], [1]])
        for backend, (dtype, total) in itertools.product(
            ["native", "reference"], [("float16", 2052), ("float64", 2054)]
        ):
            self.backend = backend
            with self.subTest(backend=backend, dtype=dtype), self.fresh():
                w = parameter([0], name="w")
                loss = (w * static.data("g", [1])).sum()
                SGD(6.0, accumulator_dtype={"gradient": dtype}).minimize(loss)
                self.initialise()
                compiler = static.IpuCompiledProgram(self.main, ipu_strategy=strategy(A=3, R=2))
                self.fetch(program=compiler.compile(["g"], [loss]), g=grads)
                np.testing.assert_allclose(self.state("w"), [-total], rtol=1e-6)

    def test_float16_is_loaded_and_stored_as_numpy_does(self):
        halves = np.arange(2**16, dtype="uint16").view("float16")
        exact = np.sort(halves[np.isfinite(halves)].astype("float32"))
        ties = np.append((exact[1:] + exact[:-1]) / 2, np.float32([65520, -65520, 1e30]))
        near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
        grad = np.concatenate([np.zeros(halves.size, "float32"), ties, *near])
        start = np.append(halves, np.zeros(3 * ties.size, "float16"))
        w = parameter(np.zeros(grad.size), name="w")
        loss = (w * static.data("g", [grad.size])).sum()
        Momentum(1.0, 1.0, accumulator_dtype="float16").minimize(loss)
        self.initialise()
        static.global_scope().var("w_velocity_0").get_tensor().set(start)
        (moved,) = self.fetch(w, g=grad)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(moved, -(start + grad))
            np.testing.assert_array_equal(
                self.state("w_velocity_0"), (start + grad).astype("float16")
            )
