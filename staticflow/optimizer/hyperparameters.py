"""An optimizer's numbers: which parameters each applies to, and which may change between runs."""

from __future__ import annotations

import functools
import math
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any, cast

from staticflow._engine.graph import Array
from staticflow._engine.program import Variable, on_failure
from staticflow._engine.program.host_values import HostValues
from staticflow._engine.program.variable import type_of
from staticflow.nn.clip import ClipGradBase
from staticflow.optimizer.lr import LRScheduler
from staticflow.regularizer import L2Decay, WeightDecayRegularizer, coefficient_of
from staticflow.tensor.arguments import as_choice, as_float

Setting = float | Variable | LRScheduler
Parameters = Iterable[Variable | str] | Iterable[Mapping[str, Any]]

RATE, DECAY = "learning_rate", "weight_decay"

_SYNONYMS = {"lamb_weight_decay": DECAY}
_RANGES = {
    RATE: (-math.inf, math.inf),
    DECAY: (-math.inf, math.inf),
    **dict.fromkeys(["beta1", "beta2", "rho", "dampening"], (0, 1)),
}
_EXCLUDED = {"beta1": 1, "beta2": 1, "velocity_scaling": 0}


@dataclass(eq=False)
class Group:
    """Parameters that share their settings. Its own values come first in `values`."""

    members: list[Variable | str]
    values: ChainMap[str, Setting]
    rules: ChainMap[str, Any]
    """Its "clip" and its kind of "penalty", which it inherits likewise."""
    regularizer: WeightDecayRegularizer | None = None
    """The object that the user may hold of its own decay, and change."""
    scalars: dict[str, str] = field(default_factory=dict)
    """The scope's name for each variable hyper-parameter that a Program reads."""
    changed: frozenset[str] = frozenset()
    """The hyper-parameters that were set after the optimizer was made."""

    @property
    def member_names(self) -> list[str]:
        return [_name_of(x) for x in self.members]

    @property
    def penalty(self) -> type[WeightDecayRegularizer]:
        return cast(type[WeightDecayRegularizer], self.rules["penalty"])

    @property
    def clip(self) -> ClipGradBase | None:
        return cast(ClipGradBase | None, self.rules["clip"])

    def set_clip(self, clip: object) -> None:
        if not isinstance(clip, ClipGradBase | None):
            raise TypeError(f"grad_clip must be one of nn.ClipGradBy*, not {clip!r}")
        self.rules["clip"] = clip

    def as_regularizer(self) -> WeightDecayRegularizer | Setting | None:
        decay = self.values[DECAY]
        if self.regularizer is None and isinstance(decay, float) and decay:
            self.regularizer = self.penalty(decay)
        return decay if isinstance(decay, Variable) else self.regularizer

    def number(self, name: str) -> float:
        value = self.values[name]
        if isinstance(value, Variable):
            raise TypeError(f"{name} is the Variable '{value.name}'; fetch it to see its value")
        return value() if isinstance(value, LRScheduler) else value


