"""Loss scaling for dynamic mode."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from staticflow import tensor
from staticflow._engine.eager.tensor import Tensor, with_gradients
from staticflow._engine.program import Variable, builder
from staticflow.optimizer.base import Optimizer, dynamic_members
from staticflow.static.amp.scaling import DynamicScaling, as_scale, finite_flags
from staticflow.tensor.creation import converted, widened

_RULE = ("incr_every_n_steps", "decr_every_n_nan_or_inf", "incr_ratio", "decr_ratio")


def _getter(name: str) -> Callable[[GradScaler], Any]:
    return lambda scaler: getattr(scaler._rule, name)


def _setter(name: str) -> Callable[[GradScaler, Any], None]:
    def change(scaler: GradScaler, value: Any) -> None:
        scaler._rule = DynamicScaling(**vars(scaler._rule) | {name: value})

    return change


class GradScaler:
    """Scales a loss up so that small gradients survive 16 bits, and skips steps that overflow."""

    @builder
    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        self._enable, self._is_dynamic = bool(enable), bool(use_dynamic_loss_scaling)
        self._init_loss_scaling = self._factor = as_scale(init_loss_scaling)
        self._rule = DynamicScaling(
            incr_every_n_steps, decr_every_n_nan_or_inf, incr_ratio, decr_ratio
        )
        self._incr_count = self._decr_count = 0
        self._found_inf = False
        self._overflows: dict[Optimizer, bool] = {}
        """For each optimizer that has been unscaled since the last `update`."""
        self._stepped: set[Optimizer] = set()

    @property
    def _scale(self) -> Variable:
        return tensor.to_tensor([self._factor], "float32")

    @builder
    def scale(self, var: Variable) -> Variable:
        """Return the loss times the scale, in float32 if it has 16 bits."""
        return widened(var) * self._factor if self._enable else var

    @builder
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale, as for clipping them before `step`."""
        if not self._enable:
            return
        if optimizer in self._overflows:
            raise RuntimeError("these gradients are unscaled already; call update() after a step")
        grads: list[Variable] = []
        for x, grad in with_gradients(dynamic_members(optimizer, "unscale_")):
            if grad is not None:
                unscaled = converted(widened(grad) / self._factor, grad.dtype)
                assert isinstance(unscaled, Tensor)
                x.grad = unscaled
                grads.append(unscaled)
        is_finite = not grads or bool(tensor.all(finite_flags(grads)))
        self._found_inf = self._overflows[optimizer] = not is_finite

    def step(self, optimizer: Optimizer) -> None:
        """Unscale the gradients, and have the optimizer step unless one has overflowed."""
        if self._may_step(optimizer):
            optimizer.step()
        if not self._is_dynamic:
            self.update()

    def minimize(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Do `step`, through the optimizer's `minimize`, and then `update`."""
        result = optimizer.minimize(*args, **kwargs) if self._may_step(optimizer) else (None, None)
        self.update()
        return result

    def _may_step(self, optimizer: Optimizer) -> bool:
        if not self._enable:
            return True
        if optimizer in self._stepped:
            raise RuntimeError("this optimizer has stepped already; call update() after each step")
        if optimizer not in self._overflows:
            self.unscale_(optimizer)
        self._stepped.add(optimizer)
        return not self._overflows[optimizer]

    def update(self) -> None:
        """Shrink the scale after overflows, and grow it after enough steps without any."""
        overflows, rule = any(self._overflows.values()), self._rule
        self._overflows, self._stepped = {}, set()
        if not (self._enable and self._is_dynamic):
            return
        self._incr_count = 0 if overflows else self._incr_count + 1
        self._decr_count = self._decr_count + 1 if overflows else 0
        if self._decr_count >= rule.decr_every_n_nan_or_inf:
            self._factor, self._decr_count = self._factor * rule.decr_ratio, 0
        elif self._incr_count >= rule.incr_every_n_steps:
            larger, self._incr_count = self._factor * rule.incr_ratio, 0
            self._factor = larger if larger <= float(np.finfo("float32").max) else self._factor

    def is_enable(self) -> bool:
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        return self._is_dynamic

    def get_init_loss_scaling(self) -> float:
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Start again from this scale."""
        self._init_loss_scaling = self._factor = as_scale(new_init_loss_scaling)

    get_incr_every_n_steps, get_decr_every_n_nan_or_inf = map(_getter, _RULE[:2])
    set_incr_every_n_steps, set_decr_every_n_nan_or_inf = map(_setter, _RULE[:2])
    get_incr_ratio, get_decr_ratio = map(_getter, _RULE[2:])
    set_incr_ratio, set_decr_ratio = map(_setter, _RULE[2:])

    def state_dict(self) -> dict[str, Any]:
        """Return the scale, its rule and its counts, under Paddle's keys."""
        state = {
            "scale": np.array([self._factor], "float32"),
            "incr_count": self._incr_count,
            "decr_count": self._decr_count,
            "use_dynamic_loss_scaling": self._is_dynamic,
        }
        return state | vars(self._rule) if self._enable else {}

    @builder
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict`."""
        if not self._enable:
            return
        if not state_dict:
            raise RuntimeError("the state is empty, as that of a scaler with enable=False is")
        self._rule = DynamicScaling(*[state_dict[name] for name in _RULE])
        self.set_init_loss_scaling(np.array(state_dict["scale"]).item())
        self._incr_count, self._decr_count = state_dict["incr_count"], state_dict["decr_count"]
        self._is_dynamic = bool(state_dict["use_dynamic_loss_scaling"])
