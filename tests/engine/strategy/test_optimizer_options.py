"""The options by which a strategy changes an optimizer, against the update rules in NumPy."""

import itertools

import numpy as np

import staticflow as paddle
from staticflow import optimizer, static
from tests.support.building import BothPlacesTestCase, parameter
from tests.support.models import strategy

W, CURVATURE = np.array([1, -2, 0.5]), np.array([0.5, 0.25, -2])
RATE, EPSILON, DECAY, STEPS = 0.1, 0.01, 0.3, 3


def kept(x):
    return x


def half(x):
    return x.astype("float16").astype("float64")


def adam(l2=0, decay=0, trusts=False, scale=1, stores=(kept, kept)):
    w, m, v = W, 0, 0
    for t in range(1, STEPS + 1):
        grad = (CURVATURE * w + l2 * w) * scale
        m, v = 0.9 * m + 0.1 * grad, 0.999 * v + 0.001 * grad**2
        step = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + EPSILON * scale) + decay * w
        w = w - RATE * step * (np.linalg.norm(w) / np.linalg.norm(step) if trusts else 1)
        m, v = stores[0](m), stores[1](v)
    return {"w": w, "w_moment1_0": m, "w_moment2_0": v}


def adagrad(l2=0, decay=0):
    w, square = W, 0
    for _ in range(STEPS):
        grad = CURVATURE * w + l2 * w
        square = square + grad**2
        w = w - RATE * (grad / (np.sqrt(square) + EPSILON) + decay * w)
    return {"w": w, "w_moment_0": square}


def centered_rmsprop(stores):
    w, square, mean, velocity = W, 0, 0, 0
    for _ in range(STEPS):
        grad = CURVATURE * w
        square, mean = 0.95 * square + 0.05 * grad**2, 0.95 * mean + 0.05 * grad
        velocity = 0.5 * velocity + RATE * grad / np.sqrt(square - mean**2 + EPSILON)
        w = w - velocity
        square, mean, velocity = (
            f(x) for f, x in zip(stores, (square, mean, velocity), strict=True)
        )
    return {"w": w, "w_mean_square_0": square, "w_mean_grad_0": mean, "w_momentum_0": velocity}


class OptimizerOptionTest(BothPlacesTestCase):
    def compile(self, kind, arguments, **options):
        w = parameter(W, name="w")
        loss = (w * w * paddle.assign(np.float32(CURVATURE / 2))).sum()
        epsilon = {} if kind is optimizer.Momentum else {"epsilon": EPSILON}
        kind(RATE, **epsilon, **arguments).minimize(loss)
        self.initialise()
        self.strategy = strategy(B=STEPS, **options)
        program = static.IpuCompiledProgram(ipu_strategy=self.strategy).compile([], [])
        return lambda: static.Executor(paddle.IPUPlace()).run(program)

    def check(self, expected, kind, arguments, **options):
        with self.subTest(kind.__name__, **arguments, **options), self.fresh():
            self.compile(kind, arguments, **options)()
            self.assert_state(expected)

    def assert_state(self, expected):
        for name, array in expected.items():
            np.testing.assert_allclose(self.state(name), array, 3e-5, err_msg=name)

    def test_weight_decay_mode_overrides_the_optimizers_own(self):
        for (mode, factor), variable in itertools.product(
            [("decay", {"decay": DECAY}), ("l2_regularization", {"l2": DECAY})],
            [(), ("weight_decay",)],
        ):
            given = {"weight_decay": DECAY, "variable": variable}
            for expected, kind, arguments in [
                (adam(**factor), optimizer.Adam, given),
                (adam(**factor), optimizer.AdamW, given),
                (adam(**factor, trusts=True), optimizer.Lamb, {"lamb_weight_decay": DECAY}),
                (adagrad(**factor), optimizer.Adagrad, given),
            ]:
                self.check(expected, kind, arguments, weight_decay_mode=mode)

    def test_scaled_state_holds_the_moments_of_the_scaled_gradient(self):
        for is_scaled in False, True:
            expected = adam(l2=DECAY, scale=100 if is_scaled else 1)
            options = {"loss_scaling": 100, "scaled_optimizer_state": is_scaled}
            self.check(expected, optimizer.Adam, {"weight_decay": DECAY}, **options)

    def test_each_accumulator_may_be_float16(self):
        for number in 1, 2, 3:
            stores = [half if n == number else kept for n in (1, 2, 3)]
            options = {f"accl{number}_type": "FLOAT16"}
            self.check(adam(stores=stores), optimizer.Adam, {}, **options)
            arguments = {"centered": True, "momentum": 0.5}
            self.check(centered_rmsprop(stores), optimizer.RMSProp, arguments, **options)

    def test_float16_state_takes_16_bits_and_moves_between_places(self):
        run, name = self.compile(optimizer.Adam, {}, accl1_type="FLOAT16"), "w_moment1_0"
        for _ in range(2):
            run()
            tensor = static.global_scope().find_var(name).get_tensor()
            self.assertEqual((tensor._cell.array.nbytes, self.state(name).dtype), (6, "float32"))
            self.fetch()
            self.assertTrue((half(self.state(name)) != self.state(name)).any())

    def test_enable_eval_holds_the_weights_while_the_moments_move(self):
        run = self.compile(optimizer.Adam, {"weight_decay": DECAY})
        self.strategy.set_options({"runtime_options.enable_eval": True})
        run()
        np.testing.assert_equal(self.state("w"), W)
        self.assert_state({"w_moment1_0": CURVATURE * W * (1 - 0.9**STEPS)})
        self.strategy.set_options({"runtime_options.enable_eval": False})
        self.initialise()
        run()
        self.assert_state(adam(l2=DECAY))

    def test_enable_eval_keeps_the_rate_and_the_decay_out_of_a_velocity(self):
        arguments = {"momentum": 0.5, "weight_decay": DECAY}
        for kind, expected in [
            (optimizer.Momentum, {"w": W, "w_velocity_0": CURVATURE * W * 1.75}),
            (optimizer.RMSProp, {"w": W, "w_momentum_0": 0 * W}),
        ]:
            self.check(expected, kind, arguments, **{"runtime_options.enable_eval": True})
