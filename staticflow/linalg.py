"""Linear algebra."""

from staticflow.tensor.linalg import matmul, norm
from staticflow.tensor.matrices import (
    cholesky,
    cholesky_solve,
    det,
    matrix_power,
    multi_dot,
    slogdet,
    solve,
    triangular_solve,
)
from staticflow.tensor.matrices import inverse as inv

__all__ = [
    "cholesky",
    "cholesky_solve",
    "det",
    "inv",
    "matmul",
    "matrix_power",
    "multi_dot",
    "norm",
    "slogdet",
    "solve",
    "triangular_solve",
]
