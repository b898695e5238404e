"""Rows for arithmetic, logic and operators."""

import math
import statistics

import numpy as np

import staticflow as paddle
from tests.support.op_table.inputs import (
    CUBE,
    DIVISORS,
    INT32S,
    INTS,
    MASK,
    POSITIVE,
    ROW,
    TWO,
    UNIT,
    UNUSUAL,
    M,
)
from tests.support.op_table.rows import own_dtypes, same, without_gradients


def each(function):
    return lambda x: np.array([function(float(item)) for item in x.flat]).reshape(x.shape)


def erfinv(x):
    return statistics.NormalDist().inv_cdf((x + 1) / 2) / math.sqrt(2)


def digamma(x):
    """The asymptotic series at x + 50, brought back by the recurrence."""
    y = x + 50
    far = math.log(y) - 1 / (2 * y) - 1 / (12 * y**2) + 1 / (120 * y**4) - 1 / (252 * y**6)
    return far - math.fsum(1 / (x + k) for k in range(50))


def trigamma(x):
    y = x + 50
    far = 1 / y + 1 / (2 * y**2) + 1 / (6 * y**3) - 1 / (30 * y**5) + 1 / (42 * y**7)
    return far + math.fsum((x + k) ** -2 for k in range(50))


def logit(x):
    return np.log(x / (1 - x))


UNARY = {
    "abs": (np.abs, M),
    "acos": (np.arccos, UNIT),
    "acosh": (np.arccosh, POSITIVE + 1),
    "asin": (np.arcsin, UNIT),
    "asinh": (np.arcsinh, M),
    "atan": (np.arctan, M),
    "atanh": (np.arctanh, UNIT),
    "ceil": (np.ceil, M),
    "clone": (np.copy, M),
    "cos": (np.cos, M),
    "cosh": (np.cosh, M),
    "deg2rad": (np.deg2rad, M),
    "digamma": (each(digamma), POSITIVE),
    "erf": (each(math.erf), M),
    "erfinv": (each(erfinv), UNIT),
    "exp": (np.exp, M),
    "expm1": (np.expm1, M),
    "floor": (np.floor, M),
    "frac": (lambda x: x - np.trunc(x), M),
    "isfinite": (np.isfinite, UNUSUAL),
    "isinf": (np.isinf, UNUSUAL),
    "isnan": (np.isnan, UNUSUAL),
    "lgamma": (each(math.lgamma), POSITIVE),
    "log": (np.log, POSITIVE),
    "log10": (np.log10, POSITIVE),
    "log1p": (np.log1p, UNIT),
    "log2": (np.log2, POSITIVE),
    "logit": (logit, POSITIVE / 3),
    "neg": (np.negative, M),
    "rad2deg": (np.rad2deg, M),
    "reciprocal": (np.reciprocal, POSITIVE),
    "round": (np.round, M),
    "rsqrt": (lambda x: x**-0.5, POSITIVE),
    "sgn": (np.sign, M),
    "sign": (np.sign, M),
    "sin": (np.sin, M),
    "sinh": (np.sinh, M),
    "sqrt": (np.sqrt, POSITIVE),
    "square": (np.square, M),
    "stanh": (lambda x: 1.7159 * np.tanh(0.67 * x), M),
    "tan": (np.tan, UNIT),
    "tanh": (np.tanh, M),
    "trunc": (np.trunc, M),
}

