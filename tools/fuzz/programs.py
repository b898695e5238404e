"""Draws a program and its feed from a seed, through the public API and the ops behind ONNX's."""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Callable

import ml_dtypes
import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import static
from staticflow.static import Variable
from staticflow.tensor.building import emit

FLOATS = ["float32"] * 5 + ["float64", "float64", "float16", "bfloat16"]
DTYPES = [*FLOATS, *FLOATS, "int64", "int32", "int16", "int8", "uint8", "bool"]
SIZES = [0, *[1, 2, 3] * 4, *[4, 5, 7, 8] * 2, 9, 15, 16, 17, 31, 33, 64, 67, 129, 515]
SPECIALS = [math.nan, math.inf, -math.inf, 0.0, -0.0]
MAX_ELEMENTS = 60_000
REFUSALS = (ValueError, TypeError, NotImplementedError)
"""How an op declines its arguments. The draw then tries another."""


def dtype_of(x: Variable) -> str:
    return str(x.dtype).rpartition(".")[2]


class Draw(random.Random):
    """Adds a few ops to the default Program, and holds what to feed and fetch."""

    must_stay_finite = False

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._numbers = np.random.default_rng(seed)
        self._has_specials, self._has_gradients = self.chance(0.3), self.chance(0.35)
        self.feed: dict[str, np.ndarray] = {}
        self._inputs: list[Variable] = []
        self._values = [self.input(self.shape(), self.choice(DTYPES))]
        wanted = self.randint(2, 5 if self._has_gradients else 8)
        while len(self._values) <= wanted:
            with contextlib.suppress(*REFUSALS):
                x = self.choice([*self._values[-3:], *self._values[-1:] * 6])
                result = self.choices(list(MOVES), MOVES.values())[0](self, x)
                if math.prod(result.shape) <= MAX_ELEMENTS:
                    self._values.append(result)
        self.fetches = [self._values[-1], *[x for x in self._values[1:-1] if self.chance(0.15)]]
        if self._has_gradients:
            self._differentiate()

    def _differentiate(self) -> None:
        floats = [x for x in self._values[1:] if not x.stop_gradient and "float" in dtype_of(x)]
        if floats:
            inputs = [x for x in self._inputs if not x.stop_gradient]
            weights = self.input(floats[-1].shape, dtype_of(floats[-1]))
            if self.must_stay_finite:
                weights = paddle.nan_to_num(weights, posinf=1, neginf=-1)
            gradients = static.gradients(floats[-1], inputs, weights)
            self.fetches += [x for x in gradients if x is not None]

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def call(self, names: str, *arguments: object, **options: object) -> Variable:
        """Call one of the named functions, and take one of its results."""
        name = self.choice(names.split())
        results = (getattr(paddle, name, None) or getattr(F, name))(*arguments, **options)
        return self.choice(results) if isinstance(results, list | tuple) else results

    def shape(self, rank: int | None = None) -> list[int]:
        rank = self.choice([0, 1, 1, *[2, 3, 4] * 3, 5]) if rank is None else rank
        while True:
            shape = self.choices(SIZES, k=rank)
            if math.prod(n or 1 for n in shape) <= MAX_ELEMENTS:
                return shape

    def axis(self, x: Variable) -> int:
        return self.randrange(-x.ndim, x.ndim)

    def axes(self, x: Variable) -> list[int]:
        return self.sample(range(x.ndim), self.randint(1, x.ndim))

    def fed(self, array: np.ndarray, dtype: str) -> Variable:
        name = f"x{len(self.feed)}"
        self._inputs.append(static.data(name, array.shape, dtype))
        self._inputs[-1].stop_gradient = not (self._has_gradients and "float" in dtype)
        self.feed[name] = array.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
        return self._inputs[-1]

    def input(self, shape: list[int], dtype: str) -> Variable:
        if math.prod(shape) > 4 * MAX_ELEMENTS:
            raise ValueError("too large")
        array = np.asarray(self._numbers.standard_normal(shape))
        if "float" not in dtype or self.chance(0.2):  # Whole numbers tie.
            array = np.asarray(array * 3).astype("int64")
        if self._has_specials and dtype != "bool" and self.chance(0.6):
            limits = None if "float" in dtype else np.iinfo(dtype)
            specials = [limits.min, limits.max, -1] if limits else SPECIALS
            is_special = self._numbers.random(shape) < 2 / (array.size + 2)
            array = np.where(is_special, self._numbers.choice(specials, shape), array)
        return self.fed(array, dtype)

    def bytes(self, shape: list[int], dtype: str) -> Variable:
        """Half of them keep to seven bits, for which some processors have faster code."""
        if math.prod(shape) > 4 * MAX_ELEMENTS:
            raise ValueError("too large")
        limit, middle = self.choice([64, 128]), 128 * (dtype == "uint8")
        return self.fed(np.asarray(self._numbers.integers(-limit, limit, shape) + middle), dtype)

    def indices(self, shape: list[int], limit: int) -> Variable:
        """Now and then they are out of range, which both backends must report."""
        stray = self.chance(0.03)
        array = self._numbers.integers(-stray, max(limit, 1) + stray, shape)
        return self.fed(array, self.choice(["int64", "int32"]))

    def like(self, x: Variable, shape: list[int] | None = None) -> Variable:
        """Return a tensor of the same dtype: an earlier one, a view or a new input."""
        shape, dtype = list(x.shape if shape is None else shape), dtype_of(x)
        size = math.prod(shape)
        peers = [y for y in self._values if dtype_of(y) == dtype and math.prod(y.shape) == size]
        if peers and size and self.chance(0.6):
            return paddle.reshape(self.choice(peers), shape)
        if self.chance(0.08):
            return paddle.full(shape, self.choice([0, 1, 2]), dtype)
        if len(shape) > 1 and self.chance(0.25):
            order = self.sample(range(len(shape)), len(shape))
            stored = self.input([shape[axis] for axis in order], dtype)
            return paddle.transpose(stored, np.argsort(order).tolist())
        return self.input(shape, dtype)

    def broadcastable(self, x: Variable) -> Variable:
        if self.chance(0.4):
            return self.like(x)
        shape = [self.choice(SIZES[:20]) if n == 1 else self.choice([1, n]) for n in x.shape]
        return self.like(x, shape[self.randint(0, x.ndim) :])


