"""IpuStrategy: how a Program is spread over virtual IPUs."""

from __future__ import annotations

import copy
import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from staticflow._engine.program.mode import MODE
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.strategy import option_checks
from staticflow._engine.strategy.option_types import unknown
from staticflow._engine.strategy.options import OPTIONS, PATTERNS, PATTERNS_MANDATORY, PATTERNS_OFF

_DEFAULTS: dict[str, Any] = {
    **{name: option.default for name, option in OPTIONS.items()},
    "custom_ops": [],
}


class _Calls:
    """The strategy under which `to_static` functions run."""

    registered: IpuStrategy | None = None
    newest: IpuStrategy | None = None
    """The last that was registered or configured. It counts instead if the device is "ipu"."""


CALLS = _Calls()


class IpuStrategy:
    """The options of an `IpuCompiledProgram`.

    Each value is checked when it is set, and combinations when a program is compiled. A call that
    raises changes nothing.
    """

    def __init__(self) -> None:
        # Both fields are replaced, never edited, so a shallow copy is an independent strategy.
        self._values: Mapping[str, Any] = _DEFAULTS
        self._disabled_patterns = frozenset(PATTERNS_OFF)
        self._optimizer: Any = None
        self.need_compile = True
        """False from a compilation until an option other than `lr` is set."""

    def set_graph_config(
        self,
        num_ipus: int = 1,
        is_training: bool = True,
        micro_batch_size: int = 1,
        enable_manual_shard: bool = False,
    ) -> None:
        """Set all four options; an omitted one returns to its default."""
        if enable_manual_shard and num_ipus == 1:
            raise RuntimeError(
                "IpuStrategy: enable_manual_shard needs at least 2 IPUs, but num_ipus is 1."
            )
        self.set_options(
            {
                "num_ipus": num_ipus,
                "is_training": is_training,
                "micro_batch_size": micro_batch_size,
                "enable_manual_shard": enable_manual_shard,
            }
        )
        if not MODE.is_static:
            CALLS.newest = self

    def set_pipelining_config(
        self,
        enable_pipelining: bool = False,
        batches_per_step: int = 1,
        enable_gradient_accumulation: bool = False,
        accumulation_factor: int = 1,
    ) -> None:
        """Set all four options; an omitted one returns to its default."""
        if enable_pipelining and not self._values["virtual_graph_mode"]:
            raise RuntimeError(
                "IpuStrategy: enable_pipelining needs manual sharding. "
                "Call set_graph_config(..., enable_manual_shard=True) first, "
                "or set virtual_graph_mode to 2 for automatic placement."
            )
        self.set_options(
            {
                "enable_pipelining": enable_pipelining,
                "batches_per_step": batches_per_step,
                "enable_gradient_accumulation": enable_gradient_accumulation,
                "accumulation_factor": accumulation_factor,
            }
        )

    def set_precision_config(self, enable_fp16: bool = False) -> None:
        """Set the option `enable_fp16`."""
        self.set_options({"enable_fp16": enable_fp16})

    def add_custom_op(
        self,
        paddle_op: str,
        popart_op: str | None = None,
        domain: str = "custom.ops",
        version: int = 1,
    ) -> None:
        """Record which PopART op stands for a Paddle op. The option `custom_ops` lists them."""
        mapping = {"paddle_op": paddle_op, "domain": domain, "version": version}
        if popart_op is not None:
            mapping["popart_op"] = popart_op
        self.set_options({"custom_op": mapping})

    def set_options(self, options: Mapping[str, Any]) -> None:
        """Set options by name, in the order given."""
        if not isinstance(options, Mapping):
            raise TypeError(
                f"IpuStrategy: set_options takes a dict, but got {type(options).__name__}."
            )
        values = dict(self._values)
        for name, given in options.items():
            values.update(_assign(values, name, given))
        if "lr" in options and self._optimizer and values["lr"] != self._optimizer.get_lr():
            self._optimizer.set_lr(values["lr"])
        self._values = values
        self.need_compile |= any(name != "lr" for name in options)

    def get_option(self, option: str) -> Any:
        """Return an option's value. Editing it does not change the strategy."""
        if not isinstance(option, str) or option not in self._values:
            raise unknown("option", option, self._values)
        value = self._values[option]
        return value if callable(value) else copy.deepcopy(value)

    def enable_pattern(self, pattern: str) -> None:
        """Turn on one of a chip's graph rewrites. This is a hint, with no effect here."""
        self._disabled_patterns -= {_known_pattern(pattern)}

    def disable_pattern(self, pattern: str) -> None:
        """Turn off one of a chip's graph rewrites. This is a hint, with no effect here."""
        if pattern in PATTERNS_MANDATORY:
            raise ValueError(f"IpuStrategy: pattern {pattern!r} is mandatory; leave it enabled.")
        self._disabled_patterns |= {_known_pattern(pattern)}

    def is_pattern_enabled(self, pattern: str) -> bool:
        """Read back what `enable_pattern` and `disable_pattern` set."""
        return _known_pattern(pattern) not in self._disabled_patterns

    def parse_optimizer(self, optimizer: Any) -> dict[str, Any]:
        """Return the options that follow an optimizer in dynamic mode, with its rate as `lr`."""
        return {"is_dynamic": True, "lr": float(optimizer.get_lr())}

    def set_optimizer(self, optimizer: Any) -> None:
        """In dynamic mode, make each call of a `to_static` function a step of this optimizer."""
        if MODE.is_static:
            raise RuntimeError(
                "IpuStrategy: set_optimizer is for dynamic mode. "
                "In a static program, call optimizer.minimize(loss), and later change its values "
                "with optimizer.set_hyperparameters or optimizer.update_from."
            )
        if not hasattr(optimizer, "apply_gradients"):
            raise TypeError(f"IpuStrategy: set_optimizer takes an Optimizer, not {optimizer!r}.")
        self._optimizer = optimizer
        self.set_options(self.parse_optimizer(optimizer))
        self.register_patch()

    def register_patch(self) -> None:
        """In dynamic mode, have every `to_static` function run under this strategy."""
        if MODE.is_static:
            raise RuntimeError(
                "IpuStrategy: register_patch is for dynamic mode. "
                "Compile a static program with IpuCompiledProgram instead."
            )
        MODE.show_dynamic()
        CALLS.registered = CALLS.newest = self

    def release_patch(self) -> None:
        """Have `to_static` functions run under no strategy again."""
        CALLS.registered = CALLS.newest = None

    @property
    def num_ipus(self) -> int:
        return int(self._values["num_ipus"])

    @property
    def is_training(self) -> bool:
        return bool(self._values["is_training"])

    @property
    def enable_pipelining(self) -> bool:
        return bool(self._values["enable_pipelining"])

    @property
    def enable_fp16(self) -> bool:
        return bool(self._values["enable_fp16"])

    @property
    def custom_op_names(self) -> list[str]:
        return [mapping["paddle_op"] for mapping in self._values["custom_ops"]]

    @property
    def has_custom_ops(self) -> bool:
        return bool(self._values["custom_ops"])

    @property
    def _ipu_strategy(self) -> IpuStrategy:
        """Paddle's compiled half of a strategy, which lists the options."""
        return self

    def get_all_option_names(self) -> list[str]:
        """Return the name of each option that can be both read and set."""
        return sorted(OPTIONS.keys() - {"custom_op", "compilation_progress_logger"})

    def __repr__(self) -> str:
        changed = {name: value for name, value in self._values.items() if value != _DEFAULTS[name]}
        return f"IpuStrategy({changed or ''})"

    def __deepcopy__(self, memo: object) -> IpuStrategy:
        # A true deep copy would clone the progress logger, and report to the clone.
        return copy.copy(self)


