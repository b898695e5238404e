"""Matrix products."""

from __future__ import annotations

import math
import operator

import staticflow._engine.graph as g
from staticflow._engine.graph import Value
from staticflow._engine.ops.axes import part
from staticflow._engine.ops.registry import op


@op("matmul_v2", "X Y", traits=g.Trait.MATMUL)
def matmul(x: Value, y: Value, *, trans_x: bool = False, trans_y: bool = False) -> Value:
    return g.matmul(x, y, trans_x, trans_y)


def _as_matrix(x: Value, row_axes: int) -> Value:
    if not 0 < row_axes < x.ndim:
        raise ValueError(f"shape {list(x.shape)} cannot be cut into a matrix at axis {row_axes}")
    return g.reshape(x, (math.prod(x.shape[:row_axes]), math.prod(x.shape[row_axes:])))


@op("mul", "X Y", traits=g.Trait.MATMUL)
def flat_matmul(x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    product = g.matmul(_as_matrix(x, x_num_col_dims), _as_matrix(y, y_num_col_dims))
    return g.reshape(product, x.shape[:x_num_col_dims] + y.shape[y_num_col_dims:])


def _require_ranks(*pairs: tuple[Value, int]) -> None:
    if any(x.ndim != rank for x, rank in pairs):
        ranks = " and ".join(str(rank) for _, rank in pairs)
        raise ValueError(f"the operands must have {ranks} axes; matmul takes others")


@op("bmm", "X Y", traits=g.Trait.MATMUL)
def batched_matmul(x: Value, y: Value) -> Value:
    _require_ranks((x, 3), (y, 3))
    return g.contract("bmk,bkn->bmn", x, y)


@op("mv", "X Vec")
def matrix_vector(x: Value, vector: Value) -> Value:
    _require_ranks((x, 2), (vector, 1))
    return g.matmul(x, vector)


@op("dot", "X Y")
def dot(x: Value, y: Value) -> Value:
    if x.ndim not in (1, 2) or not g.shapes_agree(x.shape, y.shape):
        raise ValueError("the operands must be vectors, or batches of them, of one shape")
    return g.reduce_sum(x * y, -1)


def _scaled_sum(op_type: str, x_rank: int, y_rank: int) -> None:
    @op(op_type, "Input X Y")
    def apply(addend: Value, x: Value, y: Value, *, Alpha: float = 1, Beta: float = 1) -> Value:
        """As in BLAS, a term whose factor is 0 is not read, so its NaNs do not spread."""
        _require_ranks((x, x_rank), (y, y_rank))
        product = batched_matmul(x, y) if x_rank == 3 else g.matmul(x, y)
        addend = g.broadcast_to(addend, product.shape)
        if not addend.type.is_float and (Alpha % 1 or Beta % 1):
            raise TypeError("integer operands need whole numbers for alpha and beta")
        scaled = [
            term * factor if factor else g.full_like(term, 0)
            for term, factor in ((product, Alpha), (addend, Beta))
        ]
        return scaled[0] + scaled[1]


_scaled_sum("addmm", 2, 2)
_scaled_sum("addmv", 2, 1)
_scaled_sum("baddbmm", 3, 3)


@op("kron", "X Y")
def kronecker(x: Value, y: Value) -> Value:
    rank = max(x.ndim, y.ndim)
    outer, inner = ((1,) * (rank - each.ndim) + each.shape for each in (x, y))
    blocks = g.reshape(x, [n for size in outer for n in (size, 1)])
    within = g.reshape(y, [n for size in inner for n in (1, size)])
    return g.reshape(blocks * within, map(operator.mul, outer, inner))


@op("cross", "X Y")
def cross(x: Value, y: Value, *, dim: int) -> Value:
    if dim == 9 and 3 in x.shape:  # In Paddle's files, 9 stands for the first axis of size 3.
        dim = x.shape.index(3)
    axis = g.normalize_axis(dim, x.ndim)
    if not g.shapes_agree(x.shape, y.shape) or not g.sizes_agree(x.shape[axis], 3):
        raise ValueError(f"the operands must have one shape, with a size of 3 on axis {dim}")
    a, b = ([part(each, axis, i, 1) for i in range(3)] for each in (x, y))
    return g.concat([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis)
