"""torch's optimizers with the IPU's extra arguments, and LAMB.

An argument that is passed can be changed later, through `setOptimizer`. One that is left out is a
constant of the compiled program. `step()` is for eager PyTorch; a training model never calls it.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from staticflow.poptorch import _log as log
from staticflow.poptorch._recipes import SavedState, recipe_of

if TYPE_CHECKING:
    from staticflow.poptorch._training import Trainer

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "VariableAttributes"]

_Group = dict[str, Any]

_MOMENT_TYPES = dict.fromkeys(
    ["accum_type", "first_order_momentum_accum_type", "second_order_momentum_accum_type"],
    torch.float32,
)


class VariableAttributes:
    """Which of an optimizer's attributes may change after compiling."""

    def __init__(self, variable_attributes: Iterable[str], allowed_attributes: Iterable[str]):
        self._variable_attributes = set(variable_attributes)
        self._allowed_attributes = set(allowed_attributes)

    def isConstant(self, attr: str) -> bool:
        """Return whether the attribute is folded into the compiled program."""
        return attr not in self._variable_attributes

    def markAsConstant(self, attr: str) -> None:
        """Have the attribute folded in."""
        self._variable_attributes = set(self._variable_attributes) - {self._known(attr)}

    def markAsVariable(self, attr: str) -> None:
        """Let `setOptimizer` change the attribute."""
        self._variable_attributes = {*self._variable_attributes, self._known(attr)}

    def _known(self, attr: str) -> str:
        if attr not in self._allowed_attributes:
            raise ValueError(f"{attr!r} is none of {sorted(self._allowed_attributes)}")
        return attr


