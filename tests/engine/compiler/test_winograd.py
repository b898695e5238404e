"""A Program's convolutions take Winograd's method where it pays, unless an option forbids it."""

import numpy as np

import staticflow as paddle
import staticflow._engine.graph as g
import staticflow.nn.functional as F
from staticflow import static
from staticflow._engine.runtime.ipu_program import compilation_of
from tests.support.building import FilesTestCase

SHAPES = {"x": (2, 48, 21, 26), "w": (64, 48, 3, 3)}


def winograds_in(program):
    nodes = [x for task in compilation_of(program).executable.plan.tasks for x in task.graph.nodes]
    return sum(isinstance(x.primitive, g.WinogradConv | g.WinogradFilterGradient) for x in nodes)


class WinogradTest(FilesTestCase):
    backend = "native"

    def setUp(self):
        super().setUp()
        rng = np.random.default_rng(0)
        self.feed = {name: rng.standard_normal(shape, "float32") for name, shape in SHAPES.items()}
        inputs = [static.data(name, shape, "float32") for name, shape in SHAPES.items()]
        for x in inputs:
            x.stop_gradient = False
        y = F.conv2d(*inputs, padding=[0, 2, 1, 0])
        self.fetches = [y, *static.gradients(y.square().sum(), inputs)]

    def compiled(self, **options):
        strategy = static.IpuStrategy()
        strategy.set_options(options)
        return static.IpuCompiledProgram(self.main, None, strategy).compile([*SHAPES], self.fetches)

    def results(self, program):
        return static.Executor().run(program, self.feed, [x.name for x in self.fetches])

    def test_it_agrees_with_the_direct_form(self):
        tiled, direct = self.compiled(), self.compiled(enable_winograd=False)
        self.assertEqual((winograds_in(tiled), winograds_in(direct)), (3, 0))
        for actual, expected in zip(self.results(tiled), self.results(direct), strict=True):
            np.testing.assert_allclose(actual, expected, 0, 2e-5 * np.abs(expected).max())

    def test_the_option_works_on_both_places(self):
        for is_on in True, False:
            options = static.BuildStrategy()
            options.enable_winograd = is_on
            on_cpu = self.results(static.CompiledProgram(self.main, options))
            np.testing.assert_equal(on_cpu, self.results(self.compiled(enable_winograd=is_on)))

    def test_a_saved_plan_keeps_the_bits(self):
        program = self.compiled()
        paddle.save_plan(program, self.file(".sfplan"))
        loaded = paddle.load_plan(self.file(".sfplan"))
        np.testing.assert_equal(self.results(loaded), self.results(program))
