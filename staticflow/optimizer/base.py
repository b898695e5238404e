"""What all optimizers do: differentiate, clip, regularize, and append an update per parameter."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from staticflow.graph import TensorType
from staticflow.nn.clip import ClipGradBase, ParamsGrads
from staticflow.nn.initializer import Constant
from staticflow.nn.parameters import declare_state
from staticflow.program import (
    Operator,
    Program,
    Role,
    Variable,
    append_backward,
    builder,
    default_main_program,
    names,
    on_failure,
    program_guard,
    role_guard,
)
from staticflow.program.backward import Named, block_of
from staticflow.regularizer import L2Decay, WeightDecayRegularizer
from staticflow.tensor import add_n, scale
from staticflow.tensor.arguments import as_float
from staticflow.tensor.building import emit

WeightDecay = float | WeightDecayRegularizer | None


class Optimizer:
    """The base of the optimizers. A number as `weight_decay` means `L2Decay`."""

    @builder
    def __init__(
        self,
        learning_rate: float,
        parameters: Named | None = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(parameters, Variable | str | dict):
            raise TypeError(f"parameters must be a list, not the single {parameters!r}")
        self._parameters = None if parameters is None else list(parameters)
        if any(isinstance(entry, dict) for entry in self._parameters or ()):
            raise NotImplementedError("parameter groups are not supported yet; use ParamAttr")
        if not isinstance(grad_clip, ClipGradBase | None):
            raise TypeError(f"grad_clip must be one of nn.ClipGradBy*, not {grad_clip!r}")
        if not isinstance(weight_decay, WeightDecayRegularizer | None):
            weight_decay = L2Decay(as_float("weight_decay", weight_decay))
        self._learning_rate = as_float("learning_rate", learning_rate)
        self._regularizer, self._grad_clip, self._name = weight_decay, grad_clip, name
        self._state_names: dict[str, str] = {}

    def get_lr(self) -> float:
        return self._learning_rate

    @builder
    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameters: Named | None = None,
        no_grad_set: Named | None = None,
    ) -> tuple[list[Operator], ParamsGrads]:
        """Make each run of the loss's program a training step.

        Return the update ops, and each trained parameter with its gradient before clipping.
        """
        params_grads = self.backward(loss, startup_program, parameters, no_grad_set)
        with program_guard(loss.block.program, startup_program):
            return self.apply_gradients(params_grads), params_grads

    @builder
    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameters: Named | None = None,
        no_grad_set: Named | None = None,
        callbacks: None = None,
    ) -> ParamsGrads:
        """The first half of `minimize`: return each parameter with its gradient."""
        return append_backward(loss, parameters or self._parameters, no_grad_set, callbacks)

    @builder
    def apply_gradients(
        self, params_grads: Iterable[tuple[Variable, Variable | None]]
    ) -> list[Operator]:
        """The second half of `minimize`: append the updates and return their ops."""
        pairs = [
            (parameter, grad)
            for parameter, grad in params_grads
            if grad is not None and getattr(parameter, "trainable", True)
        ]
        if not pairs:
            return []
        block = block_of(pairs[0][0])
        with program_guard(block.program), role_guard(Role.OPTIMIZE):
            if self._grad_clip is not None:
                pairs = self._grad_clip(pairs)
            widest = max(parameter.dtype for parameter, _ in pairs)
            rate = self._state("learning_rate", TensorType((), widest), self._learning_rate)
            updates = []
            for parameter, grad in pairs:
                if not parameter.persistable or grad._type != parameter._type:
                    raise ValueError(f"({grad}) cannot be the gradient of a weight ({parameter})")
                self._update(
                    parameter, self._regularized(parameter, grad), _own_rate(parameter, rate)
                )
                updates.append(block.ops[-1])
        return updates

    def _update(self, parameter: Variable, grad: Variable, rate: Variable) -> None:
        """Append the op that updates one parameter, with `_emit_update`."""
        raise NotImplementedError("use one of Optimizer's subclasses")

    def _regularized(self, parameter: Variable, grad: Variable) -> Variable:
        regularizer = getattr(parameter, "regularizer", None) or self._regularizer
        return grad if regularizer is None else add_n([grad, regularizer._gradient(parameter)])

    def _state(self, key: str, type: TensorType, start: float) -> Variable:
        """Return this optimizer's variable for `key`. Every program that it trains shares it."""
        if key not in self._state_names:
            self._state_names[key] = names.generate(key)
            on_failure(lambda: self._state_names.pop(key))
        block = default_main_program().global_block()
        state = Variable(block, self._state_names[key], type, persistable=True, stop_gradient=True)
        return declare_state(state, Constant(start))

    def _accumulator(
        self, parameter: Variable, suffix: str, start: float = 0, shape: Sequence[int] | None = None
    ) -> Variable:
        key = "_".join(filter(None, [parameter.name, self._name, suffix]))
        type = parameter._type if shape is None else parameter._type.with_shape(shape)
        return self._state(key, type, start)

    @staticmethod
    def _emit_update(
        op_type: str,
        grad: Variable,
        rate: Variable,
        state: Mapping[str, Variable],
        attrs: Mapping[str, Any],
    ) -> None:
        """Append an op that reads each slot of `state` and writes it back as its slot + "Out"."""
        into = {f"{slot}Out": variable for slot, variable in state.items()}
        emit(op_type, {**state, "Grad": grad, "LearningRate": rate}, attrs, into=into)


def _own_rate(parameter: Variable, rate: Variable) -> Variable:
    multiplier = getattr(parameter, "optimize_attr", {}).get("learning_rate", 1)
    return rate if multiplier == 1 else scale(rate, multiplier)
