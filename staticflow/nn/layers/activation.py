"""A layer for each activation function."""

from __future__ import annotations

import functools

from staticflow._engine.ops.activation import SELU_ALPHA, SELU_SCALE
from staticflow._engine.ops.dtypes import get_default_dtype
from staticflow._engine.program import Variable, builder
from staticflow.nn import functional as F
from staticflow.nn.initializer import Constant
from staticflow.nn.layer import Layer
from staticflow.nn.layers.bound import OfX
from staticflow.nn.parameters import (
    AttrLike,
    make_parameter,
)

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Maxout",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softmax2D",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Swish",
    "Tanh",
    "Tanhshrink",
    "ThresholdedReLU",
]


class ReLU(OfX):
    """`functional.relu` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.relu, _name=name)


class ReLU6(OfX):
    """`functional.relu6` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.relu6, _name=name)


class LeakyReLU(OfX):
    """`functional.leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(F.leaky_relu, _negative_slope=negative_slope, _name=name)


class ThresholdedReLU(OfX):
    """`functional.thresholded_relu` as a layer."""

    def __init__(self, threshold: float = 1.0, name: str | None = None) -> None:
        super().__init__(F.thresholded_relu, _threshold=threshold, _name=name)


class ELU(OfX):
    """`functional.elu` as a layer."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(F.elu, _alpha=alpha, _name=name)


class CELU(OfX):
    """`functional.celu` as a layer."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(F.celu, _alpha=alpha, _name=name)


class SELU(OfX):
    """`functional.selu` as a layer."""

    def __init__(
        self, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA, name: str | None = None
    ) -> None:
        super().__init__(F.selu, _scale=scale, _alpha=alpha, _name=name)


class GELU(OfX):
    """`functional.gelu` as a layer."""

    def __init__(self, approximate: bool = False, name: str | None = None) -> None:
        super().__init__(F.gelu, _approximate=approximate, _name=name)


class GLU(OfX):
    """`functional.glu` as a layer."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.glu, _axis=axis, _name=name)


class Silu(OfX):
    """`functional.silu` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.silu, _name=name)


class Swish(OfX):
    """`functional.swish` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.swish, _name=name)


class Mish(OfX):
    """`functional.mish` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.mish, _name=name)


class Sigmoid(OfX):
    """`functional.sigmoid` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.sigmoid, name=name)


class LogSigmoid(OfX):
    """`functional.log_sigmoid` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.log_sigmoid, _name=name)


class Tanh(OfX):
    """`functional.tanh` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.tanh, _name=name)


class Tanhshrink(OfX):
    """`functional.tanhshrink` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.tanhshrink, _name=name)


class Softplus(OfX):
    """`functional.softplus` as a layer."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(F.softplus, _beta=beta, _threshold=threshold, _name=name)


class Softsign(OfX):
    """`functional.softsign` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.softsign, _name=name)


class Softshrink(OfX):
    """`functional.softshrink` as a layer."""

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(F.softshrink, _threshold=threshold, _name=name)


class Hardshrink(OfX):
    """`functional.hardshrink` as a layer."""

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(F.hardshrink, _threshold=threshold, _name=name)


class Hardtanh(OfX):
    """`functional.hardtanh` as a layer."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(F.hardtanh, _min=min, _max=max, _name=name)


class Hardswish(OfX):
    """`functional.hardswish` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.hardswish, _name=name)


class Maxout(OfX):
    """`functional.maxout` as a layer."""

    def __init__(self, groups: int, axis: int = 1, name: str | None = None) -> None:
        super().__init__(F.maxout, _groups=groups, _axis=axis, _name=name)


class Hardsigmoid(OfX):
    """`functional.hardsigmoid` as a layer."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.hardsigmoid, name=name)


class Softmax(OfX):
    """`functional.softmax` as a layer."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.softmax, _axis=axis, _name=name)


class LogSoftmax(OfX):
    """`functional.log_softmax` as a layer."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.log_softmax, _axis=axis, _name=name)


class Softmax2D(OfX):
    """Softmax over the channels of an image."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(functools.partial(F.softmax, axis=-3), _name=name)


class RReLU(Layer):
    """`functional.rrelu` as a layer."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, name: str | None = None) -> None:
        super().__init__()
        self._lower, self._upper, self._name = lower, upper, name

    def forward(self, x: Variable) -> Variable:
        return F.rrelu(x, self._lower, self._upper, self.training, self._name)


class PReLU(Layer):
    """Multiplies negative elements by a learnt slope: one in all, or one for each channel."""

    @builder
    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self._weight = make_parameter(
            self._full_name, [num_parameters], self._dtype, weight_attr, Constant(init)
        )
        self._num_parameters, self._init, self._weight_attr = num_parameters, init, weight_attr
        self._data_format, self._name = data_format, name

    def forward(self, x: Variable) -> Variable:
        return F.prelu(x, self._weight, self._data_format)
