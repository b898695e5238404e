"""Linear algebra."""

from staticflow.tensor.linalg import matmul, norm

__all__ = ["matmul", "norm"]
