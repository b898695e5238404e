"""Elementary functions in vector arithmetic; LLVM's own call the C library lane by lane.

docs/performance.md states their error bounds. `sin`, `cos` and `power` rely on a multiply-add that
rounds once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from staticflow._engine.graph import FLOAT32, FLOAT64, UINT32, DType
from staticflow._engine.llvm import coefficients as fitted
from staticflow._engine.llvm.builder import Reg, Scalar, Variable


class _Format(NamedTuple):
    bits: DType
    mantissa: int
    bias: int
    ln2: tuple[float, float]
    """The first part is so short that its product with an exponent is exact."""
    pi: tuple[float, float, float]
    exp_limit: float
    """Beyond it, exp is infinite."""
    exp_tail: Sequence[float]
    atanh_tail: Sequence[float]
    sin_tail: Sequence[float]

    @property
    def rounder(self) -> float:
        """Adding it leaves the nearest integer in a float's low bits."""
        return 1.5 * 2.0**self.mantissa


_FORMATS = {
    FLOAT32: _Format(
        bits=UINT32,
        mantissa=23,
        bias=127,
        ln2=(355 / 512, math.log(2) - 355 / 512),
        pi=(3.1415927410125732, -8.742277657347586e-08, -3.4302490200117637e-15),
        exp_limit=89,
        exp_tail=fitted.EXP_TAIL_32,
        atanh_tail=fitted.ATANH_TAIL_32,
        sin_tail=fitted.SIN_TAIL_32,
    ),
    FLOAT64: _Format(
        bits=np.dtype("uint64"),
        mantissa=52,
        bias=1023,
        ln2=(2977044471 / 2**32, 1.9082149292705877e-10),
        pi=(math.pi, 1.2246467991473532e-16, -2.9947698097183397e-33),
        exp_limit=710,
        exp_tail=fitted.EXP_TAIL_64,
        atanh_tail=fitted.ATANH_TAIL_64,
        sin_tail=fitted.SIN_TAIL_64,
    ),
}
MAX_REDUCED_ANGLE = 2.0**20
"""Three parts of pi are enough up to here."""


def from_library(name: str, *operands: Reg) -> Reg:
    """Call the C library for each lane."""
    f, dtype = operands[0].function, operands[0].dtype
    symbol, wide = name + "f" * (dtype == FLOAT32), f.matched(*operands)
    lanes = range(wide[0].lanes)
    return f.vector([f.call(symbol, [x.lane(i) for x in wide], dtype) for i in lanes])


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    total = x.function.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = x.fma(total, coefficient)
    return total


def _exact_product(a: Reg, b: Scalar) -> tuple[Reg, Reg]:
    """Return the rounded product, and what the rounding lost."""
    product = a * b
    return product, a.intrinsic("fma", b, -product)


def _exact_sum(larger: Reg, smaller: Reg) -> tuple[Reg, Reg]:
    total = larger + smaller
    return total, smaller - (total - larger)


def _bits(x: Reg) -> Reg:
    return x.reinterpret(_FORMATS[x.dtype].bits)


def _two_to_the(rounded: Reg, shift: int = 0) -> Reg:
    """Return 2^(n + shift) for the n in the low bits. The result must be a normal number."""
    form = _FORMATS[rounded.dtype]
    return ((_bits(rounded) + (form.bias + shift)) << form.mantissa).reinterpret(rounded.dtype)


def _modulo_ln2(x: Reg) -> tuple[Reg, Reg]:
    """Return n + rounder and r, for x = n ln 2 + r."""
    form = _FORMATS[x.dtype]
    rounded = x.fma(1 / math.log(2), form.rounder)
    n = rounded - form.rounder
    return rounded, n.fma(-form.ln2[1], n.fma(-form.ln2[0], x))


def _small_expm1(r: Reg, tail: Sequence[float]) -> Reg:
    return (r * r).fma(_polynomial(r, tail), r)


def exp(x: Reg) -> Reg:
    """2^n * exp(r). A float32 result that would be subnormal is 0."""
    if x.dtype == FLOAT64:
        return _exp64(x)
    rounded, r = _modulo_ln2(x)
    bits = _bits(_polynomial(r, fitted.EXP_32)) + (_bits(rounded) << _FORMATS[FLOAT32].mantissa)
    result = (x < -87.33654).select(0, bits.reinterpret(FLOAT32))
    return (x <= 88.72283).select(result, x + math.inf)