Move = Callable[[Draw, Variable], Variable]
MOVES: dict[Move, int] = {}


def move(weight: int) -> Callable[[Move], None]:
    return lambda function: MOVES.update({function: weight})


@move(10)
def unary(draw: Draw, x: Variable) -> Variable:
    names = """abs neg exp expm1 log log1p sqrt rsqrt square reciprocal sin cos tanh erf atan asinh
        floor ceil round trunc sign isnan isinf isfinite nan_to_num logical_not bitwise_not relu
        relu6 gelu silu sigmoid softplus elu leaky_relu hardswish log_sigmoid clone"""
    return draw.call(names, x)


@move(14)
def binary(draw: Draw, x: Variable) -> Variable:
    names = """add add add subtract multiply multiply multiply divide maximum minimum fmax pow atan2
        floor_divide remainder logaddexp equal not_equal less_than greater_equal logical_and
        logical_xor bitwise_and bitwise_or bitwise_xor"""
    return draw.call(names, *draw.sample([x, draw.broadcastable(x)], 2))


@move(3)
def with_number(draw: Draw, x: Variable) -> Variable:
    n = draw.choice([0, 1, -1, 2, 3, 0.5])
    options = [lambda: x * n, lambda: n - x, lambda: x / n, lambda: x**n, lambda: x.clip(-1, n)]
    return draw.choice(options)()


@move(3)
def select(draw: Draw, x: Variable) -> Variable:
    return paddle.where(x > draw.broadcastable(x), x, draw.broadcastable(x))


@move(5)
def cast(draw: Draw, x: Variable) -> Variable:
    return paddle.cast(x, draw.choice(DTYPES))


