"""The mode stays open until a script shows which it means."""

import unittest

import numpy as np

import staticflow as paddle
from staticflow import nn, static
from tests.support.building import ProgramTestCase
from tests.support.dynamic import run_script

STATIC_SCRIPT = """
    paddle.seed(1)
    layer, norm = nn.Linear(3, 2), nn.BatchNorm1D(2)
    with static.name_scope("early"):
        shift = norm(layer(paddle.rand([4, 3]))).detach() + paddle.to_tensor([1.0, 2.0])
    count = paddle.increment(paddle.zeros([1]))
    later = nn.Linear(2, 1)
    optimizer = paddle.optimizer.Adam(0.1, parameters=layer.parameters())
    loss = later(layer(static.data("x", [4, 3])) + shift).mean()
    optimizer.minimize(loss)
    executor = static.Executor()
    executor.run(static.default_startup_program())
    for _ in range(2):
        print(executor.run(feed={"x": np.ones((4, 3), "f")}, fetch_list=[loss, count, shift]))
    print(static.default_main_program(), paddle.in_dynamic_mode(), type(layer.weight))
"""


class OpenModeTest(unittest.TestCase):
    def test_a_static_script_builds_the_same_without_enable_static(self):
        said, unsaid = (
            run_script(f"    {x}{STATIC_SCRIPT}") for x in ("paddle.enable_static()", "")
        )
        self.assertEqual(unsaid, said)

    def test_a_program_of_parameters_alone_is_static_once_it_is_minimized(self):
        printed = run_script("""
            w = paddle.create_parameter([1], "float32", is_bias=True)
            loss = ((w - 1) ** 2).sum()
            paddle.optimizer.SGD(0.25).minimize(loss)
            executor = static.Executor()
            executor.run(static.default_startup_program())
            print(*[executor.run(fetch_list=[loss.name])[0] for _ in range(3)])
        """)
        self.assertEqual(printed, "1.0 0.25 0.0625\n")

    def test_dynamic_and_static_parts_take_turns(self):
        printed = run_script("""
            def trained(layer):
                layer(paddle.ones([1, 1])).sum().backward()
                paddle.optimizer.SGD(1.0, parameters=layer.parameters()).step()
                layer.clear_gradients()
                return layer.bias.item()

            def fetched(layer):
                y, executor = layer(static.data("x", [1, 1])), static.Executor()
                executor.run(static.default_startup_program())
                return executor.run(feed={"x": np.zeros((1, 1), "f")}, fetch_list=[y])[0].item()

            static.default_main_program().random_seed = 1
            early = nn.Linear(1, 1)
            with static.program_guard(static.Program(), static.Program()):
                print(fetched(nn.Linear(1, 1)), fetched(early), paddle.in_dynamic_mode())
            print(trained(early), paddle.in_dynamic_mode(), fetched(early))
            try:
                trained(nn.Linear(1, 1))
            except RuntimeError as error:
                print("<string>:10" in str(error))
            paddle.disable_static()
            print(trained(early))
        """)
        self.assertEqual(printed, "0.0 0.0 False\n-1.0 True -1.0\nTrue\n-2.0\n")


class ConstantsTest(ProgramTestCase):
    def test_python_reads_what_follows_from_constants(self):
        rates = paddle.linspace(0, 0.2, 3)
        self.assertEqual([bool(x > 0) for x in rates], [False, True, True])
        np.testing.assert_allclose([float(rates[1].item()), *rates.tolist()], [0.1, 0, 0.1, 0.2])

    def test_it_cannot_read_anything_else(self):
        for x in static.data("x", [1]), paddle.rand([1]), nn.Linear(1, 1).bias:
            self.assertRaisesRegex(TypeError, "static.nn.cond", bool, x + 1 > 0)
        i = paddle.zeros([1])
        with self.assertRaisesRegex(TypeError, "static.nn.cond"):
            static.nn.while_loop(lambda i: i < 3, lambda i: i + (1 if i > 0 else 2), [i])
