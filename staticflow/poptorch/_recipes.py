"""Reads an optimizer object into plain values, under PopART's names.

Saved executors pickle `Form`, `Recipe`, `SavedState` and `Setting` as names of this module.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from staticflow.frontends.popart_updates import Setting, Settings
from staticflow.poptorch._errors import Error

ATTRIBUTES = {
    "learningRate": "lr",
    "weightDecay": "weight_decay",
    "momentum": "momentum",
    "dampening": "dampening",
    "velocityScaling": "velocity_scaling",
    "nesterov": "nesterov",
    "beta1": "betas",
    "beta2": "betas",
    "alpha": "alpha",
    "eps": "eps",
    "maxWeightNorm": "max_weight_norm",
    "maximize": "maximize",
    "lossScaling": "loss_scaling",
}
"""The attribute that each setting comes from."""

_SWITCHES = "nesterov", "maximize"
_CONSTANT_IN_TORCH = "betas", "alpha", "rho"
_FRACTIONS = "beta1", "beta2"
_SCALES = "lossScaling", "velocityScaling"


class Form(NamedTuple):
    """What decides the ops of an update."""

    kind: str
    """A rule, such as SGD1, SGD2, ADAM or RMSPROP, and after it any variants: ADAMW_NO_BIAS."""
    max_grad_norm: float | None
    accum_type: str
    first_order_type: str
    second_order_type: str


class Recipe(NamedTuple):
    form: Form
    overall: Settings
    """The defaults of the groups, and the loss scaling."""
    groups: list[Settings]

    @property
    def needs_running_mean(self) -> bool:
        return self.form.accum_type == "float16" and self.form.kind != "SGD1"

    def log_lines(self) -> Iterator[str]:
        kind, _, accum, first, second = self.form
        types = [f"accumType={accum}", f"firstOrderMomentumAccumType={first}"]
        types += [] if kind.startswith("SGD") else [f"secondOrderMomentumAccumType={second}"]
        overall = {
            name if name == "lossScaling" else f"default{name[0].upper()}{name[1:]}": setting
            for name, setting in self.overall.items()
        }
        groups = {f"group {i}": group for i, group in enumerate(self.groups)}
        for owner, settings in {"graph": overall, **groups}.items():
            entries = [kind, *(f"{name}={x}" for name, x in settings.items()), *types]
            yield f"Updating {owner} optimizer with {', '.join(entries)}"

    def following(self, new: Recipe) -> Recipe:
        """Return the values of `new` in this recipe, which is compiled and keeps its constants."""
        for field, ours, theirs in zip(Form._fields, self.form, new.form, strict=True):
            if ours != theirs:
                raise Error(
                    f"the optimizer's {field} was compiled as {ours}, and cannot be {theirs}"
                )
        groups = [_following(*pair) for pair in zip(self.groups, new.groups, strict=True)]
        scaling = _following({"lossScaling": self.overall["lossScaling"]}, new.overall)
        return Recipe(self.form, new.overall | scaling, groups)


def _following(compiled: Settings, new: Settings) -> Settings:
    for name, old in compiled.items():
        if old.is_constant and new[name].value != old.value:
            attribute = ATTRIBUTES[name]
            remedy = f"; pass {attribute} to a poptorch.optim class, which makes it variable"
            raise Error(
                f"{attribute} was compiled as the constant {old.value:g}, and cannot become "
                f"{new[name].value:g}{'' if name in _SWITCHES else remedy}"
            )
    return {name: old._replace(value=new[name].value) for name, old in compiled.items()}


@dataclass
class SavedState:
    """An optimizer's share of the device's memory."""

    tensors: dict[str, torch.Tensor]
    scalars: dict[str, torch.Tensor]
    scaling: tuple[int, float] | None
    """The number of gradients in a mean, and the loss scale, that the `scalars` divide by."""
    recipe: Recipe
    """The optimizer's settings when it got this state."""
    is_outdated: bool = False
    """Whether others were sent to the device since."""


