"""The primitives that this backend lowers in a way of its own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import staticflow._engine.graph as g
from staticflow._engine.backends.cpu.kernels import indexing, winograd
from staticflow._engine.backends.cpu.kernels.attention import (
    lower_attention,
    lower_attention_gradient,
)
from staticflow._engine.backends.cpu.kernels.depthwise import depthwise_lowering
from staticflow._engine.backends.cpu.kernels.integer_products import lower_integer_contraction
from staticflow._engine.backends.cpu.kernels.products import lower_contraction
from staticflow._engine.graph import Value
from staticflow._engine.graph.primitives.convolution import Convolving
from staticflow._engine.llvm.target import Target
from staticflow._engine.loops.build import Lowering
from staticflow._engine.loops.loops import Loops
from staticflow._engine.loops.views import View


def lowering_for(target: Target, node: Value) -> Lowering | None:
    match node.primitive:
        case g.Contract():
            return partial(_contraction, target)
        case g.Attention():
            return lower_attention
        case g.AttentionGradient():
            return lower_attention_gradient
        case g.WinogradConv():
            return partial(winograd.lower_convolution, target)
        case g.WinogradFilterGradient():
            return winograd.lower_filter_gradient
        case Convolving():
            return depthwise_lowering(node)
    return indexing.LOWERINGS.get(type(node.primitive))


def _contraction(target: Target, loops: Loops, node: Value, operands: Sequence[View]) -> View:
    assert isinstance(node.primitive, g.Contract)
    a, b = operands
    if node.primitive.sum_dtype is not None:
        return lower_integer_contraction(loops, node.primitive, a, b, target)
    return lower_contraction(loops, node.primitive, a, b, target)