def check_strategy(strategy: IpuStrategy) -> None:
    """Raise unless the engine can compile with these options, and honour each of them."""
    for find_mistakes in (option_checks.out_of_range, option_checks.conflicts):
        if mistakes := list(find_mistakes(strategy._values)):
            raise ValueError("IpuStrategy: " + "\n".join(mistakes))
    if settings := list(option_checks.unimplemented(strategy._values)):
        raise _not_implemented(settings)


def with_defaults(strategy: IpuStrategy, names: Iterable[str]) -> IpuStrategy:
    """Return a copy in which these options are as in a new strategy."""
    result = copy.copy(strategy)
    result._values = {**strategy._values, **{name: _DEFAULTS[name] for name in names}}
    return result


def optimizer_of(strategy: IpuStrategy) -> Any:
    return strategy._optimizer


def only_evaluates(strategy: IpuStrategy) -> bool:
    """Read the one option that counts at each run, without the cost of `get_option`."""
    return bool(strategy._values["runtime_options.enable_eval"])


def _assign(values: Mapping[str, Any], name: str, given: object) -> dict[str, Any]:
    """Return the new value of option `name`, and of the options that move with it."""
    if name == "custom_ops":
        raise ValueError("IpuStrategy: custom_ops is read-only. Call add_custom_op to extend it.")
    if name not in OPTIONS:
        raise unknown("option", name, OPTIONS)
    value = OPTIONS[name].kind.assign(name, values[name], given)
    match name:
        case "enable_manual_shard":
            return {name: value, "virtual_graph_mode": int(value)}
        case "virtual_graph_mode":
            return {name: value, "enable_manual_shard": value == 1}
        case "partials_type_matmuls":
            return {name: value, "enable_half_partial": value == "half"}
        case "enable_half_partial":
            partials = "half" if value else "float"
            return {
                name: value,
                "partials_type_matmuls": partials,
                "convolution_options": values["convolution_options"] | {"partialsType": partials},
            }
        case "custom_op":
            mapping = _custom_op(given)
            return {name: mapping, "custom_ops": [*values["custom_ops"], mapping]}
    return {name: value}


def _custom_op(given: object) -> dict[str, Any]:
    """Complete a mapping from the defaults, not from the mapping before it."""
    mapping = OPTIONS["custom_op"].kind.assign("custom_op", {}, given)
    if not (name := mapping.get("paddle_op")):
        raise ValueError(f"IpuStrategy: custom_op needs a 'paddle_op', but got {given!r}.")
    return {"paddle_op": name, "popart_op": name, "domain": "custom.ops", "version": 1, **mapping}


def _known_pattern(pattern: str) -> str:
    """Any name may be that of a custom op's pattern, but one like a chip's own is a mistake."""
    if pattern not in PATTERNS and difflib.get_close_matches(pattern, PATTERNS, 1, cutoff=0.8):
        raise unknown("pattern", pattern, PATTERNS)
    if pattern not in PATTERNS:
        warn_user(f"{pattern!r} is taken for the pattern of a custom op, and has no effect here")
    return pattern


def _not_implemented(settings: list[str]) -> NotImplementedError:
    return NotImplementedError(
        "IpuStrategy: staticflow does not implement these settings. "
        "Leave them at their defaults:" + "".join(f"\n  {setting}" for setting in settings)
    )
