"""A strategy as the plain data that JSON and TOML can hold."""

from __future__ import annotations

from typing import Any

from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.option_types import OuterFragment
from staticflow._engine.strategy.options import OPTIONS, PATTERNS, PATTERNS_OFF


def options_of(strategy: IpuStrategy) -> dict[str, Any]:
    """Return what differs from a new strategy, but for a progress logger, which is code."""
    default = IpuStrategy()
    values = {name: strategy.get_option(name) for name in (*OPTIONS, "custom_ops")}
    options = {
        name: value
        for name, value in values.items()
        if value != default.get_option(name) and not callable(value) and name != "custom_op"
    }
    enabled = {name: strategy.is_pattern_enabled(name) for name in PATTERNS}
    patterns = {name: is_on for name, is_on in enabled.items() if is_on == (name in PATTERNS_OFF)}
    return options | ({"patterns": patterns} if patterns else {})


def strategy_from(options: object) -> IpuStrategy:
    """Return the strategy that `options_of` describes, or raise ValueError."""
    if not isinstance(options, dict):
        raise ValueError(f"a strategy is a table of options by name, not {type(options).__name__}")
    strategy = IpuStrategy()
    for name, value in options.items():
        if name == "custom_ops" and isinstance(value, list):
            for mapping in value:
                strategy.set_options({"custom_op": mapping})
        elif name == "patterns" and isinstance(value, dict):
            for pattern, is_on in value.items():
                (strategy.enable_pattern if is_on else strategy.disable_pattern)(pattern)
        else:
            strategy.set_options({name: _with_number_keys(name, value)})
    return strategy


def _with_number_keys(name: str, value: object) -> object:
    """Neither format can write a number as a key."""
    if (
        name in OPTIONS
        and isinstance(OPTIONS[name].kind, OuterFragment)
        and isinstance(value, dict)
    ):
        return {int(key) if key.isdecimal() else key: item for key, item in value.items()}
    return value
