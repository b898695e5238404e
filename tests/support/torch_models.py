"""Small torch models, and the base of the PopTorch tests. Importing it skips them without torch."""

import contextlib
import copy
import importlib.util
import io
import os
import unittest
from unittest import mock

if importlib.util.find_spec("torch") is None:
    raise unittest.SkipTest("needs torch")

import torch
from torch import nn

from staticflow import poptorch

__all__ = ["Case", "Function", "Regression", "batch", "logs", "nn", "options", "poptorch", "torch"]


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


class Regression(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(3, 4), middle or nn.Tanh(), nn.Linear(4, 2)

    def forward(self, x, target=None):
        y = self.last(self.middle(self.first(x)))
        return y if target is None else (y, nn.functional.mse_loss(y, target))


def batch(rows=4):
    return torch.randn(rows, 3), torch.randn(rows, 2)


def options(iterations=1, accumulation=1, replicas=1):
    made = poptorch.Options().deviceIterations(iterations).replicationFactor(replicas)
    made.Training.gradientAccumulation(accumulation)
    return made


@contextlib.contextmanager
def logs(level="DEBUG"):
    """Yield a function that returns what was logged since it was last called."""

    def take():
        text = stream.getvalue()
        stream.seek(0)
        stream.truncate()
        return text

    poptorch.setLogLevel(level)
    try:
        with contextlib.redirect_stderr(io.StringIO()) as stream:
            yield take
    finally:
        poptorch.setLogLevel("WARN")


class Case(unittest.TestCase):
    backend = "reference"
    """Most tests are about the translation, and need no machine code."""

    def setUp(self):
        torch.manual_seed(0)
        patch = mock.patch.dict(os.environ, STATICFLOW_BACKEND=self.backend)
        patch.start()
        self.addCleanup(patch.stop)

    def assert_close(self, actual, expected, **tolerances):
        torch.testing.assert_close(actual, expected, **tolerances)

    def assert_equal(self, actual, expected):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    def assert_same_weights(self, model, twin, **tolerances):
        self.assert_close(model.state_dict(), twin.state_dict(), **tolerances)

    def twins(self, model=None):
        model = model or Regression()
        return model, copy.deepcopy(model)

    def eager_step(self, model, optimizer, *args):
        optimizer.zero_grad()
        loss = model(*args)[1]
        loss.backward()
        optimizer.step()
        return loss.detach()
