"""`Options._Popart`: the way to PopART's session options, and to those of an IpuStrategy."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow.frontends.popart_options import (
    ALIASES,
    DEFAULTS,
    LOCATIONS,
    PASSED_ON,
    strategy_options,
)
from staticflow.poptorch._errors import Error
from staticflow.poptorch._section import Section

_SWITCHES = "enable_gradient_accumulation", "enable_replicated_graphs"
_IMPLIED = (
    *_SWITCHES,
    *("accumulation_factor", "replicated_graph_count", "is_training", "num_ipus", "loss_scaling"),
    *("micro_batch_size", "batches_per_step", "accumulation_and_replication_reduction_type"),
    *(
        "mean_accumulation_and_replication_reduction_strategy",
        "enable_distributed_replicated_graphs",
    ),
)
"""The wrapper cuts batches and scales updates by these, so they follow from the other Options."""
_HINTS = {*DEFAULTS, *ALIASES, "enableExplicitIR", "saveInitializersToFile"} - PASSED_ON.keys()


class _Popart(Section):
    _DEFAULTS: ClassVar = {"options": {}}

    def set(self, key: str, value: Any) -> _Popart:
        """Set a session option, or any option of the strategy, over what the Options imply."""
        is_hint = key in _HINTS or key.partition(".")[0] in LOCATIONS
        if is_hint or key in PASSED_ON:
            values = strategy_options({key: value})
        else:
            values = {re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower(): value}
            if values.keys() & _IMPLIED:
                raise ValueError(f"{key} follows from the Options and the optimizer; set it there")
        IpuStrategy().set_options(values)
        return self._set(options=self.options | values, **({key: value} if is_hint else {}))

    def setEngineOptions(self, engine_options: Mapping[str, str]) -> _Popart:
        """A hardware hint: stored, and of no effect."""
        return self.set("engineOptions", dict(engine_options))

    def setPatterns(self, patterns: Mapping[str, bool], level: int = 2) -> _Popart:
        """A hardware hint: stored, and of no effect."""
        return self._set(patterns=dict(patterns), patterns_level=level)

    def _apply_to(self, strategy: IpuStrategy) -> None:
        for name in self.options.keys() & _IMPLIED:
            given, implied = self.options[name], strategy.get_option(name)
            if given != implied and not (name in _SWITCHES and given):
                raise Error(
                    f"_Popart.set has made {name} {given}, but the Options imply {implied}; "
                    "use their setter"
                )
        strategy.set_options({k: x for k, x in self.options.items() if k not in _IMPLIED})
