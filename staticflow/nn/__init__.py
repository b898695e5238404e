"""Layers, losses and gradient clipping."""

from staticflow.nn import functional, initializer
from staticflow.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from staticflow.nn.containers import LayerList, Sequential
from staticflow.nn.layer import Layer
from staticflow.nn.stateless import (
    GELU,
    AdaptiveAvgPool2D,
    AvgPool2D,
    CrossEntropyLoss,
    Dropout,
    Flatten,
    MaxPool2D,
    MSELoss,
    ReLU,
    Sigmoid,
    Softmax,
    Tanh,
)
from staticflow.nn.weighted import BatchNorm1D, BatchNorm2D, Conv2D, Embedding, LayerNorm, Linear

__all__ = [
    "GELU",
    "AdaptiveAvgPool2D",
    "AvgPool2D",
    "BatchNorm1D",
    "BatchNorm2D",
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "Conv2D",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "Layer",
    "LayerList",
    "LayerNorm",
    "Linear",
    "MSELoss",
    "MaxPool2D",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "functional",
    "initializer",
]
