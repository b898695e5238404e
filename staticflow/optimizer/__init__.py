"""Optimizers: `minimize(loss)` appends the backward pass and the updates to the program."""

from staticflow.optimizer import lr
from staticflow.optimizer.adam import Adam, Adamax, AdamW, Lamb
from staticflow.optimizer.adaptive import Adadelta, Adagrad, RMSProp
from staticflow.optimizer.base import Optimizer
from staticflow.optimizer.momentum import SGD, Momentum

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Lamb",
    "Momentum",
    "Optimizer",
    "RMSProp",
    "lr",
]
