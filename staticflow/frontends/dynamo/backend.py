"""What the entry point gives to `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from staticflow._engine.strategy.numerics import Rewrites
from staticflow.frontends.aten import torch_internals
from staticflow.frontends.dynamo import fallback, recurrent
from staticflow.frontends.dynamo.segments import CompiledGraph

_DEFAULTS = {"fallback": True, "enable_fused_attention": True, "enable_winograd": True}


class Backend:
    __name__ = "staticflow"

    def __call__(
        self,
        module: torch.fx.GraphModule,
        examples: Sequence[Any],
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        """Nothing is compiled before a call, whose sizes need not be those of the `examples`."""
        if mode is not None:
            raise ValueError(f"the staticflow back end has no mode {mode!r}; leave the mode out")
        chosen = _DEFAULTS | dict(options or {})
        for name, value in chosen.items():
            if name not in _DEFAULTS:
                raise ValueError(
                    f"the staticflow back end has no option {name!r}, only {', '.join(_DEFAULTS)}"
                )
            if not isinstance(value, bool):
                raise TypeError(f"the option {name!r} must be True or False, not {value!r}")
        announcer = fallback.Announcer(is_allowed=chosen.pop("fallback"))
        return CompiledGraph(module, Rewrites(**chosen), announcer).run

    def reset(self) -> None:
        """Called by `torch.compiler.reset`."""
        fallback.forget()


backend = Backend()
torch_internals.trace_recurrent_layers_for(
    backend.__name__, recurrent.LAYERS, recurrent.example_results
)