@move(8)
def reduce(draw: Draw, x: Variable) -> Variable:
    axes = draw.axes(x) if draw.chance(0.85) else None
    names = "sum sum sum mean mean max min amax prod logsumexp all any var"
    return draw.call(names, x, axis=axes, keepdim=draw.chance(0.5))


@move(4)
def along_an_axis(draw: Draw, x: Variable) -> Variable:
    names = "softmax softmax log_softmax argmax argmin cumsum cumprod cummax sort argsort"
    return draw.call(names, x, draw.axis(x))


@move(2)
def normalize(draw: Draw, x: Variable) -> Variable:
    if draw.chance(0.5):
        shape = list(x.shape[draw.axis(x) :])
        return F.layer_norm(x, shape, draw.like(x, shape), draw.like(x, shape))
    return x - paddle.mean(x, draw.axes(x), keepdim=True)


@move(6)
def transpose(draw: Draw, x: Variable) -> Variable:
    return paddle.transpose(x, draw.sample(range(x.ndim), x.ndim))


@move(5)
def reshape(draw: Draw, x: Variable) -> Variable:
    options = [
        lambda: paddle.reshape(x, draw.sample(list(x.shape), x.ndim)),
        lambda: paddle.flatten(x, *sorted([draw.randrange(x.ndim), draw.randrange(x.ndim)])),
        lambda: paddle.unsqueeze(x, draw.randint(0, x.ndim)),
        lambda: paddle.unflatten(x, draw.axis(x), [draw.choice([2, 3, 4]), -1]),
    ]
    return draw.choice(options)()


