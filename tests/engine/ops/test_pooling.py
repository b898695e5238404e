"""What the op table cannot show about pools: their cost."""

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.ops.pooling import pool
from tests.support.graphs import KernelTestCase, run_native, trace


class OversizeWindowTest(KernelTestCase):
    def test_a_window_far_larger_than_the_image_costs_no_more_than_the_image(self):
        x = self.normal(2, 3, 5, 4)
        for kind, reduce in ("avg", np.mean), ("max", np.max):
            sizes = {"ksize": [1280] * 2, "strides": [1280] * 2, "paddings": [0, 0]}
            graph = trace(
                lambda x, k=kind, s=sizes: pool(x, pooling_type=k, ceil_mode=True, **s), [x]
            )
            self.assertLessEqual(max(node.type.size for node in g.ancestors(graph.outputs)), x.size)
            np.testing.assert_allclose(
                run_native(graph, [x])[0], reduce(x, (2, 3), keepdims=True), 1e-5
            )
