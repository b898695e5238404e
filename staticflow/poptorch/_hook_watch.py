"""Refuses the hooks that a compiled training step would leave out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from staticflow.frontends.aten import torch_internals
from staticflow.poptorch._errors import Error


def refuse_step_hooks(optimizer: torch.optim.Optimizer) -> None:
    for hook in torch_internals.step_hooks(optimizer):
        code = getattr(hook, "__code__", None)
        where = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(hook)
        raise Error(
            f"the optimizer has a step hook ({where}), but a training model never calls step(); "
            "clip with max_grad_norm, or change gradients in a hook on the parameter"
        )


class HookWatch:
    """The gradient hooks with which a model was compiled."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._registered = -1
        self._hooks = self._find()

    def _find(self) -> dict[Any, list[Callable[..., Any]]]:
        owners = [*self._model.parameters(), *self._model.modules()]
        return {owner: hooks for owner in owners if (hooks := _hooks_of(owner))}

    def check(self, optimizer: torch.optim.Optimizer) -> None:
        """Look at the whole model only if a hook has been registered somewhere since."""
        registered = torch_internals.hooks_ever_registered()
        if registered == self._registered:
            now = {owner: _hooks_of(owner) for owner in self._hooks}
        else:
            refuse_step_hooks(optimizer)
            now = self._find()
        if [*map(id, now), *now.values()] != [*map(id, self._hooks), *self._hooks.values()]:
            raise Error(
                "a gradient hook has been added or removed since the model was compiled; "
                "destroy() the wrapper, and wrap the model again"
            )
        self._registered = registered


def _hooks_of(owner: Any) -> list[Callable[..., Any]]:
    if isinstance(owner, torch.nn.Module):
        return [hook for kind in torch_internals.backward_hooks(owner) for hook in kind]
    with torch_internals.without_functions():  # A trained parameter would fetch its values.
        return [*torch_internals.gradient_hooks(owner), *torch_internals.accumulation_hooks(owner)]