BINARY = {
    "add": (np.add, M, ROW),
    "atan2": (np.arctan2, M, M),
    "bitwise_and": (np.bitwise_and, INTS, DIVISORS),
    "bitwise_or": (np.bitwise_or, MASK, MASK[0, ::-1]),
    "bitwise_xor": (np.bitwise_xor, INT32S, INT32S[::-1]),
    "divide": (np.divide, M, POSITIVE),
    "equal": (np.equal, INTS, DIVISORS * -3),
    "floor_divide": (np.floor_divide, INTS, DIVISORS),
    "floor_mod": (np.remainder, INT32S, DIVISORS.astype("int32")),
    "fmax": (np.fmax, M, ROW),
    "fmin": (np.fmin, M, ROW),
    "greater_equal": (np.greater_equal, INTS, INTS[0]),
    "greater_than": (np.greater, INTS, INTS[0]),
    "heaviside": (lambda x, y: np.heaviside(x, y).astype(int), INTS, DIVISORS),
    "hypot": (np.hypot, M, ROW),
    "less_equal": (np.less_equal, INTS, INTS[0]),
    "less_than": (np.less, INTS, INTS[0]),
    "logaddexp": (np.logaddexp, M, ROW),
    "logical_and": (np.logical_and, MASK, MASK[0, ::-1]),
    "logical_or": (np.logical_or, INTS, INTS[0]),
    "logical_xor": (np.logical_xor, MASK, MASK[0, ::-1]),
    "maximum": (np.maximum, M, ROW),
    "minimum": (np.minimum, M, ROW),
    "mod": (np.remainder, M, POSITIVE),
    "multiply": (np.multiply, M, ()),
    "not_equal": (np.not_equal, INTS, DIVISORS * 0),
    "pow": (np.power, POSITIVE, ROW),
    "remainder": (np.remainder, INTS, DIVISORS),
    "subtract": (np.subtract, (3, 1), ROW),
}

VARIANTS = {
    "round, halves": without_gradients(
        (
            paddle.round,
            lambda x: np.array([-3.0, -1, 0, 1, 2, 3]),
            np.array([-2.5, -0.5, 0.49, 0.5, 1.5, 2.5]),
        )
    ),
    "sign of NaN": without_gradients((paddle.sign, np.sign, UNUSUAL)),
    "integers that stay": (
        lambda x: [x.abs(), x.sign(), x.square(), x.trunc(), x.isnan(), x.isfinite()],
        lambda x: [abs(x), np.sign(x), x * x, x, np.isnan(x), np.isfinite(x)],
        INTS,
    ),
    "integers that become floats": (
        lambda x: [x.exp(), x.log(), x.log1p(), x.expm1(), x.log2(), x.log10()],
        lambda x: [f(x) for f in (np.exp, np.log, np.log1p, np.expm1, np.log2, np.log10)],
        abs(DIVISORS),
    ),
    "tiny arguments": without_gradients(
        (
            lambda x: [x.log1p() / x, x.expm1() / x],
            lambda x: [np.log1p(x) / x, np.expm1(x) / x],
            np.array([1e-30, -1e-9, 3e-7, -2e-5, 1e-3]),
        )
    ),
    "logit, clipped": (
        lambda x: x.logit(0.25),
        lambda x: logit(x.clip(0.25, 0.75)),
        UNIT + 0.01,
    ),
    "polygamma": (lambda x: x.polygamma(1), each(trigamma), POSITIVE),
    "ldexp": (paddle.ldexp, np.ldexp, M, DIVISORS),
    "nan_to_num": without_gradients(
        (
            lambda x: [x.nan_to_num(), x.nan_to_num(1, 2, 3)],
            lambda x: [np.nan_to_num(x), np.nan_to_num(x, True, 1, 2, 3)],
            UNUSUAL,
        )
    ),
    "extrema of NaN": without_gradients(
        (
            lambda a, b: [a.fmax(b), a.fmin(b)],
            lambda a, b: [np.fmax(a, b), np.fmin(a, b)],
            UNUSUAL,
            UNUSUAL[::-1],
        )
    ),
    "multiply bools": (paddle.multiply, np.multiply, MASK, MASK[0, ::-1]),
    "multiply at an axis": (
        lambda a, b: paddle.tensor.math._multiply_with_axis(a, b, 1),
        lambda a, b: a * b[:, None],
        CUBE,
        (3,),
    ),
    "divide truncates": (paddle.divide, lambda a, b: (a / b).astype(int), INTS, DIVISORS),
    "floor_divide floats": without_gradients((paddle.floor_divide, np.floor_divide, M, UNIT)),
    "remainder of large floats": without_gradients(
        (paddle.remainder, np.remainder, np.array([1e10, -1e17, 6]), np.array([7.0, 3, -3]))
    ),
    "integer pow": (paddle.pow, np.power, INTS, np.arange(5)),
    "add_n": (lambda *xs: paddle.add_n(list(xs)), lambda a, b, c: a + b + c, M, M, M),
    "scale": (lambda x: x.scale(2, 3, act="tanh"), lambda x: np.tanh(2 * x + 3), M),
    "scale, bias first": (lambda x: x.scale(2, 3, False), lambda x: 2 * (x + 3), M),
    "scale by a tensor": (
        lambda x: x.scale(paddle.full([1], 3, x.dtype), 1),
        lambda x: 3 * x + 1,
        M,
    ),
    "increment": (lambda x: paddle.increment(x + 0, 2), lambda x: x + 2, TWO),
    "clip": same(lambda x: x.clip(-0.5, 0.25), M),
    "clip above": same(lambda x: x.clip(max=3), INTS),
    "clip by tensors": same(lambda x, n: x.clip(-n, n), INT32S, TWO),
    "lerp": (paddle.lerp, lambda a, b, w: a + w * (b - a), M, ROW, (3, 1)),
    "lerp by a number": (lambda a, b: a.lerp(b, 0.25), lambda a, b: 0.75 * a + 0.25 * b, M, M),
    "cast": same(lambda x: [(x * 3).astype("int32"), x.astype("bool")], M),
    "cast integers": own_dtypes(
        same(lambda x: [x.astype(t) for t in ("int8", "uint8", "int16", "float64")], INTS)
    ),
    "where": (paddle.where, np.where, MASK, M, ROW),
    "where a number": (
        lambda c, x: paddle.where(c, x, 2.0),
        lambda c, x: np.where(c, x, 2),
        MASK,
        M,
    ),
    "where two numbers": (lambda c: paddle.where(c, 1, 0), lambda c: np.where(c, 1, 0), MASK),
    "masked_fill": (lambda x, c: x.masked_fill(c, 3), lambda x, c: np.where(c, 3, x), M, MASK[0]),
    "equal to a number": (lambda x: x.equal(6), lambda x: x == 6, INTS),
    "equal_all": (
        lambda a, b: [a.equal_all(a), a.equal_all(b)],
        lambda a, b: [True, False],
        INTS,
        abs(INTS),
    ),
    "closeness": (
        lambda a, b: [a.isclose(b, 0.1, 0.01), a.isclose(b, equal_nan=True), a.allclose(b)],
        lambda a, b: [np.isclose(a, b, 0.1, 0.01), np.isclose(a, b, equal_nan=True), False],
        UNUSUAL,
        UNUSUAL * [1.05, 1, 1, -1, 2],
    ),
    "negations": (
        lambda c, n: [c.logical_not(), n.logical_not(), c.bitwise_not(), n.bitwise_not()],
        lambda c, n: [~c, n == 0, ~c, ~n],
        MASK,
        INTS,
    ),
    "logic with out": (lambda a: a.logical_and(~a, out=a.clone()), np.zeros_like, MASK),
}