class Optimizer:
    """What the classes below add to their torch base: attributes, and the state on the device."""

    _ATTRIBUTES: ClassVar[Mapping[str, object]] = {}
    """The extra arguments that belong to the whole optimizer, with their defaults."""
    _trainer: Trainer | None = None
    _saved: SavedState | None = None
    """What was loaded or put aside, and is yet to be uploaded."""

    defaults: _Group
    param_groups: list[_Group]
    state: dict[torch.Tensor, dict[str, Any]]
    loss_scaling: float

    def _set_up(self, arguments: Mapping[str, Any], own: Collection[str] = ()) -> None:
        """Take a constructor's `locals()`. `own` lists extra arguments that each group has."""
        known = {name: x for name, x in arguments.items() if name not in ("self", "params")}
        given = {name: x for name, x in known.items() if x is not None}
        torchs = {name: x for name, x in given.items() if name not in [*self._ATTRIBUTES, *own]}
        self._start(arguments["params"], torchs)
        for name, default in self._ATTRIBUTES.items():
            setattr(self, name, given.get(name, default))
        self.variable_attrs = VariableAttributes(given, known)

    def _start(self, params: Any, arguments: Mapping[str, Any]) -> None:
        super().__init__(params, **arguments)  # type: ignore[call-arg]

    def _give_groups(self, name: str, default: object) -> None:
        self.defaults[name] = default
        for group in self.param_groups:
            group.setdefault(name, default)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = torch.optim.Optimizer.__getstate__(self)
        extras = {name: getattr(self, name) for name in self._ATTRIBUTES}
        saved = self._saved or (self._trainer and self._trainer.snapshot())
        return state | extras | {"variable_attrs": self.variable_attrs, "_saved": saved}

    def __copy__(self) -> Optimizer:
        """Take no snapshot, which `setOptimizer` would later put back on the device."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), variable_attrs=copy.copy(self.variable_attrs))
        vars(twin).pop("step", None)  # A scheduler's wrapper, which is bound to this optimizer.
        return twin

    def state_dict(self) -> dict[str, Any]:
        """Add the device's `ipu_state` and `ipu_param`. They are None until there is a device."""
        if saved := self._saved:
            log.python.debug("Using cached optimiser state dict")
        elif self._trainer:
            saved = self._trainer.snapshot()
        state: dict[str, Any] = super().state_dict()  # type: ignore[misc]
        state["ipu_state"] = dict(saved.tensors) if saved else None
        state["ipu_param"] = dict(saved.scalars) if saved else None
        return state | ({"ipu_scaling": saved.scaling} if saved and saved.scaling else {})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take a `state_dict()`. The next compile, attach or call uploads it."""
        if "ipu_state" not in state_dict or "ipu_param" not in state_dict:
            raise RuntimeError(
                "Only IPU optimizer states can be loaded onto the IPU. This one lacks 'ipu_state' "
                "or 'ipu_param', so it is not from a poptorch.optim optimizer"
            )
        tensors, scalars = (
            {name: torch.as_tensor(x).clone() for name, x in (state_dict[key] or {}).items()}
            for key in ("ipu_state", "ipu_param")
        )
        super().load_state_dict(state_dict)  # type: ignore[misc]
        is_empty = state_dict["ipu_state"] is None and state_dict["ipu_param"] is None
        saved = SavedState(tensors, scalars, state_dict.get("ipu_scaling"), recipe_of(self))
        self._saved = None if is_empty else saved

    def has_state(self) -> bool:
        """Return whether there is state for a device, be it loaded or on one."""
        return bool(self._saved or (self._trainer and self._trainer.snapshot()))

    def get_state_dict(self) -> dict[str, Any]:
        """Return the part of `state_dict()` that belongs to the device."""
        return {key: x for key, x in self.state_dict().items() if key.startswith("ipu_")}

    def set_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take what `get_state_dict` gave, and keep the groups' settings."""
        self.load_state_dict({**super().state_dict(), **state})  # type: ignore[misc]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters on the host, from their `grad`."""
        with torch.enable_grad():
            loss = closure() if closure else None
        if (limit := getattr(self, "max_grad_norm", None)) not in (None, math.inf):
            torch.nn.utils.clip_grad_norm_([x for x, _ in self._with_gradients()], limit)
        with torch.no_grad():
            self._step()
        return loss

    def _step(self) -> None:
        step = super().step.__func__  # type: ignore[misc]
        (step.__wrapped__ if getattr(step, "hooked", False) else step)(self)  # Hooks run once.

    def _with_gradients(self) -> Iterator[tuple[torch.Tensor, _Group]]:
        for group in self.param_groups:
            yield from ((x, group) for x in group["params"] if x.grad is not None)

    def _moment(self, weight: torch.Tensor, name: str, start: float = 0) -> torch.Tensor:
        if name not in self.state[weight]:
            self.state[weight][name] = torch.full_like(weight, start)
        return self.state[weight][name]

    def _adam_direction(self, weight: torch.Tensor, group: _Group, debiases: bool) -> torch.Tensor:
        (beta1, beta2), grad = group["betas"], _descent(weight, group)
        step = self.state[weight].setdefault("step", torch.zeros(())).add_(1).item()
        first = self._moment(weight, "exp_avg").lerp_(grad, 1 - beta1)
        second = self._moment(weight, "exp_avg_sq").lerp_(grad.square(), 1 - beta2)
        if group.get("amsgrad"):
            second = self._moment(weight, "max_exp_avg_sq").clamp_(min=second)
        if debiases:
            first, second = first / (1 - beta1**step), second / (1 - beta2**step)
        return first / (second.sqrt() + group["eps"]) + group["weight_decay"] * weight


def _descent(weight: torch.Tensor, group: _Group) -> torch.Tensor:
    return -weight.grad if group.get("maximize") else weight.grad


class SGD(Optimizer, torch.optim.SGD):
    """With `use_combined_accum`, the velocity is stored times `velocity_scaling`."""

    _ATTRIBUTES: ClassVar = {
        "loss_scaling": 1.0,
        "use_combined_accum": False,
        "accum_type": torch.float32,
        "velocity_accum_type": torch.float32,
        "max_grad_norm": math.inf,
    }

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        momentum: float | None = None,
        dampening: float | None = None,
        weight_decay: float | None = None,
        nesterov: bool | None = None,
        maximize: bool | None = None,
        foreach: bool | None = None,
        differentiable: bool | None = None,
        loss_scaling: float | None = None,
        velocity_scaling: float | None = None,
        use_combined_accum: bool | None = None,
        accum_type: torch.dtype | None = None,
        velocity_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._set_up(locals(), own=["velocity_scaling"])
        if use_combined_accum:
            self._give_groups(
                "velocity_scaling", 1.0 if velocity_scaling is None else velocity_scaling
            )
        elif velocity_scaling is not None:
            log.python.warning(
                "velocity_scaling has no effect without use_combined_accum=True; "
                "a separate velocity is scaled by loss_scaling"
            )


