"""Random orthogonal matrices."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

import staticflow._engine.graph as g
from staticflow._engine.graph import Array, TensorType, Value
from staticflow._engine.ops.dtypes import dtype_from_code, require_float
from staticflow._engine.ops.registry import op


@dataclass(frozen=True)
class Orthonormalise(g.HostFunction):
    """Gram and Schmidt's process on the columns of a tall matrix."""

    def result_types(self, x: TensorType) -> list[TensorType]:
        return [x]

    def compute(self, x: Array) -> list[Array]:
        q, r = np.linalg.qr(x)
        return [q * np.copysign(1, np.diag(r))]


@op("orthogonal_random", inputs="", draws=lambda attrs: True)
def orthogonal(*, key: Value, shape: list[int], dtype: int, gain: float) -> Value:
    if len(shape) < 2:
        raise ValueError(f"an orthogonal weight needs at least two axes, not {list(shape)}")
    rows, columns = shape[0], math.prod(shape[1:])
    tall = require_float(g.normal(key, sorted([rows, columns])[::-1], dtype_from_code(dtype)))
    (q,) = g.host_call(Orthonormalise(), tall)
    return g.reshape(g.transpose(q, (1, 0)) if rows < columns else q, shape) * gain