OPERATORS = {
    "tensors": same(lambda a, b: (a + b) * a / b - a, M, POSITIVE),
    "numbers on the right": same(lambda x: ((x + 1) * 3 - 0.5) / 4, M),
    "numbers on the left": same(lambda x: 1 + 3 * (2 - 4 / x), POSITIVE),
    "powers": same(lambda x: -(x**2) + x**3 + x**0.5 + x**-1 + 2**x, POSITIVE),
    "integers": same(lambda x: (2 - x * 3 + 1) // 4 % 3 + x**2, INTS),
    "integers with fractions": same(lambda x: [x * 0.5, x / 2, x < 1.5], INTS),
    "the left dtype wins": (
        lambda n, x: n * x,
        lambda n, x: n * x.astype(int),
        DIVISORS,
        POSITIVE[2],
    ),
    "matrix product": same(lambda a, b: a @ b.T, M, (4, 5)),
    "comparisons": same(lambda x: [x < 1, x <= 1, x > 1, x >= 1, x == 1, x != 1], INTS),
    "bits": same(lambda a, b: [a & b, a | b, a ^ b, ~(a > b) & (a > 0)], INTS, DIVISORS),
    "scalars": same(lambda a, b: (a * b - 1) / 2, (), ()),
    "no elements": without_gradients(same(lambda a, b: a[:0] * b + 1, M, ROW)),
}

ROWS = {name: (getattr(paddle, name), *rest) for name, rest in (UNARY | BINARY).items()}
ROWS |= VARIANTS | OPERATORS

UNTABULATED = {"view_dtype"}  # Only PyTorch models reach it, and their tests check it.