class Hyperparameters:
    """The optimizer's own values in `default`, and the `groups` that refine them."""

    def __init__(
        self,
        values: Mapping[str, Any],
        parameters: Parameters | None,
        clip: ClipGradBase | None,
        variable: Collection[str],
    ) -> None:
        if isinstance(variable, str):
            raise TypeError(f"variable must be a list of names, not the single {variable!r}")
        self._names = list(values)
        self.variable = {RATE, *map(self._known, variable)}
        self.host = HostValues()
        self.is_folded = False
        """Whether a Program holds the constants."""

        entries = [] if parameters is None else _listed("parameters", parameters)
        dicts = [entry for entry in entries if isinstance(entry, Mapping)]
        if 0 < len(dicts) < len(entries):
            raise TypeError("parameters must be all parameters or all groups, not a mix")
        root = Group([], ChainMap(), ChainMap({"penalty": L2Decay, "clip": None}))
        self.default = self._group(
            root, {"params": [] if dicts else entries, "grad_clip": clip, **values}
        )
        self.groups = [self._group(self.default, {RATE: 1.0, **entry}) for entry in dicts]
        self._group_of: dict[str, Group] = {}
        for group in self.groups:
            self._checked(group, group.values.maps[0])
            for name in group.member_names:
                if self._group_of.setdefault(name, group) is not group:
                    raise ValueError(f"'{name}' is in two parameter groups; keep it in one")

    @property
    def all_groups(self) -> list[Group]:
        return [self.default, *self.groups]

    @property
    def members(self) -> list[Variable | str]:
        return [member for group in self.all_groups for member in group.members]

    def group_of(self, parameter: Variable) -> Group:
        return self._group_of.get(parameter.name, self.default)

    def numbered(self, index: int | None) -> Group:
        if index is not None and index not in range(len(self.groups)):
            raise ValueError(f"there is no group {index!r} among {len(self.groups)} groups")
        return self.default if index is None else self.groups[index]

    def set_members(self, group: Group, given: Any) -> None:
        members = _members(given)
        if group is not self.default:
            group_of = {x: owner for x, owner in self._group_of.items() if owner is not group}
            for name in map(_name_of, members):
                if group_of.setdefault(name, group) is not group:
                    raise ValueError(f"'{name}' is in two parameter groups; keep it in one")
            self._group_of = group_of
        group.members = members

    def set_penalty(self, group: Group, given: Any, may_lag: bool = False) -> None:
        """Give a group a regularizer, a number that means L2Decay, or None."""
        penalty, decay, regularizer = _decay(given)
        if self.is_folded and DECAY in self.variable and penalty is not group.penalty:
            raise ValueError("a variable weight_decay cannot change its kind after minimize")
        self.change({group: {DECAY: decay}}, may_lag=may_lag)
        group.rules["penalty"], group.regularizer = penalty, regularizer

    def set_entry(self, group: Group, key: str, value: Any) -> None:
        """Change what a group's dict could have said."""
        if key in ("params", "grad_clip") and self.is_folded:
            raise ValueError(f"a group's {key} cannot change after minimize")
        if key == "params":
            self.set_members(group, value)
        elif key == "grad_clip":
            group.set_clip(value)
        elif _SYNONYMS.get(key, key) == DECAY:
            self.set_penalty(group, value)
        else:
            self.change({group: {key: value}})

    def follow_regularizers(self) -> None:
        """Take the coefficients that the user's regularizers have now."""
        for group in self.all_groups:
            if group.regularizer and coefficient_of(group.regularizer) != group.values[DECAY]:
                self.set_penalty(group, group.regularizer, may_lag=True)

    def change(
        self,
        changes: Mapping[Group, Mapping[str, Any]],
        replaces: bool = False,
        may_lag: bool = False,
    ) -> None:
        """Give groups values of their own, beside or in place of those they have.

        Call it in a `builder`, which takes the change back if it is refused.
        With `may_lag`, a constant may change although a Program holds its old value.
        """
        before = {group: dict(group.values) for group in self.all_groups}
        for group, values in changes.items():
            own, checked = group.values.maps[0], self._checked(group, values)
            on_failure(functools.partial(_refill, own, dict(own)))
            _refill(own, checked if replaces else {**own, **checked})
            if replaces or DECAY in checked:
                on_failure(functools.partial(setattr, group, "regularizer", group.regularizer))
                group.regularizer = None
        for group, values in before.items():
            for name, old in values.items():
                new = group.values[name]
                if self.is_folded and not may_lag:
                    self._check_change(name, old, new)
                if name in changes.get(group, ()) or new is not old:
                    on_failure(functools.partial(setattr, group, "changed", group.changed))
                    group.changed |= {name}
        self.publish()

    def restore(self, arrays: Mapping[str, Array]) -> None:
        """Take the values that differ from saved scalars. A scheduler restores itself."""
        for group in self.all_groups:  # The default comes first, and its heirs follow it.
            saved = {
                name: arrays[scalar].item()
                for name, scalar in group.scalars.items()
                if scalar in arrays
                and not callable(group.values[name])
                and arrays[scalar] != arrays[scalar].dtype.type(group.number(name))
            }
            self.change({group: saved})

    def publish(self) -> None:
        """Have runs take from here what is scheduled or was changed. The scope keeps the rest."""
        on_failure(functools.partial(setattr, self.host, "sources", self.host.sources))
        self.host.sources = {
            scalar: value if callable(value) else functools.partial(float, value)
            for group in self.all_groups
            for name, scalar in group.scalars.items()
            if not isinstance(value := group.values[name], Variable)
            and (callable(value) or name in group.changed)
        }

    def _check_change(self, name: str, old: Setting, new: Setting) -> None:
        if isinstance(old, Variable) or isinstance(new, Variable):
            if old is not new:
                raise ValueError(f"{name} cannot become or cease to be a Variable after minimize")
        elif old != new and name not in self.variable:
            raise ValueError(
                f"{name} is folded into the Program as {old}, so it cannot become {new}; "
                f"make the optimizer with variable=[{name!r}]"
            )

    def _known(self, name: str) -> str:
        return as_choice("a hyper-parameter", _SYNONYMS.get(name, name), self._names)

    def _checked(self, group: Group, values: Mapping[str, Any]) -> dict[str, Setting]:
        if group is not self.default and isinstance(values.get(RATE), LRScheduler):
            raise TypeError("a group's learning_rate multiplies the optimizer's; give a number")
        return {self._known(name): _setting(name, given) for name, given in values.items()}

    def _group(self, parent: Group, entry: Mapping[str, Any]) -> Group:
        values = {_SYNONYMS.get(name, name): given for name, given in entry.items()}
        if "params" not in values:
            raise ValueError(f"a parameter group needs the key 'params', but has {list(entry)}")
        group = Group(_members(values.pop("params")), parent.values, parent.rules.new_child())
        if "grad_clip" in values:
            group.set_clip(values.pop("grad_clip"))
        if DECAY in values:
            group.rules["penalty"], values[DECAY], group.regularizer = _decay(values[DECAY])
        own = {self._known(name): _setting(name, given) for name, given in values.items()}
        group.values = parent.values.new_child(own)
        return group


