"""Layers without parameters: each is a function with its settings filled in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from staticflow import tensor
from staticflow.nn import functional as F
from staticflow.nn.functional.windows import Padding
from staticflow.nn.layer import Layer
from staticflow.program import Variable
from staticflow.tensor.arguments import Ints


class _Bound(Layer):
    def __init__(self, function: Callable[..., Variable], *settings: Any) -> None:
        """`settings` are the arguments that follow the tensors."""
        super().__init__()
        self._function, self._settings = function, settings


class _Unary(_Bound):
    def forward(self, x: Variable) -> Variable:
        return self._function(x, *self._settings)


class _Loss(_Bound):
    def forward(self, input: Variable, label: Variable) -> Variable:
        return self._function(input, label, *self._settings)


class ReLU(_Unary):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.relu, name)


class GELU(_Unary):
    def __init__(self, approximate: bool = False, name: str | None = None) -> None:
        super().__init__(F.gelu, approximate, name)


class Sigmoid(_Unary):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.sigmoid, name)


class Tanh(_Unary):
    def __init__(self, name: str | None = None) -> None:
        super().__init__(F.tanh, name)


class Softmax(_Unary):
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(F.softmax, axis, None, name)


class Flatten(_Bound):
    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__(tensor.flatten, start_axis, stop_axis)

    def forward(self, input: Variable) -> Variable:
        return self._function(input, *self._settings)


class MaxPool2D(_Unary):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding
        super().__init__(F.max_pool2d, *window, return_mask, ceil_mode, data_format, name)


class AvgPool2D(_Unary):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, ceil_mode
        super().__init__(F.avg_pool2d, *window, exclusive, divisor_override, data_format, name)


class AdaptiveAvgPool2D(_Unary):
    def __init__(
        self,
        output_size: int | Sequence[int | None],
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(F.adaptive_avg_pool2d, output_size, data_format, name)


class Dropout(Layer):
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


class CrossEntropyLoss(_Loss):
    def __init__(
        self,
        weight: Variable | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        settings = weight, ignore_index, reduction, soft_label, axis, use_softmax, label_smoothing
        super().__init__(F.cross_entropy, *settings, name)


class MSELoss(_Loss):
    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(F.mse_loss, reduction)