def _spans(draw: Draw, x: Variable) -> tuple[slice | int, ...]:
    def span(n: int) -> slice | int:
        if n and draw.chance(0.1):
            return draw.randrange(-n, n)
        start, stop = draw.randint(0, n // 3), n - draw.randint(0, n // 3)
        options = [slice(None), slice(start, stop), slice(start, stop, draw.randint(2, 3))]
        return draw.choice([*options, slice(stop, None, -draw.randint(1, 2))])

    return tuple(map(span, x.shape))


@move(6)
def cut(draw: Draw, x: Variable) -> Variable:
    return x[_spans(draw, x)]


@move(2)
def overwrite(draw: Draw, x: Variable) -> Variable:
    spans = _spans(draw, x)
    return static.setitem(x, spans, draw.like(x[spans]))


@move(5)
def rearrange(draw: Draw, x: Variable) -> Variable:
    options = [
        lambda: paddle.flip(x, draw.axes(x)),
        lambda: paddle.roll(x, draw.randint(-3, 3), draw.axis(x)),
        lambda: paddle.tile(x, [draw.choice([1, 1, 2, 3]) for _ in x.shape]),
        lambda: paddle.expand(x, [draw.choice([2, 5]), *[17 if n == 1 else n for n in x.shape]]),
        lambda: paddle.repeat_interleave(x, 2, draw.axis(x)),
        lambda: draw.call("tril triu diagonal", x, draw.randint(-2, 2)),
        lambda: draw.call("split", x, draw.randint(2, 3), draw.axis(x)),
    ]
    return draw.choice(options)()


@move(4)
def join(draw: Draw, x: Variable) -> Variable:
    axis, shape = draw.axis(x), list(x.shape)
    if draw.chance(0.3):
        return paddle.stack([x, draw.like(x)], axis)
    shape[axis] = draw.choice(SIZES)
    return paddle.concat(draw.sample([x, x, draw.like(x, shape)], draw.randint(2, 3)), axis)


@move(2)
def pad(draw: Draw, x: Variable) -> Variable:
    mode = draw.choice(["constant"] * 3 + ["reflect", "replicate", "circular"])
    amounts = draw.choices([0, 1, 1, 2], k=2 * x.ndim if mode == "constant" else 4)
    return F.pad(x, amounts, mode, draw.choice([0, 0, 1]))


@move(4)
def look_up(draw: Draw, x: Variable) -> Variable:
    axis, count = draw.axis(x), draw.choice(SIZES[:-2])
    shape, limit = list(x.shape), x.shape[axis]
    shape[axis] = count
    options = [
        lambda: paddle.index_select(x, draw.indices([count], limit), axis),
        lambda: paddle.take_along_axis(x, draw.indices(shape, limit), axis),
        lambda: paddle.index_add(x, draw.indices([count], limit), axis, draw.like(x, shape)),
        lambda: F.embedding(draw.indices([count, 3], x.shape[0]), x),
        lambda: F.cross_entropy(x, draw.indices(x.shape[:-1], x.shape[-1]), reduction="none"),
    ]
    return draw.choice(options)()


@move(7)
def multiply_matrices(draw: Draw, x: Variable) -> Variable:
    if not x.ndim:
        raise ValueError("no matrix")
    depth, columns = x.shape[-1], draw.choice(SIZES)
    batch = [draw.choice([1, n]) for n in x.shape[:-2]] if draw.chance(0.5) else []
    options = [
        lambda: x @ draw.like(x, [*batch, depth, columns]),
        lambda: x @ draw.like(x, [depth]),
        lambda: paddle.matmul(draw.like(x, [*batch, columns, depth]), x, transpose_y=True),
        lambda: paddle.matmul(x, x, transpose_x=True),
        lambda: F.linear(x, draw.like(x, [depth, columns]), draw.like(x, [columns])),
    ]
    return draw.choice(options)()


@move(8)
def slide(draw: Draw, x: Variable) -> Variable:
    if x.ndim not in (3, 4):
        raise ValueError("no image")
    rank, channels = x.ndim - 2, x.shape[1]
    taps, strides, dilations = (draw.choices([1, 2, 3], [3, 2, n], k=rank) for n in (4, 1, 0))
    padding = [draw.randint(0, n // 2) for n in taps]
    if draw.chance(0.35):
        names = f"max_pool{rank}d avg_pool{rank}d"
        return draw.call(names, x, taps, strides, padding, ceil_mode=draw.chance(0.3))
    groups = draw.choice([1, 1, channels or 1])
    filters = draw.choice(SIZES[:-4] if groups == 1 else [1, 1, 2])
    if draw.chance(0.25):
        name, weight = f"conv{rank}d_transpose", draw.like(x, [channels, filters, *taps])
    else:
        name, weight = f"conv{rank}d", draw.like(x, [filters * groups, channels // groups, *taps])
    return draw.call(name, x, weight, None, strides, padding, dilation=dilations, groups=groups)


def _finite_like(draw: Draw, x: Variable, shape: list[int]) -> Variable:
    """Winograd spreads NaN over a tile, and attention does not read what a mask hides."""
    if dtype_of(x) not in ("float32", "float16", "bfloat16"):
        raise TypeError("these kernels are for single floats")
    draw.must_stay_finite = True
    return paddle.nan_to_num(draw.like(x, shape), posinf=1, neginf=-1).clip(-4, 4)


@move(2)
def convolve_in_tiles(draw: Draw, x: Variable) -> Variable:
    channels, filters = draw.choices([31, 32, 48, 67, 129], k=2)
    images = _finite_like(
        draw, x, [draw.randint(1, 2), channels, *draw.choices([4, 9, 16, 21], k=2)]
    )
    weight = _finite_like(draw, x, [filters, channels, 3, 3])
    return F.conv2d(images, weight, padding=draw.choices([0, 1, 1, 2], k=4))


@move(2)
def convolve_each_channel(draw: Draw, x: Variable) -> Variable:
    channels, taps = draw.choice([8, 9, 17, 32]), draw.choices([1, 2, 3, 3, 5], k=2)
    images = draw.like(x, [draw.randint(1, 2), channels, *draw.choices([9, 16, 33], k=2)])
    strides, dilations, padding = (draw.choices([1, 1, 2, n], k=2) for n in (3, 1, 0))
    return F.conv2d(
        images, draw.like(x, [channels, 1, *taps]), None, strides, padding, dilations, channels
    )


@move(4)
def attend(draw: Draw, x: Variable) -> Variable:
    batch, (features, values) = (
        draw.choices([1, 2], k=draw.randint(0, 2)),
        draw.choices(SIZES[1:-4], k=2),
    )
    queries, keys = draw.choices([16, 17, 40, 73, 130], k=2)
    query = _finite_like(draw, x, [*batch, queries, features])
    shared = batch[draw.randint(0, len(batch)) :]
    key, value = (_finite_like(draw, x, [*shared, keys, n]) for n in (features, values))
    scores = paddle.matmul(query, key, transpose_y=True) * features**-0.5
    if draw.chance(0.4):
        scores += _finite_like(draw, x, [draw.choice([1, n]) for n in scores.shape])
    if draw.chance(0.3):
        kept = draw.input([draw.choice([1, queries]), keys], "bool")
        scores = paddle.where(kept, scores, paddle.full_like(scores, -3e4))
    if draw.chance(0.5):
        scores += paddle.triu(paddle.full_like(scores, -math.inf), draw.choice([1, 1, 9]))
    return paddle.matmul(F.softmax(scores), value)


@move(4)
def multiply_bytes(draw: Draw, x: Variable) -> Variable:
    if not x.ndim:
        raise ValueError("no matrix")
    kinds = draw.choices(["int8", "uint8"], k=2)
    x = x if dtype_of(x) == kinds[0] else paddle.cast(paddle.cast(x, "float32") * 60, kinds[0])
    if x.ndim > 2 and draw.chance(0.5):
        groups = draw.choice([1, 1, 2, x.shape[1] or 1])
        taps, strides, dilations = (draw.choices([1, 2, 3], k=x.ndim - 2) for _ in range(3))
        shape = [groups * draw.choice(SIZES[1:-4]), x.shape[1] // groups, *taps]
        op_type, slots = "integer_conv", ("Input", "Filter")
        attrs = {"strides": strides, "dilations": dilations, "groups": groups}
        zero_shapes = [], [shape[0]] + [1] * (x.ndim - 1)
    else:
        batch = [draw.choice([1, n]) for n in x.shape[:-2]] if draw.chance(0.5) else []
        shape = [*batch, x.shape[-1], draw.choice(SIZES)]
        op_type, slots, attrs = "integer_matmul", ("X", "Y"), {}
        zero_shapes = [*x.shape[:-1], 1], shape[-1:]
    inputs = dict(zip(slots, (x, draw.bytes(shape, kinds[1])), strict=True))
    for slot, kind, zero_shape in zip(slots, kinds, zero_shapes, strict=True):
        if draw.chance(0.5):
            inputs[f"{slot}Zero"] = draw.bytes(draw.choice([[], zero_shape]), kind)
    return emit(op_type, inputs, attrs)


@move(1)
def touch_a_large_table(draw: Draw, x: Variable) -> Variable:
    """An extremum of the gradient is taken over the rows that were looked up, repeats summed."""
    count, width = x.shape if x.ndim == 2 else (0, 0)
    if not (count and width and "float" in dtype_of(x)):
        raise ValueError("no rows of floats")
    rows = draw.choice([MAX_ELEMENTS, 4 * MAX_ELEMENTS]) // width
    table = draw.input([rows, width], dtype_of(x))
    table.stop_gradient = False
    found = F.embedding(draw.indices([count], draw.choice([min(count, rows), rows])), table)
    (grad,) = static.gradients(found, table, x)
    return draw.call("max min", grad, 0)


@move(1)
def branch(draw: Draw, x: Variable) -> Variable:
    other, flag = draw.like(x), draw.input([], "bool")
    return static.nn.cond(flag, lambda: x * other, lambda: paddle.maximum(x, other))


@move(1)
def loop(draw: Draw, x: Variable) -> Variable:
    other, turns = draw.broadcastable(x), draw.indices([], 4)
    start = [turns, paddle.maximum(x, other)]
    return static.nn.while_loop(lambda i, _: i > 0, lambda i, y: [i - 1, y * other + x], start)[1]
