"""Functions with control flow on tensors. Each takes rows of three floats, in any number."""

import math

import numpy as np

import staticflow as paddle

FUNCTIONS = {}
INPUTS = [
    (np.random.default_rng(rows).standard_normal((rows, 3)) * scale + shift).astype("float32")
    for rows, scale, shift in [(2, 1, 2), (4, 0.3, -1), (5, 6, 0)]
]


def listed(function):
    FUNCTIONS.setdefault(function.__name__, function)  # Paddle's conversion calls this again.
    return function


@listed
def branches(x):
    factor, label = 1, "same"
    if x.mean() > 1:
        spare = x[0]
        y, factor = x * spare, 2.5
    elif x.mean() < -0.8:
        y, label = x.exp(), "same"
    else:
        spare = x.sum()
        y = x - spare
    return factor * y * len(label)


@listed
def early_returns(x):
    if x.min() > 0:
        return x * 2, 1
    if x.max() > 0:
        if x.mean() > 100:
            return x, 2
        x = x.tanh()
    y = x + 1
    return y * y, 3


@listed
def logic(x):
    is_mild = -2 < x.mean() < 1 and not x.max() > 5
    y = x.sin() if is_mild or x.shape[0] == 2 else x * 3
    if x.shape[0] > 4 and x[4, 0] != 0:
        y = y + 1
    return y, any(column.sum() > 3 for column in x.T)


@listed
def halving(x):
    steps = 0
    while x.abs().max() > 0.5:
        x = x / 2
        steps += 1
    return steps * x, steps


@listed
def swapping(x):
    a, b = x, x * x
    for _ in range(x.shape[0]):
        a, b = b, a
    return a + 2 * b


@listed
def break_and_continue(x):
    total = 0
    for i in range(len(x)):
        if i % 2 == 1:
            continue
        total += i * x[i]
        if total.abs().sum() > 8:
            break
    else:
        total = total - 1
    return total


@listed
def return_from_loops(x):
    for i in range(x.shape[0] - 1, -1, -1):
        for j in range(3):
            if x[i, j] > 2:
                return x[i] * j
    return x.mean(0)


@listed
def endless(x):
    while True:
        x = x * 1.5
        if x.abs().sum() > 40:
            return x


@listed
def python_items_with_a_tensor_break(x):
    steps = [paddle.tanh, paddle.exp, paddle.square]
    for i in range(3):
        x = steps[i](x)
        if x.mean() > 1:
            break
    return x


@listed
def growing_lists(x):
    rows, state = [], {"sum": paddle.zeros([3])}
    for i, row in enumerate(x):
        state["sum"] = state["sum"] * 0.5 + row
        if i == 0 or row[0] > 0:
            rows.append(state["sum"])
    return paddle.stack(rows), rows[-1] * len(rows)


@listed
def first_assigned_in_a_loop(x):
    for row, other in zip(x, reversed(x), strict=False):
        last = row * other
    return last


@listed
def changes_in_place(x):
    y = paddle.zeros_like(x)
    alias = y
    y[0][1] = 7.0
    for i in range(1, x.shape[0]):
        row = y[i - 1] * 0.5 + x[i]
        row[0] = row[1]
        y[i] = row
    y[:, 2] += x[:, 0]
    if x.mean() > 0:
        y.scale_(2.0)
    return alias


@listed
def open_sizes(x):
    rows, columns = x.shape
    flat = x.reshape([rows * columns]) / rows
    return paddle.concat([flat, paddle.ones([min(rows, 3)])]) * float(x.size)


@listed
def arithmetic_on_sizes(x):
    rows = len(x)
    numbers = [math.sqrt(rows), math.ceil(rows / 2), round(rows / 2), *divmod(-rows, 3)]
    scaled = x.to("float64").cpu().repeat_interleave(rows, 0) * (rows not in (2, 3))
    return [x * number for number in numbers] + [scaled]


def _shrunk(x, limit=1):
    return x / x.abs().max() if x.abs().max() > limit else x


@listed
def calls(x):
    count = 0

    def counted(y):
        nonlocal count
        if y.sum() > 0:
            count += 1
        return _shrunk(y, limit=2)

    return counted(x) + counted(x + 1) * count


_turns = 0


@listed
def a_global_counter(x):
    global _turns
    _turns = 0
    while x.abs().sum() > 1:
        x, _turns = x / 3, _turns + 1
    return x * _turns


@listed
def sizes_as_arguments(x):
    image = x.reshape([1, 1, x.shape[0], 3])
    larger = paddle.nn.functional.interpolate(image, [2 * len(x), 4], mode="bilinear")
    padded = paddle.nn.functional.pad(larger, [0, len(x), 1, 0])
    labels = paddle.nn.functional.one_hot(paddle.arange(2), len(x))
    return {"padded": padded, "best": x.topk(len(x) - 1, 0)[0], "labels": labels}


class Gate(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.left, self.right = paddle.nn.Linear(4, 4), paddle.nn.Linear(4, 4)

    def forward(self, h):
        if h.mean() > 0:
            return self.left(h)
        return self.right(h).tanh()


class Model(paddle.nn.Layer):
    """Its branch lies in a layer that only a library's container calls."""

    def __init__(self):
        super().__init__()
        nn = paddle.nn
        self.body = nn.Sequential(nn.Linear(3, 4), Gate(), nn.BatchNorm1D(4), nn.Linear(4, 2))
        random = np.random.default_rng(1)
        for name, parameter in self.named_parameters():
            parameter.set_value(random.uniform(0.1, 0.9, parameter.shape).astype("float32"))
            parameter.stop_gradient |= name == "body.0.bias"

    def forward(self, x):
        return self.body(x)


def fine_tuned(layer):
    """Return its results after a few steps of training."""
    layer.train()
    optimizer = paddle.optimizer.SGD(0.05, parameters=layer.parameters())
    for x in INPUTS:
        y = layer(paddle.to_tensor(x))
        y.stop_gradient = False  # Paddle's loaded layers need this.
        (y * y[0]).mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    layer.eval()
    return np.concatenate([layer(paddle.to_tensor(x)).numpy() for x in INPUTS])


def first_and_last(x):
    rows = []
    for i in range(x.shape[0]):
        rows.append(x[i])
    return rows[0] + 2 * rows[-1]
