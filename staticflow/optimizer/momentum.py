"""The presets of the momentum rule."""

from __future__ import annotations

from staticflow.nn.clip import ClipGradBase
from staticflow.optimizer.base import Optimizer, WeightDecay
from staticflow.program import Variable, builder
from staticflow.program.backward import Named
from staticflow.tensor.arguments import as_float, reject_unsupported


class SGD(Optimizer):
    """Plain gradient descent: `w -= lr * g`."""

    @builder
    def __init__(
        self,
        learning_rate: float = 0.001,
        parameters: Named | None = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)

    def _update(self, parameter: Variable, grad: Variable, rate: Variable) -> None:
        self._emit_update("sgd", grad, rate, {"Param": parameter}, {})


class Momentum(Optimizer):
    """`v = momentum * v + g`, then `w -= lr * v`. Nesterov's form steps by `g + momentum * v`."""

    @builder
    def __init__(
        self,
        learning_rate: float = 0.001,
        momentum: float = 0.9,
        parameters: Named | None = None,
        use_nesterov: bool = False,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        reject_unsupported(rescale_grad=rescale_grad != 1)
        self._attrs = {"mu": as_float("momentum", momentum), "use_nesterov": bool(use_nesterov)}

    def _update(self, parameter: Variable, grad: Variable, rate: Variable) -> None:
        state = {"Param": parameter, "Velocity": self._accumulator(parameter, "velocity")}
        self._emit_update("momentum", grad, rate, state, self._attrs)