def _exp64(x: Reg, x_low: Scalar = 0) -> Reg:
    """Only the last sum rounds by much, so a power that a float can hold comes out exact."""
    form = _FORMATS[FLOAT64]
    x = x.at_least(-746).at_most(form.exp_limit)
    rounded = x.fma(1 / math.log(2), form.rounder)
    n = rounded - form.rounder
    r, r_low = _exact_sum(n.fma(-form.ln2[0], x), n.fma(-form.ln2[1], x_low))
    head, lost = _exact_sum(x.function.constant(1, FLOAT64), r)
    fraction = head + (r * r).fma(_polynomial(r, form.exp_tail), r_low.fma(head, lost))
    # 2^n comes as two factors, so that their product overflows or fades out as it should.
    half = n.fma(0.5, form.rounder)
    rest = (_bits(rounded) - _bits(half)).reinterpret(FLOAT64)
    return fraction * _two_to_the(half) * _two_to_the(rest)


def expm1(x: Reg) -> Reg:
    """2^n expm1(r) + (2^n - 1), in halves, because 2^n may overflow before the result does."""
    form = _FORMATS[x.dtype]
    rounded, r = _modulo_ln2(x.at_least(-40).at_most(form.exp_limit))
    half = _two_to_the(rounded, -1)
    result = _small_expm1(r, form.exp_tail).fma(half, half - 0.5) * 2
    return (x.intrinsic("fabs") < 2.0**-60).select(x, result)


def _exponent_and_fraction(x: Reg) -> tuple[Reg, Reg]:
    """Return n and f, for a positive x = 2^n (1 + f) with 1 + f between the roots of 1/2 and 2."""
    form, number = _FORMATS[x.dtype], x.dtype.type
    whole = 2.0**form.mantissa
    one, root, integers = (int(number(v).view(form.bits)) for v in (1, math.sqrt(0.5), whole))
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = _bits(subnormal.select(x * whole, x)) + (one - root)
    n = ((bits >> form.mantissa) | integers).reinterpret(x.dtype) - (whole + form.bias)
    f = ((bits & (2**form.mantissa - 1)) + root).reinterpret(x.dtype) - 1
    return subnormal.select(n - form.mantissa, n), f


def _or_special_log(x: Reg, result: Reg) -> Reg:
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special.cast(result.dtype))


def _log_near_one(f: Reg, tail: Sequence[float]) -> Reg:
    """log(1 + f) = 2 atanh(s) for s = f / (f + 2). As 2s = f - fs, the leading term is exact."""
    s = f / (f + 2)
    return s.fma((s * s).fma(_polynomial(s * s, tail), -f), f)


def log(x: Reg, addend: Reg | None = None) -> Reg:
    """A small `addend` goes in before the last roundings."""
    form = _FORMATS[x.dtype]
    n, f = _exponent_and_fraction(x)
    small = _log_near_one(f, form.atanh_tail)
    small = small if addend is None else small + addend
    return _or_special_log(x, n.fma(form.ln2[0], n.fma(form.ln2[1], small)))


def log1p(x: Reg) -> Reg:
    """The quotient makes up for the rounding of 1 + x."""
    u = x + 1
    return u.equals(1).select(x, log(u, (x - (u - 1)) / u))


def _sigmoidal(x: Reg, ratio: Sequence[Sequence[float]], limit: float) -> Reg:
    """x P(x^2) / Q(x^2), for an odd function that rounds to 1 from `limit` on."""
    square = x * x
    result = x * _polynomial(square, ratio[0]) / _polynomial(square, ratio[1])
    one = x.function.constant(1, x.dtype).intrinsic("copysign", x)
    return (square >= limit * limit).select(one, result.at_most(1).at_least(-1))


def tanh(x: Reg) -> Reg:
    if x.dtype == FLOAT32:
        return _sigmoidal(x, fitted.TANH_32, 9.02)
    grown = expm1(x.intrinsic("fabs").at_most(20) * 2)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def erf(x: Reg) -> Reg:
    if x.dtype == FLOAT32:
        return _sigmoidal(x, fitted.ERF_32, 3.92)
    size = x.intrinsic("fabs").at_most(6)
    near = size.fma(_polynomial(size * size, fitted.ERF_NEAR_64), size)
    far = 1 - exp(_polynomial(size - 1, fitted.ERF_FAR_64))
    return (size < 1).select(near, far).intrinsic("copysign", x)


