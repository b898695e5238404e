"""Matrix products, and the linear algebra that the engine has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from staticflow import linalg
from staticflow import tensor as sf
from staticflow._engine.program import Variable
from staticflow._engine.program.variable import type_of
from staticflow.frontends.aten.rules.shapes import swap
from staticflow.frontends.aten.table import rewrite, rule
from staticflow.static.marks import serialized_matmul


@rule("matmul mm bmm mv dot vdot")
def matmul(x: Variable, y: Variable) -> Variable:
    if x.dtype != y.dtype:
        raise TypeError(f"cannot multiply {type_of(x)} by {type_of(y)}; give them one dtype")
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


@rewrite("_pdist_forward")
def distances_within(x: torch.Tensor, p: float) -> torch.Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1)
    return torch.linalg.vector_norm(x[first] - x[second], p, 1)


rule("linalg_inv")(linalg.inv)
rule("linalg_det")(linalg.det)
rule("linalg_slogdet")(lambda x: sf.unbind(linalg.slogdet(x)))
rule("linalg_cholesky cholesky")(linalg.cholesky)


@rewrite("logdet")
def log_determinant(x: torch.Tensor) -> torch.Tensor:
    sign, logarithm = torch.linalg.slogdet(x)
    return torch.where(sign < 0, torch.nan, logarithm)


@rule("linalg_solve")
def solve(a: Variable, b: Variable, *, left: bool = True) -> Variable:
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return sf.squeeze(linalg.solve(a, sf.unsqueeze(b, -1)), -1)
    return linalg.solve(a, b) if left else swap(linalg.solve(swap(a, -2), swap(b, -2)), -2)


@rule("linalg_solve_triangular")
def solve_triangular(
    a: Variable, b: Variable, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Variable:
    x = linalg.triangular_solve(a, b if left else swap(b, -2), upper, not left, unitriangular)
    return x if left else swap(x, -2)
