"""Builds rows of the op table into Programs, with Paddle's API alone: it runs on Paddle too."""

import contextlib

import numpy as np

import staticflow as paddle
from staticflow import static


def is_float(array):
    return array.dtype.kind in "fV"  # NumPy takes bfloat16 for raw bytes.


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


@contextlib.contextmanager
def fresh_programs():
    with (
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
        paddle.utils.unique_name.guard(),
    ):
        yield


class Case:
    """A row with its data, added to the default Program.

    `results` are the row's. `gradients` are those of `objective`, a weighted sum of the float
    results, for each float input. `curvatures` are the objective's Hessian times `directions`.
    A derivative that is zero everywhere may be None.
    """

    def __init__(self, row, dtype, *, order=0, unknown_batch=False):
        self.row, self.feed = row, {}
        random = np.random.default_rng(0)
        given = [random.normal(size=x) if isinstance(x, tuple) else x for x in row.inputs]
        self.arrays = [np.array(x, dtype if is_float(x) else None, order="C") for x in given]
        self.unknown_batch = unknown_batch and row.allows_unknown_batch
        self.inputs = [
            self._fed(array, self.unknown_batch and position == 0)
            for position, array in enumerate(self.arrays)
        ]
        self.floats = [i for i, array in enumerate(self.arrays) if is_float(array)]
        for i in self.floats:
            self.inputs[i].stop_gradient = False
        self.results = as_list(row.call(*self.inputs))

        self.expected = self.meaning(self.arrays)
        self.dtypes = [
            np.dtype(dtype if self.floats else "float32")
            if is_float(x) and not row.has_own_dtypes
            else x.dtype
            for x in self.expected
        ]
        self.weights = [random.uniform(0.5, 2, x.shape) for x in self.expected]
        self.directions = [random.uniform(-1, 1, self.arrays[i].shape) for i in self.floats]
        self.gradients, self.curvatures = [], []
        if order >= 1 and row.is_smooth and self.floats and any(map(is_float, self.expected)):
            terms = zip(self.results, self.weights, self.dtypes, strict=True)
            self.gradients = self._derivatives([term for term in terms if term[2].kind in "fV"])
        if order >= 2 and self.gradients:
            terms = zip(self.gradients, self.directions, strict=True)
            self.curvatures = self._derivatives([(*x, dtype) for x in terms if x[0] is not None])

    def meaning(self, arrays):
        with np.errstate(all="ignore"):
            return [np.asarray(x) for x in as_list(self.row.meaning(*arrays))]

    def objective(self, arrays):
        terms = zip(self.meaning(arrays), self.weights, strict=True)
        return sum((result * weight).sum() for result, weight in terms if is_float(result))

    def moved(self, step, only=None):
        """Return the arrays, a step along the directions of all float inputs or `only` one."""
        arrays = list(self.arrays)
        for i, direction in zip(self.floats, self.directions, strict=True):
            if only in (None, i):
                arrays[i] = np.asarray(arrays[i] + step * direction)
        return arrays

    def feed_of(self, arrays):
        return self.feed | {x.name: array for x, array in zip(self.inputs, arrays, strict=True)}

    @property
    def fetches(self):
        return [x for x in self.results + self.gradients + self.curvatures if x is not None]

    def sort_out(self, fetched):
        """Take this case's arrays from an iterator, as (results, gradients, curvatures)."""
        results = [next(fetched) for _ in self.results]
        derivatives = (
            [
                np.zeros_like(self.arrays[i]) if x is None else next(fetched)
                for i, x in zip(self.floats, variables, strict=False)
            ]
            for variables in (self.gradients, self.curvatures)
        )
        return results, *derivatives

    def _fed(self, array, unknown_batch=False):
        shape = [-1, *array.shape[1:]] if unknown_batch and array.ndim else list(array.shape)
        variable = static.data(paddle.utils.unique_name.generate("fed"), shape, array.dtype.name)
        self.feed[variable.name] = array
        return variable

    def _derivatives(self, terms):
        """Differentiate a weighted sum, given as (variable, weights, dtype) for each term."""
        sums = [
            paddle.sum(x * self._fed(np.array(weight, dtype)))
            for x, weight, dtype in terms
            if not x.stop_gradient
        ]
        found = static.gradients(sums, [self.inputs[i] for i in self.floats]) if sums else []
        return found or [None] * len(self.floats)


def run(cases, place, step=0, through=lambda program: program):
    """Run the default Program on the cases' data, moved by `step`, and sort out what it gives."""
    feed = {}
    for case in cases:
        feed |= case.feed_of(case.moved(step)) if step else case.feed
    fetches = [x.name for case in cases for x in case.fetches]
    program = static.default_main_program()
    if not isinstance(place, paddle.CPUPlace):
        strategy = static.IpuStrategy()
        strategy.set_graph_config(is_training=False)
        compiler = static.IpuCompiledProgram(program, ipu_strategy=strategy)
        program = through(compiler.compile(list(feed), fetches))
    fetched = iter(static.Executor(place).run(program, feed=feed, fetch_list=fetches))
    return [case.sort_out(fetched) for case in cases]


def initialise():
    static.Executor(paddle.CPUPlace()).run(static.default_startup_program())
