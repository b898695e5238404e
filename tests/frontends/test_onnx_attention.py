"""ONNX's own Attention reaches the fused kernel, by way of the standard's function for it."""

from staticflow import static
from tests.engine.compiler.test_attention import attentions_in
from tests.frontends.test_onnx import OnnxCase
from tests.support.onnx_models import model_of

PORTS = "float[2, 4, 20, 8] q, float[2, 2, 20, 8] k, float[2, 2, 20, 8] v"


class AttentionTest(OnnxCase):
    def found(self, ports, node, **feed):
        feed |= {x: self.random(2, heads, 20, 8) for x, heads in [("q", 4), ("k", 2), ("v", 2)]}
        model = model_of(f"net ({ports}) => (float[] y) {{ y = {node} }}", 23)
        self.check(model, feed)
        compiler = static.IpuCompiledProgram(self.load(model), self.scope, static.IpuStrategy())
        return attentions_in(compiler.compile(list(feed), ["y"]))

    def test_a_causal_one_skips_what_it_hides(self):
        self.assertEqual(self.found(PORTS, "Attention<is_causal = 1>(q, k, v)"), [((-19, 0), 0)])

    def test_a_mask_may_hide_a_whole_row(self):
        mask = self.random(2, 1, 20, 20) > 0
        mask[0, 0, 3] = False
        found = self.found(f"{PORTS}, bool[2, 1, 20, 20] m", "Attention(q, k, v, m)", m=mask)
        self.assertEqual(len(found), 1)
