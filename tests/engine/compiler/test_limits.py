"""The stated limits: of a Program's length, and of what a file can hold."""

import cProfile

import numpy as np

import staticflow as paddle
from staticflow import static
from staticflow._engine.formats.plans import container
from tests.support.building import FilesTestCase, ProgramTestCase, parameter


class LengthTest(ProgramTestCase):
    backend = "native"

    def test_ten_thousand_ops_build_differentiate_and_run(self):
        length = 10_000
        with self.fresh():
            h = parameter([0.5, 2], "float64")
            for _ in range(length):
                h = paddle.tanh(h)
            ((_, gradient),) = static.append_backward(h.sum())
            self.initialise()
            actual = self.fetch(h, gradient)
        value, slope = np.array([0.5, 2]), 1
        for _ in range(length):
            value = np.tanh(value)
            slope *= 1 - value**2
        np.testing.assert_allclose(actual, [value, slope], 1e-9)

    def test_twice_the_ops_take_about_twice_the_calls(self):
        def chain(length):
            h = parameter([0.5, 2])
            for _ in range(length):
                h = paddle.tanh(h)
            return h.sum()

        _, short, long = (self.calls_for(chain, length) for length in (2, 300, 600))
        self.assertLess(long, 2.2 * short)

    def calls_for(self, build, size):
        """Count Python's calls, which are the same on any machine."""
        profile = cProfile.Profile()
        with self.fresh():
            loss = build(size)
            paddle.optimizer.SGD().minimize(loss)
            profile.runcall(lambda: (self.initialise(), self.fetch(loss)))
        return sum(entry.callcount for entry in profile.getstats())

    def test_four_times_the_pieces_or_weights_take_about_four_times_the_calls(self):
        def pieces(count):
            rows = paddle.unbind(paddle.create_parameter([count, 2], "float32"))
            return paddle.stack([row.tanh() for row in rows]).sum()

        def weights(count):
            return paddle.stack(
                [paddle.create_parameter([2], "float32") for _ in range(count)]
            ).sum()

        for build in pieces, weights:
            _, few, many = (self.calls_for(build, size) for size in (2, 100, 400))
            self.assertLess(many, 4.4 * few, build.__name__)


class FileTest(FilesTestCase):
    def test_weights_lie_outside_the_messages_and_names_need_not_be_ascii(self):
        x, values = static.data("entrée 一", [1, 512]), np.eye(512)[::-1]
        result = x @ parameter(values, name="poids 二")
        self.initialise()
        static.save_inference_model(self.prefix, x, result, None)
        strategy = static.IpuStrategy()
        strategy.set_graph_config(is_training=False)
        compiled = static.IpuCompiledProgram(ipu_strategy=strategy).compile([x], [result])
        paddle.save_plan(compiled, self.file(".sfplan"))
        self.assertLess(self.file(".pdmodel").stat().st_size, 5000)
        with self.file(".sfplan").open("rb") as stream:
            self.assertLess(container.read(stream)[0].ByteSize(), 10_000)

        feed = {x.name: np.arange(512, dtype="float32")[None]}
        with self.fresh():
            program, names, fetches = static.load_inference_model(self.prefix, None)
            self.assertEqual(names, [x.name])
            np.testing.assert_equal(
                self.executor.run(program, feed, fetches), [feed[x.name] @ values]
            )
            np.testing.assert_equal(self.state("poids 二"), values)
        plan = paddle.load_plan(self.file(".sfplan"))
        np.testing.assert_equal(
            self.executor.run(plan, feed, plan.fetch_names), [feed[x.name] @ values]
        )
