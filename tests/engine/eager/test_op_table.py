"""Every row of the op table in dynamic mode, against NumPy and the static derivatives."""

import contextlib
import warnings
from unittest import mock

import numpy as np

import staticflow as paddle
from staticflow._engine.backends.reference import REFERENCE
from staticflow._engine.eager import compiled, running
from tests.engine.ops.test_ops import CPU, assert_close, assert_runs_agree, backend
from tests.support.dynamic import DynamicTestCase
from tests.support.op_cases import Case, fresh_programs, initialise, run
from tests.support.op_table import ROWS
from tests.support.sweeps import sweep


class DynamicCase(Case):
    def _fed(self, array, unknown_batch=False):
        return paddle.to_tensor(array)

    def _derivatives(self, terms):
        sums = [paddle.sum(x * self._fed(np.array(weight, dtype))) for x, weight, dtype in terms]
        inputs = [self.inputs[i] for i in self.floats]
        return paddle.grad(sums, inputs, create_graph=True, allow_unused=True)

    def values(self):
        return self.sort_out(map(np.array, self.fetches))


def as_programs():
    return mock.patch.object(running, "is_small", lambda nodes: False)


@contextlib.contextmanager
def with_every_number_fed():
    def run_compiled(work):
        counts = [len(node.signature.places) for node in work.nodes]
        spots = [(position, i) for position, count in enumerate(counts) for i in range(count)]
        return compiled._Compiled(work, spots, REFERENCE, "").run(work)

    with as_programs(), mock.patch.object(running, "run_compiled", run_compiled):
        yield


class OpTableTest(DynamicTestCase):
    def rows(self):
        with warnings.catch_warnings(), backend("reference"):
            warnings.simplefilter("ignore", UserWarning)  # Rows use the quirks that warn.
            yield from ROWS.items()

    def test_values_at_once_and_through_a_program(self):
        for name, row in self.rows():
            for way in contextlib.nullcontext, as_programs, with_every_number_fed:
                with self.subTest(name, way=way.__name__), way():
                    case = DynamicCase(row, "float32")
                    for x, desired, dtype in zip(
                        case.results, case.expected, case.dtypes, strict=True
                    ):
                        self.assertIsInstance(x, paddle.Tensor)
                        self.assertEqual((x.shape, x.dtype), (list(desired.shape), dtype))
                        assert_close(np.array(x), desired, 1e-5, 1e-5, "a result")

    def test_gradients_as_a_python_loop_gets_them(self):
        folding = mock.patch.object(running, "is_unrolled", lambda nodes: True)
        for name, row in self.rows():
            with self.subTest(name):
                desired = DynamicCase(row, "float64", order=1).values()
                with folding, self.compiling_at_most(0):
                    actual = DynamicCase(row, "float64", order=1).values()
                assert_runs_agree(actual, desired, 1e-9, 1e-9)

    @sweep
    def test_two_orders_of_derivatives(self):
        for name, row in self.rows():
            with self.subTest(name):
                with fresh_programs():
                    case = Case(row, "float64", order=2)
                    initialise()
                    (desired,) = run([case], CPU)
                if case.gradients:
                    assert_runs_agree(
                        DynamicCase(row, "float64", order=2).values(), desired, 1e-9, 1e-9
                    )
