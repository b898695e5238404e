"""A strategy as the plain data that JSON and TOML can hold."""

from __future__ import annotations

from typing import Any

from staticflow._engine.strategy.ipu_strategy import IpuStrategy
from staticflow._engine.strategy.option_types import Flag, plain
from staticflow._engine.strategy.options import OPTIONS, PATTERNS, PATTERNS_OFF

_NAMES = {plain(name): name for name in OPTIONS}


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
                flag = Flag().assign(f"the pattern {pattern!r}", None, Flag().meant(is_on))
                (strategy.enable_pattern if flag else strategy.disable_pattern)(pattern)
        else:
            strategy.set_options(dict([as_meant(name, value)]))
    return strategy


def as_meant(name: str, value: object) -> tuple[str, object]:
    """Return an option as IpuStrategy takes it, from the way that a person has typed it."""
    name = _NAMES.get(plain(name), name)
    return name, OPTIONS[name].kind.meant(value) if name in OPTIONS else value
