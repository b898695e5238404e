"""Matrix products, and the linear algebra that the engine has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from staticflow import linalg
from staticflow import tensor as sf
from staticflow.frontends.aten.table import rule
from staticflow.program import Variable
from staticflow.static.marks import serialized_matmul


@rule("matmul mm bmm mv dot vdot")
def matmul(x: Variable, y: Variable) -> Variable:
    if x.dtype != y.dtype:
        raise TypeError(f"cannot multiply {x._type} by {y._type}; give them one dtype")
    return sf.matmul(x, y)


@rule("linear")
def linear(x: Variable, weight: Variable, bias: Variable | None) -> Variable:
    product = sf.matmul(x, weight, transpose_y=weight.ndim == 2)
    return product if bias is None else sf.add(product, bias)


def _scaled_sum(function: Callable[..., Variable]) -> Callable[..., Variable]:
    return lambda addend, x, y, beta=1, alpha=1: function(addend, x, y, beta, alpha)


rule("addmm")(_scaled_sum(sf.addmm))
rule("addmv")(_scaled_sum(sf.addmv))
rule("baddbmm")(_scaled_sum(sf.baddbmm))
rule("staticflow::serialized_matmul")(serialized_matmul)


@rule("addbmm")
def addbmm(addend: Variable, x: Variable, y: Variable, **factors: Any) -> Variable:
    rows = sf.flatten(sf.transpose(x, [1, 0, 2]), 1)
    return sf.addmm(addend, rows, sf.flatten(y, 0, 1), **factors)


@rule("einsum", "result")
def einsum(equation: str, operands: list[Variable], path: object = None) -> Any:
    try:
        return sf.einsum(equation, *operands)
    except ValueError:  # PyTorch has accepted it, so it is a form that Paddle lacks.
        return NotImplemented


@rule("bilinear")
def bilinear(x: Variable, y: Variable, weight: Variable, bias: Variable | None) -> Variable:
    product = sf.einsum("...kj,...j->...k", sf.einsum("...i,kij->...kj", x, weight), y)
    return product if bias is None else sf.add(product, bias)


@rule("_cdist_forward")
def distances(x: Variable, y: Variable, p: float, mode: object) -> Variable:
    return sf.norm(sf.unsqueeze(x, -2) - sf.unsqueeze(y, -3), float(p), -1)


rule("linalg_inv")(linalg.inv)
rule("linalg_det")(linalg.det)
rule("linalg_cholesky cholesky")(linalg.cholesky)
