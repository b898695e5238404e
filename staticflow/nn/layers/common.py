"""Dense layers, embeddings and dropout."""

from __future__ import annotations

from typing import Any

from staticflow._engine.ops.dtypes import get_default_dtype
from staticflow._engine.program import Variable, builder
from staticflow.nn import functional as F
from staticflow.nn.functional.common import padding_row
from staticflow.nn.layer import Layer
from staticflow.nn.layers.bound import Bound
from staticflow.nn.parameters import (
    AttrLike,
    make_bias,
    make_parameter,
)
from staticflow.tensor.arguments import Ints

__all__ = [
    "AlphaDropout",
    "Bilinear",
    "Dropout",
    "Dropout2D",
    "Dropout3D",
    "Embedding",
    "Identity",
    "Linear",
]


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Layer):
    """Computes `x @ weight + bias`, with a weight of shape [in_features, out_features]."""

    @builder
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        shape = [in_features, out_features]
        self.weight = make_parameter(self._full_name, shape, self._dtype, weight_attr)
        self.bias = make_bias(self._full_name, out_features, self._dtype, bias_attr)
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name

    def forward(self, input: Variable) -> Variable:
        return F.linear(input, self.weight, self.bias, self.name)


class Bilinear(Layer):
    """Computes `x1 @ weight[k] @ x2 + bias[0, k]` for each output k."""

    @builder
    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        shape = [out_features, in1_features, in2_features]
        self.weight = make_parameter(self._full_name, shape, self._dtype, weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)
        self._in1_features, self._in2_features = in1_features, in2_features
        self._out_features = out_features
        self._weight_attr, self._bias_attr, self._name = weight_attr, bias_attr, name

    def forward(self, x1: Variable, x2: Variable) -> Variable:
        return F.bilinear(x1, x2, self.weight, self.bias, self._name)


class Embedding(Layer):
    """Looks up a learnt vector for each id."""

    @builder
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        sparse: bool = False,
        weight_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self._num_embeddings, self._embedding_dim = self._size = [num_embeddings, embedding_dim]
        self.weight = make_parameter(self._full_name, self._size, self._dtype, weight_attr)
        padding_row(padding_idx, num_embeddings)
        self._padding_idx, self._sparse = padding_idx, sparse
        self._weight_attr, self._name = weight_attr, name

    def forward(self, x: Variable) -> Variable:
        return F.embedding(x, self.weight, self._padding_idx, self._sparse, self._name)


class Dropout(Layer):
    """`functional.dropout` as a layer."""

    def __init__(
        self,
        p: float = 0.5,
        axis: Ints | None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.p, self.axis, self.mode, self.name = p, axis, mode, name

    def forward(self, input: Variable) -> Variable:
        return F.dropout(input, self.p, self.axis, self.training, self.mode, self.name)


class _Dropping(Bound):
    def forward(self, input: Variable) -> Any:
        return self._call(input, training=self.training)


class Dropout2D(_Dropping):
    """`functional.dropout2d` as a layer."""

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(F.dropout2d, p=p, data_format=data_format, name=name)


class Dropout3D(_Dropping):
    """`functional.dropout3d` as a layer."""

    def __init__(self, p: float = 0.5, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(F.dropout3d, p=p, data_format=data_format, name=name)


class AlphaDropout(_Dropping):
    """`functional.alpha_dropout` as a layer."""

    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        super().__init__(F.alpha_dropout, p=p, name=name)
