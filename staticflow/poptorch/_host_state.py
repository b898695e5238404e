"""Translates between the `state` of a torch optimizer and the device's accumulators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from staticflow.frontends.popart_updates import ACCL, ACCL1, ACCL2, ACCL3, STEP, Settings

_ADAM = {"exp_avg": ACCL1, "exp_avg_sq": ACCL2, "max_exp_avg_sq": ACCL3, "step": STEP}
_PREFIXES = {
    "SGD1": {"momentum_buffer": ACCL, "step": STEP},
    "SGD2": {"momentum_buffer": ACCL1},
    "ADAM": _ADAM,
    "ADAMW": _ADAM,
    "LAMB": _ADAM,
    "ADAMAX": {"exp_avg": ACCL1, "exp_inf": ACCL2, "step": STEP},
    "RMSPROP": {"square_avg": ACCL1, "grad_avg": ACCL2, "momentum_buffer": ACCL3},
    "ADAGRAD": {"sum": ACCL1},
    "ADADELTA": {"square_avg": ACCL1, "acc_delta": ACCL2},
}


def device_names(kind: str, weight: str) -> dict[str, str]:
    """Return the name that each key of a weight's state would have on the device."""
    return {key: prefix + weight for key, prefix in _PREFIXES[kind.partition("_")[0]].items()}


def as_stored(
    kind: str, state: Mapping[str, Any], weight: torch.Tensor, settings: Settings
) -> dict[str, torch.Tensor]:
    """Return a weight's state in the forms that the device keeps."""
    stored = {key: torch.as_tensor(x).detach() for key, x in state.items() if x is not None}
    if not kind.startswith("SGD") or "momentum_buffer" not in stored:
        return stored
    given = {name: x.value for name, x in settings.items()}
    velocity = stored["momentum_buffer"].to(torch.promote_types(weight.dtype, torch.float32))
    if kind == "SGD1":  # It holds the next update's momentum and decay already.
        decay = (1 - given["dampening"]) * given["weightDecay"]
        velocity = velocity * given["momentum"] + decay * weight.detach()
    return {"momentum_buffer": velocity * given["velocityScaling"], "step": torch.ones(())}


def is_news(optimizer: Any, former: Any) -> bool:
    """Whether an optimizer that takes another's place has a history, and not just a copy of one."""
    for weight, state in optimizer.state.items():
        theirs = former.state.get(weight, {})
        for key, x in state.items() if state.get("step", 1) else ():
            if x is not None and not (key in theirs and _are_equal(x, theirs[key])):
                return True
    return False


def _are_equal(x: Any, y: Any) -> bool:
    return x is y or (y is not None and torch.equal(torch.as_tensor(x), torch.as_tensor(y)))
