"""Compares functions and modules under `torch.compile` with eager PyTorch."""

import contextlib
import copy
import unittest
import warnings
from unittest import mock

from tests.support.aten import tensors_in, torch

# isort: split
from staticflow.frontends.dynamo import backend, segments


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def compiled(function, fallback=False, **keywords):
    """By default, an op that would run in PyTorch is an error."""
    return torch.compile(function, backend=backend, options={"fallback": fallback}, **keywords)


def weighted_sum(results):
    generator = torch.Generator().manual_seed(1)
    return sum(
        (x * torch.randn(x.shape, generator=generator)).sum()
        for x in tensors_in(results)
        if x.requires_grad
    )


def outcome(function, run, args):
    """Return the results, the arguments and state afterwards, and all gradients."""
    results = run(*args)
    state = function.state_dict(keep_vars=True) if isinstance(function, torch.nn.Module) else {}
    tensors = tensors_in((args, state))
    leaves = [x for x in tensors if x.requires_grad and x.is_leaf]
    has_grad = [x.requires_grad for x in tensors_in(results)]
    if any(has_grad):
        weighted_sum(results).backward()
    return results, has_grad, tensors, [x.grad for x in leaves]


class CompiledTestCase(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        torch.compiler.reset()

    def assert_like_eager(self, function, *args, tolerance=1e-5, **keywords):
        twin, twin_args = copy.deepcopy((function, args))
        expected = outcome(twin, twin, twin_args)
        actual = outcome(function, compiled(function, **keywords), args)
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
        for ours, theirs in zip(tensors_in(actual[0]), tensors_in(expected[0]), strict=True):
            self.assertEqual(
                *[
                    torch.tensor(x.stride())[torch.tensor(x.shape) > 1].tolist()
                    for x in (ours, theirs)
                ]
            )
        return actual[0]

    @contextlib.contextmanager
    def falling_back_for(self, *names):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
        ours = [x for x in caught if "staticflow" in str(x.message)]
        self.assertEqual(len(ours), len(names), [str(x.message) for x in ours])
        for warning, name in zip(ours, names, strict=True):
            self.assertIn(name, str(warning.message))
        self.warnings = ours

    def counting_captures(self):
        return mock.patch.object(segments, "capture", wraps=segments.capture)