def _name_of(member: Variable | str) -> str:
    return member if isinstance(member, str) else member.name


def _members(given: Any) -> list[Variable | str]:
    members = [given] if isinstance(given, Variable | str) else _listed("params", given)
    for member in members:
        if not isinstance(member, Variable | str):
            raise TypeError(f"a parameter must be a Variable or its name, not {member!r}")
    return members


def _decay(given: Any) -> tuple[type[WeightDecayRegularizer], Any, WeightDecayRegularizer | None]:
    """Return the kind of a weight decay, its coefficient, and the object that it came as."""
    if isinstance(given, WeightDecayRegularizer):
        return type(given), coefficient_of(given), given
    return L2Decay, 0 if given is None else given, None


def _refill(values: MutableMapping[str, Setting], contents: Mapping[str, Setting]) -> None:
    values.clear()
    values.update(contents)


def _listed(what: str, given: Iterable[Any]) -> list[Any]:
    if isinstance(given, Variable | str | Mapping) or not isinstance(given, Iterable):
        raise TypeError(f"{what} must be a list, not the single {given!r}")
    return list(given)


def _setting(name: str, given: Any) -> Setting:
    if name == RATE and isinstance(given, LRScheduler):
        return given
    if isinstance(given, Variable):
        if not type_of(given).is_float or given.shape not in ((), (1,)):
            raise ValueError(f"{name} must be one float, not ({given})")
        return given
    number = as_float(name, given, *_RANGES.get(_SYNONYMS.get(name, name), (0, math.inf)))
    if math.isnan(number) or number == _EXCLUDED.get(name):
        raise ValueError(f"{name} cannot be {number}")
    return number
