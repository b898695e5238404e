"""Paddle 1's names for dynamic mode."""

from staticflow.fluid._conventions import refusals as _refusals
from staticflow.fluid.dygraph import base, checkpoint, container, layers, nn, parallel
from staticflow.fluid.dygraph.base import *
from staticflow.fluid.dygraph.checkpoint import *
from staticflow.fluid.dygraph.container import *
from staticflow.fluid.dygraph.layers import *
from staticflow.fluid.dygraph.nn import *
from staticflow.fluid.dygraph.parallel import *
from staticflow.utils import namespaces as _namespaces

__all__ = ["base", "checkpoint", "container", "layers", "nn", "parallel"]
for _part in base, checkpoint, container, layers, nn, parallel:
    __all__ += _part.__all__

_SCHEDULES = """
    CosineDecay ExponentialDecay InverseTimeDecay NaturalExpDecay NoamDecay PiecewiseDecay
    PolynomialDecay
"""
_namespaces.complete(
    __name__,
    **_refusals(
        {
            _SCHEDULES: "use the scheduler of paddle.optimizer.lr, and call its step()",
            "TracedLayer ProgramTranslator declarative": "use paddle.jit",
            "GRUUnit NCE TreeConv": "use the layers of paddle.nn",
        }
    ),
)