class Adam(Optimizer, torch.optim.Adam):
    """Adam, whose weight decay is an L2 penalty."""

    _ATTRIBUTES: ClassVar = {"loss_scaling": 1.0, **_MOMENT_TYPES, "max_grad_norm": math.inf}

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        amsgrad: bool | None = None,
        *,
        foreach: bool | None = None,
        maximize: bool | None = None,
        capturable: bool | None = None,
        differentiable: bool | None = None,
        fused: bool | None = None,
        loss_scaling: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._set_up(locals())


class AdamW(Optimizer, torch.optim.AdamW):
    """Adam, with a weight decay that bypasses the moments, and optional bias correction."""

    _ATTRIBUTES: ClassVar = {**Adam._ATTRIBUTES, "bias_correction": True}
    bias_correction: bool

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        amsgrad: bool | None = None,
        *,
        maximize: bool | None = None,
        foreach: bool | None = None,
        capturable: bool | None = None,
        differentiable: bool | None = None,
        fused: bool | None = None,
        loss_scaling: float | None = None,
        bias_correction: bool | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._set_up(locals())

    def _step(self) -> None:
        if self.bias_correction:
            return super()._step()
        for weight, group in self._with_gradients():
            weight -= group["lr"] * self._adam_direction(weight, group, debiases=False)


class RMSprop(Optimizer, torch.optim.RMSprop):
    """TensorFlow's variant starts the mean square at 1, and adds `eps` inside the root."""

    _ATTRIBUTES: ClassVar = {"loss_scaling": 1.0, **_MOMENT_TYPES, "use_tf_variant": False}
    use_tf_variant: bool

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        alpha: float | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        momentum: float | None = None,
        centered: bool | None = None,
        foreach: bool | None = None,
        maximize: bool | None = None,
        differentiable: bool | None = None,
        loss_scaling: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        use_tf_variant: bool | None = None,
    ) -> None:
        self._set_up(locals())

    def _step(self) -> None:
        if not self.use_tf_variant:
            return super()._step()
        for weight, group in self._with_gradients():
            grad, share = (
                _descent(weight, group) + group["weight_decay"] * weight,
                1 - group["alpha"],
            )
            spread = self._moment(weight, "square_avg", start=1).lerp_(grad.square(), share)
            if group["centered"]:
                spread = spread - self._moment(weight, "grad_avg").lerp_(grad, share).square()
            velocity = self._moment(weight, "momentum_buffer").mul_(group["momentum"])
            weight -= velocity.add_(group["lr"] * grad / (spread + group["eps"]).sqrt())


class LAMB(Optimizer, torch.optim.Optimizer):
    """AdamW, with each tensor's step scaled to the norm of its weight, up to `max_weight_norm`."""

    _ATTRIBUTES: ClassVar = AdamW._ATTRIBUTES
    _DEFAULTS: ClassVar = {
        "lr": 1e-3,
        "betas": (0.9, 0.999),
        "eps": 1e-8,
        "weight_decay": 0.01,
        "max_weight_norm": 65500.0,
    }
    bias_correction: bool

    def __init__(
        self,
        params: Any,
        lr: float | None = None,
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        weight_decay: float | None = None,
        bias_correction: bool | None = None,
        loss_scaling: float | None = None,
        max_weight_norm: float | None = None,
        accum_type: torch.dtype | None = None,
        first_order_momentum_accum_type: torch.dtype | None = None,
        second_order_momentum_accum_type: torch.dtype | None = None,
        max_grad_norm: float | None = None,
    ) -> None:
        self._set_up(locals())

    def _start(self, params: Any, arguments: Mapping[str, Any]) -> None:
        super()._start(params, {"defaults": {**self._DEFAULTS, **arguments}})

    def _step(self) -> None:
        for weight, group in self._with_gradients():
            direction = self._adam_direction(weight, group, self.bias_correction)
            size, length = weight.norm().clamp(max=group["max_weight_norm"]), direction.norm()
            weight -= group["lr"] * (size / length if size and length else 1) * direction