def sin(x: Reg) -> Reg:
    return _wave(x, is_cos=False)


def cos(x: Reg) -> Reg:
    return _wave(x, is_cos=True)


def _wave(x: Reg, is_cos: bool) -> Reg:
    """(-1)^n sin(r), for |x| = n pi + r, or (n - 1/2) pi + r for a cosine."""
    form, size = _FORMATS[x.dtype], x.intrinsic("fabs")
    if is_cos:
        rounded = size.fma(1 / math.pi, 0.5) + form.rounder
        n = rounded - form.rounder - 0.5
    else:
        rounded = size.fma(1 / math.pi, form.rounder)
        n = rounded - form.rounder
    r = size
    for part in form.pi:
        r = n.fma(-part, r)
    square = r * r
    wave = (r * square).fma(_polynomial(square, form.sin_tail), r).at_most(1).at_least(-1)
    sign = _bits(rounded) << (8 * x.dtype.itemsize - 1)
    sign = sign if is_cos else sign ^ _bits(x) ^ _bits(size)
    result, is_huge = Variable((_bits(wave) ^ sign).reinterpret(x.dtype)), size > MAX_REDUCED_ANGLE
    with x.function.when(is_huge.any()):
        result.set(is_huge.select(from_library("cos" if is_cos else "sin", x), result.get()))
    return result.get()


def power(x: Reg, y: Reg) -> Reg:
    """exp(y log |x|), with a logarithm that is wider than x, and the special cases of C."""
    x, y = x.function.matched(x, y)
    size = x.intrinsic("fabs")
    result = _power32(size, y) if x.dtype == FLOAT32 else _power64(size, y)
    result = (size.equals(1) | y.equals(0)).select(1, result)
    is_whole, half = y.intrinsic("floor").equals(y), y * 0.5
    is_odd = is_whole & half.intrinsic("floor").differs(half)
    result = is_odd.select(result.intrinsic("copysign", x), result)
    return ((x < 0) & (size < math.inf) & ~is_whole).select(math.nan, result)


def _power32(x: Reg, y: Reg) -> Reg:
    n, f = _exponent_and_fraction(x)
    n = _or_special_log(x, n).cast(FLOAT64)
    logarithm = n.fma(math.log(2), _log_near_one(f.cast(FLOAT64), fitted.ATANH_TAIL_32))
    rounded, r = _modulo_ln2((y.cast(FLOAT64) * logarithm).at_least(-110).at_most(110))
    scale = _two_to_the(rounded)
    return _small_expm1(r, fitted.EXP_TAIL_32).fma(scale, scale).cast(FLOAT32)


def _power64(x: Reg, y: Reg) -> Reg:
    high, low = _long_log(x)
    product, lost = _exact_product(y, _or_special_log(x, high))
    return _exp64(product, (product.intrinsic("fabs") < 746).select(y.fma(low, lost), 0))


def _long_log(x: Reg) -> tuple[Reg, Reg]:
    """Return two floats whose sum has 65 bits of n ln 2 + 2s + 2s^3 / 3 + s^5 P(s^2)."""
    ln2, (n, f) = _FORMATS[FLOAT64].ln2, _exponent_and_fraction(x)
    below, below_low = _exact_sum(x.function.constant(2, FLOAT64), f)
    inverse = x.function.constant(1, FLOAT64) / below
    s = f * inverse
    s_low = (-s).fma(below_low, (-s).intrinsic("fma", below, f)) * inverse
    square, square_low = _exact_product(s, s)
    cube, cube_low = _exact_product(square, s)
    third, third_low = _exact_product(cube, 2 / 3)
    third_low = cube.fma(2.0**-53 / 3, s.fma(square_low, cube_low).fma(2 / 3, third_low))
    low = s_low.fma(_polynomial(square, (2, 2, 2, 2)), third_low)
    low = (cube * square).fma(_polynomial(square, fitted.ATANH_REST_64), low)
    high, lost = _exact_sum(n * ln2[0], s * 2)
    high, also_lost = _exact_sum(high, third)
    return _exact_sum(high, n.fma(ln2[1], lost + also_lost + low))
