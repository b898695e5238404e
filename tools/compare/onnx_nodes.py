"""Run the node tests that ship in the `onnx` package.

    python tools/compare/onnx_nodes.py [--open-sizes] [--verbose] [--pin] [PATTERN]

Each test must pass, or be refused with the name of an op or a dtype. Anything else fails the run.
With --open-sizes, the inputs of floats are declared without their sizes. With --pin, it only
runs the sample that the test suite repeats, and records each verdict for that.
"""

import argparse
import collections
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.loader import load_model_tests

from staticflow.onnx import backend

PASSED, RANDOM, REFUSED, FAILED = "passed", "random", "refused", "FAILED"
PINNED = Path(__file__).resolve().parents[2] / "tests/golden/onnx_nodes.txt"
_CASES_FOR_A_PINNED_ONE = 11
_RANDOM = re.compile(r"test_bernoulli|test_training_dropout(?!_zero_ratio)")
"""These expect the draws of NumPy's generator, so only their types can be compared."""


def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
        # Older releases give the folders of their files, not the models.
        return collect_testcases(None) if cases[0].model is None else cases


def _as_array(given):
    return onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else given


def _with_open_sizes(model):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for port in model.graph.input:
        if port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            for dim in port.type.tensor_type.shape.dim:
                dim.Clear()
    return model


def _compare(actual, expected, case):
    """As ONNX's own runner does."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (
        f"{actual.dtype}{actual.shape} should be {expected.dtype}{expected.shape}"
    )
    if _RANDOM.match(case.name):
        return
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
    else:
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, case.atol)


def _names_its_cause(message, model):
    return "does not have" in message or any(x.op_type in message for x in model.graph.node)


def outcome(case, open_sizes=False):
    """Return one of the four verdicts, and its reason."""
    try:
        prepared = backend.prepare(_with_open_sizes(case.model) if open_sizes else case.model)
        for inputs, outputs in case.data_sets:
            results = prepared.run([_as_array(x) for x in inputs])
            for actual, expected in zip(results, outputs, strict=True):
                _compare(actual, np.asarray(_as_array(expected)), case)
    except NotImplementedError as error:
        return REFUSED if _names_its_cause(str(error), case.model) else FAILED, str(error)
    except Exception as error:
        return FAILED, f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
    return RANDOM if _RANDOM.match(case.name) else PASSED, ""


def pin():
    sample = sorted(node_tests(), key=lambda case: case.name)[::_CASES_FOR_A_PINNED_ONE]
    verdicts = {case.name: outcome(case, open_sizes=True)[0] for case in sample}
    if failed := [name for name, verdict in verdicts.items() if verdict == FAILED]:
        sys.exit(f"These must first pass or be refused: {', '.join(failed)}")
    PINNED.write_text("".join(f"{name} {verdict}\n" for name, verdict in verdicts.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="run the tests that this matches")
    parser.add_argument("--open-sizes", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="show the refusals too")
    parser.add_argument("--pin", action="store_true", help=f"write {PINNED.name}")
    arguments = parser.parse_args()
    if arguments.pin:
        return pin()
    counts = collections.Counter()
    for case in node_tests():
        if re.search(arguments.pattern, case.name):
            verdict, reason = outcome(case, arguments.open_sizes)
            counts[verdict] += 1
            if verdict == FAILED or (arguments.verbose and verdict == REFUSED):
                print(f"{verdict} {case.name}: {reason}", flush=True)
    print(", ".join(f"{counts[x]} {x}" for x in (PASSED, RANDOM, REFUSED, FAILED)))
    return 1 if counts[FAILED] else 0


if __name__ == "__main__":
    sys.exit(main())
