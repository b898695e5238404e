"""Check capture against eager PyTorch, on the samples with which PyTorch tests its own ops.

    pip install expecttest
    STATICFLOW_BACKEND=reference python tools/compare/torch_ops.py [--dtype int64] [NAME ...]

Prints each op that is refused, fails or differs in a value or a gradient, and then the counts.
"""

import argparse
import collections
import random
import sys
import warnings
from pathlib import Path

import torch
from torch.testing._internal.common_methods_invocations import op_db, wrapper_set_seed

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.support.aten import assert_matches_eager, tensors_in

ORDER = ["agrees", "refused", "fails", "differs"]


def check(op, sample):
    """Return one of ORDER and a detail, or None if PyTorch itself cannot run the sample."""

    def call(x, args, kwargs):
        return op.op(x, *args, **kwargs)

    given = sample.input, sample.args, sample.kwargs
    try:
        if not tensors_in(call(*given)):
            return None
    except Exception:
        return None
    try:
        assert_matches_eager(call, *given, rtol=1e-3, atol=1e-4)
    except Exception as error:
        is_wrong = isinstance(error, AssertionError) and "Not equal" in str(error)
        kind = "refused" if isinstance(error, NotImplementedError) else "fails"
        detail = " ".join(str(error).split()).replace(
            "the model uses ops that are not supported:", ""
        )
        return "differs" if is_wrong else kind, f"{detail[:220]} | {sample.summary()[12:260]}"
    return "agrees", ""


def is_random(op):
    return wrapper_set_seed.__name__ in getattr(getattr(op.op, "__code__", None), "co_names", ())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="check only these ops")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=6, help="the most to take for each op")
    options = parser.parse_args()
    dtype, counts = getattr(torch, options.dtype), collections.Counter()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for op in op_db:
        is_chosen = op.name in options.names if options.names else not is_random(op)
        if not is_chosen or dtype not in op.supported_dtypes("cpu") or "empty" in op.name:
            continue
        has_gradient = op.supports_autograd and dtype.is_floating_point
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))
        samples = [x for x in samples if all(t.numel() for t in tensors_in([x.input, x.args]))]
        chosen = random.Random(0).sample(samples, min(len(samples), options.samples))
        if outcomes := [outcome for sample in chosen if (outcome := check(op, sample))]:
            kind, detail = max(outcomes, key=lambda outcome: ORDER.index(outcome[0]))
            counts[kind] += 1
            if detail:
                share = f"{sum(each != 'agrees' for each, _ in outcomes)}/{len(outcomes)}"
                print(f"{op.full_name} {kind} {share}: {detail}", flush=True)
    print(", ".join(f"{counts[kind]} {kind}" for kind in ORDER))


if __name__ == "__main__":
    main()
