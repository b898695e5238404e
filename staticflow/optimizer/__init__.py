"""Optimizers: `minimize(loss)` appends the backward pass and the updates to the program."""

from staticflow.optimizer.adam import Adam, AdamW, Lamb
from staticflow.optimizer.base import Optimizer
from staticflow.optimizer.momentum import SGD, Momentum

__all__ = ["SGD", "Adam", "AdamW", "Lamb", "Momentum", "Optimizer"]