def recipe_of(optimizer: Any) -> Recipe:
    kind, names = _kind_of(optimizer)
    is_constant = _constancy(optimizer)

    def read(values: Mapping[str, Any], name: str) -> Setting:
        attribute = "rho" if (kind, name) == ("ADADELTA", "alpha") else ATTRIBUTES[name]
        given = values.get(attribute, optimizer.defaults.get(attribute, 0))
        number = float(given[_FRACTIONS.index(name)] if name in _FRACTIONS else given)
        _check(name, number)
        return Setting(number, name in _SWITCHES or is_constant(attribute, given))

    scaling = Setting(1.0, True)
    if hasattr(optimizer, "variable_attrs"):
        scaling = read(vars(optimizer), "lossScaling")
    derived = {"velocityScaling": scaling} if kind == "SGD2" else {}
    overall, *groups = (
        {name: derived.get(name) or read(values, name) for name in [*names, "maximize"]}
        for values in [optimizer.defaults, *optimizer.param_groups]
    )
    limit = getattr(optimizer, "max_grad_norm", None)
    limit = None if limit == float("inf") else limit
    if limit is not None and not limit > 0:
        raise ValueError(f"max_grad_norm must be positive or None, but is {limit}")
    first = "velocity" if kind.startswith("SGD") else "first_order_momentum"
    types = (
        _type(optimizer, f"{x}accum_type") for x in ("", f"{first}_", "second_order_momentum_")
    )
    form = Form(kind, None if limit is None else float(limit), *types)
    return Recipe(form, overall | {"lossScaling": scaling}, groups)


def _kind_of(optimizer: Any) -> tuple[str, list[str]]:
    """Return the kind, and the names of the settings that each group has."""
    from staticflow.poptorch.optim import LAMB

    common = ["learningRate", "weightDecay"]
    if isinstance(optimizer, torch.optim.SGD):
        kind = "SGD1" if getattr(optimizer, "use_combined_accum", False) else "SGD2"
        return kind, [*common, "momentum", "dampening", "velocityScaling", "nesterov"]
    if isinstance(optimizer, torch.optim.RMSprop):
        kind = "RMSPROP" + "_CENTERED" * _shared_flag(optimizer, "centered")
        kind += "_TF" * bool(getattr(optimizer, "use_tf_variant", False))
        return kind, [*common, "momentum", "alpha", "eps"]
    if isinstance(optimizer, torch.optim.Adagrad | torch.optim.Adadelta):
        if any(group.get("lr_decay") for group in optimizer.param_groups):
            raise Error("Adagrad's lr_decay is not supported; use a scheduler and setOptimizer")
        kind = "ADAGRAD" if isinstance(optimizer, torch.optim.Adagrad) else "ADADELTA"
        return kind, [*common, "momentum", "alpha", "eps"]
    names = [*common, "beta1", "beta2", "eps"]
    if isinstance(optimizer, torch.optim.Adamax):
        return "ADAMAX", names
    bias = "" if getattr(optimizer, "bias_correction", True) else "_NO_BIAS"
    if isinstance(optimizer, LAMB):
        return "LAMB" + bias, [*names, "maxWeightNorm"]
    if not isinstance(optimizer, torch.optim.Adam):
        raise Error(
            f"Unsupported optimizer type {type(optimizer).__name__}; use one of poptorch.optim, "
            "or SGD, Adam, AdamW, Adamax, RMSprop, Adagrad or Adadelta of torch.optim"
        )
    maximum = "_AMSGRAD" * _shared_flag(optimizer, "amsgrad")
    decouples = isinstance(optimizer, torch.optim.AdamW)
    decouples = decouples or _shared_flag(optimizer, "decoupled_weight_decay")
    return ("ADAMW" + bias if decouples else "ADAM") + maximum, names


def _shared_flag(optimizer: Any, name: str) -> bool:
    flags = {bool(group.get(name)) for group in optimizer.param_groups}
    if len(flags) > 1:
        raise Error(f"{name} must be the same in all of an optimizer's groups")
    return flags.pop()


def _constancy(optimizer: Any) -> Callable[[str, object], bool]:
    """Return the test of whether an attribute with a given value is a constant."""
    if hasattr(optimizer, "variable_attrs"):
        return lambda attribute, _: bool(optimizer.variable_attrs.isConstant(attribute))
    base = next(x for x in type(optimizer).__mro__ if x.__module__.startswith("torch.optim"))
    parameters = inspect.signature(base).parameters

    def is_constant(attribute: str, value: object) -> bool:
        if attribute == "lr" or attribute in _CONSTANT_IN_TORCH:
            return attribute != "lr"
        return attribute not in parameters or bool(value == parameters[attribute].default)

    return is_constant


def _check(name: str, number: float) -> None:
    fits = number > 0 if name in _SCALES else number >= 0
    if not fits or (name in _FRACTIONS and number >= 1) or (name in _SCALES and number == math.inf):
        raise ValueError(f"the optimizer's {ATTRIBUTES[name]} cannot be {number}")


def _type(optimizer: Any, attribute: str) -> str:
    dtype = getattr(optimizer, attribute, torch.float32)
    if dtype not in (torch.float16, torch.float32):
        raise ValueError(f"{attribute} must be torch.float16 or torch.float32, not {dtype!r}")
    return str(dtype).removeprefix("torch.")
