"""Quantized ONNX models run on integer products, and agree with the standard's own evaluator."""

import itertools

import numpy as np

import staticflow
from staticflow import static
from tests.support.onnx_models import Case, expected, model_of

KINDS = list(itertools.product(["uint8", "int8"], repeat=2))
CONVOLUTIONS = [
    ("pads = [1, 2, 0, 1], strides = [2, 1]", (2, 5, 9, 8), (19, 5, 3, 3)),
    ("group = 2, dilations = [2, 1]", (1, 6, 7, 7), (8, 3, 2, 3)),
    ("group = 6, pads = [1, 1, 1, 1]", (2, 6, 5, 5), (6, 1, 3, 3)),
    ('auto_pad = "SAME_UPPER", strides = [2]', (2, 4, 11), (7, 4, 4)),
    ("pads = [1, 0, 0, 0, 0, 1]", (1, 2, 4, 4, 4), (3, 2, 2, 2, 2)),
]


def signature(inputs, output):
    """Every size is left open."""
    ports = [f"{x.dtype}[{','.join('?' * x.ndim)}] {name}" for name, x in inputs.items()]
    return f"net ({', '.join(ports)}) => ({output} y)".replace("float32", "float").replace("[]", "")


class QuantizedTest(Case):
    def bytes(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return np.asarray(self.rng.integers(limits.min, limits.max + 1, shape), dtype)

    def scales(self, *shape):
        return np.asarray(self.rng.uniform(0.01, 0.02, shape), "float32")

    def results(self, body, output, feed, weights, exported=False):
        """Return the op types of the Program, its result and the standard's."""
        model = model_of(f"{signature(feed, output)} {{ {body} }}", 21, **weights)
        executor = static.Executor()
        with static.scope_guard(static.Scope()):
            program, fetches = staticflow.onnx.load(model), ["y"]
            if exported:
                ports = [[*map(program.global_block().var, names)] for names in (feed, fetches)]
                prefix = str(self.folder / "model")
                static.save_inference_model(prefix, *ports, executor, program=program)
                program, _, fetches = static.load_inference_model(prefix, executor)
            (actual,) = executor.run(program, feed, fetches)
        return {op.type for op in program.global_block().ops}, actual, *expected(model, feed)

    def check_exact(self, body, feed, weights, **options):
        _, actual, wanted = self.results(body, "int32[]", feed, weights, **options)
        np.testing.assert_array_equal(actual, wanted, strict=True)

    def test_integer_products_with_each_form_of_zero_point(self):
        shapes = [
            ((2, 5, 37), (37, 20), (), (20,)),
            ((2, 5, 9), (2, 9, 3), (2, 5, 1), (2, 1, 3)),
            ((9,), (9, 4), (1,), ()),
            ((3, 9), (9,), (), ()),
        ]
        for (left, right), (a, b, p, q) in zip(KINDS, shapes, strict=True):
            with self.subTest(a=a, b=b):
                feed = {"a": self.bytes(left, *a), "p": self.bytes(left, *p)}
                weights = {"b": self.bytes(right, *b), "q": self.bytes(right, *q)}
                self.check_exact("y = MatMulInteger(a, b, p, q)", feed, weights)

    def test_convolutions_pad_with_the_zero_point(self):
        for (left, right), (attrs, x, w) in zip(itertools.cycle(KINDS), CONVOLUTIONS):
            image, zero = {"x": self.bytes(left, *x)}, {"p": self.bytes(left)}
            by_filter = w[:1] if len(w) == 4 else ()
            weights = {"w": self.bytes(right, *w), "q": self.bytes(right, *by_filter)}
            body = f"y = ConvInteger<{attrs}>(x, w, p, q)"
            with self.subTest(attrs):
                self.check_exact(body, image | zero, weights)
                self.check_exact(body, image, weights | zero)

    def test_they_can_be_saved_as_paddle_models(self):
        weights = {"p": self.bytes("uint8"), "q": self.bytes("int8")}
        for op, x, w in ("MatMulInteger", (3, 5), (5, 4)), ("ConvInteger", (1, 2, 6), (3, 2, 2)):
            feed, weights["w"] = {"x": self.bytes("uint8", *x)}, self.bytes("int8", *w)
            self.check_exact(f"y = {op}(x, w, p, q)", feed, weights, exported=True)

    def test_products_of_dequantized_bytes_use_the_integers_where_scales_allow(self):
        cases = [
            ("MatMul(a, b)", (2, 5, 33), (33, 18), 1, True),
            ("MatMul(a, b)", (5, 33), (33, 18), 0, False),
            ("Gemm<transB = 1, alpha = 0.5, beta = 2.0>(a, b, c)", (5, 33), (18, 33), 0, True),
            ("Gemm<transA = 1>(a, b)", (33, 5), (33, 18), 1, True),
            ("Conv<pads = [1, 1, 1, 1]>(a, b, c)", (1, 4, 6, 6), (18, 4, 3, 3), 0, True),
            ("Conv(a, b)", (1, 4, 6, 6), (18, 4, 3, 3), 1, False),
        ]
        for node, x, w, axis, is_integer in cases:
            body = f"""a = DequantizeLinear(x, s, p)
                b = DequantizeLinear<axis = {axis}>(w, t, q)
                y = {node}"""
            weights = {"s": self.scales(), "p": self.bytes("uint8"), "c": self.random(18)}
            weights |= {"w": self.bytes("int8", *w), "t": self.scales(w[axis])}
            weights["q"] = self.bytes("int8", w[axis])
            with self.subTest(node, axis=axis):
                feed = {"x": self.bytes("uint8", *x)}
                types, actual, wanted = self.results(body, "float[]", feed, weights)
                self.assertEqual(bool(types & {"integer_matmul", "integer_conv"}), is_integer)
                self.assert_close(actual, wanted, atol=1e-4)

    def test_products_are_quantized_again(self):
        cases = ("QLinearMatMul", (6, 40), (40, 18)), ("QLinearConv", (1, 5, 6, 6), (18, 5, 3, 3))
        for op, x, w in cases:
            weights = {"s": np.float32(1 / 64), "p": self.bytes("uint8"), "u": np.float32(1 / 4)}
            weights |= {"w": self.bytes("int8", *w), "t": np.float32([1, 2, 4] * 6) / 256}
            weights |= {"q": np.zeros(18, "int8"), "r": np.uint8(128)}
            body, feed = f"y = {op}(x, s, p, w, t, q, u, r)", {"x": self.bytes("uint8", *x)}
            _, actual, wanted = self.results(body, "uint8[]", feed, weights)
            self.assertGreater(len(np.unique(wanted)), 30)
            np.testing.assert_array_equal(actual, wanted, strict=True)

    def test_new_weights_are_packed_and_checked_for_saturation_again(self):
        feed, w = (
            {"x": np.full((3, 64), 255, "uint8"), "p": np.uint8(3)},
            self.bytes("int8", 64, 32),
        )
        text = f"{signature(feed, 'int32[]')} {{ y = MatMulInteger(x, w, p) }}"
        with static.scope_guard(static.Scope()):
            program = staticflow.onnx.load(model_of(text, w=w))
            for new in w // 2, w, w // 4:
                static.global_scope().var("w").get_tensor().set(new, staticflow.CPUPlace())
                (actual,) = static.Executor().run(program, feed, ["y"])
                np.testing.assert_array_equal(actual, (feed["x"].astype(int) - 3) @ new)

    def test_quantizing_rounds_to_even_and_saturates(self):
        halves = np.arange(-300, 300, 0.5, dtype="float32")
        x = np.concatenate([halves, np.nextafter(halves, 0), np.float32([2**22, -(2**23), 1e9])])
        for dtype in "int8", "uint8":
            weights = {"s": np.float32(1), "p": np.array(3, dtype)}
            body = "y = QuantizeLinear(x, s, p)"
            _, actual, wanted = self.results(body, f"{dtype}[]", {"x": x}, weights)
            np.testing.assert_array_equal(actual, wanted, strict=True)

    def test_a_zero_point_must_fit_its_operand(self):
        feed, w = {"x": self.bytes("uint8", 1, 2, 4)}, self.bytes("int8", 3, 2, 2)
        for zero, message in (
            (self.bytes("int8"), "its dtype"),
            (self.bytes("uint8", 4), "each sum"),
        ):
            with self.assertRaisesRegex(ValueError, f"ConvInteger.*zero point.*{message}"):
                self.check_exact("y = ConvInteger(x, w, p)", feed, {"w": w, "p": zero})
