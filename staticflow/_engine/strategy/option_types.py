"""The kinds of value that an IpuStrategy option can hold, and how each is validated."""

from __future__ import annotations

import difflib
import math
import numbers
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from staticflow._engine.strategy.limits import past_the_limit

LARGEST_INT = 2**64 - 1
_INEXACT_FLOATS = 2**53
_FLAGS = dict.fromkeys(["true", "yes", "on", "1"], True)
_FLAGS |= dict.fromkeys(["false", "no", "off", "0"], False)


class OptionType(ABC):
    """What an option accepts. Stored values are never edited, so strategies can share them."""

    @abstractmethod
    def assign(self, name: str, current: Any, given: object) -> Any:
        """Return the option's value after `given` is set, or raise ValueError."""

    def meant(self, typed: object) -> object:
        """Return what a value in a file or a command clearly means, or else the value itself."""
        return typed


class Flag(OptionType):
    def assign(self, name: str, current: Any, given: object) -> bool:
        if not isinstance(given, bool | np.bool_):
            raise mismatch(name, "True or False", given)
        return bool(given)

    def meant(self, typed: object) -> object:
        return _FLAGS.get(str(typed).strip().lower().removesuffix(".0"), typed)


@dataclass(frozen=True)
class Whole(OptionType):
    """A count, or an enum whose members are numbered from 0."""

    largest: int = LARGEST_INT

    def assign(self, name: str, current: Any, given: object) -> int:
        if isinstance(given, bool) or not (
            isinstance(given, int | np.integer) and 0 <= int(given) <= self.largest
        ):
            largest = "2**64 - 1" if self.largest == LARGEST_INT else self.largest
            raise mismatch(name, f"an int from 0 to {largest}", given)
        return int(given)

    def meant(self, typed: object) -> object:
        if isinstance(typed, float) and typed.is_integer() and abs(typed) < _INEXACT_FLOATS:
            return int(typed)
        # In some countries "1.000" is a thousand.
        digits = isinstance(typed, str) and re.fullmatch(r"([0-9]{1,20})(\.00?)?", typed.strip())
        return int(digits[1]) if digits else typed


@dataclass(frozen=True)
class Count(OptionType):
    limit: int

    def assign(self, name: str, current: Any, given: object) -> int:
        if isinstance(given, int | np.integer) and given > self.limit:
            raise ValueError(f"IpuStrategy: {past_the_limit(name, int(given), self.limit)}.")
        return Whole(self.limit).assign(name, current, given)

    def meant(self, typed: object) -> object:
        return Whole().meant(typed)


class Real(OptionType):
    def assign(self, name: str, current: Any, given: object) -> float:
        if isinstance(given, bool) or not isinstance(given, numbers.Real) or math.isnan(given):
            raise mismatch(name, "a number", given)
        return float(given)

    def meant(self, typed: object) -> object:
        with suppress(ValueError):
            return float(typed) if isinstance(typed, str) else typed
        return typed


@dataclass(frozen=True)
class Text(OptionType):
    choices: tuple[str, ...] = ()

    def assign(self, name: str, current: Any, given: object) -> str:
        if not isinstance(given, str):
            raise mismatch(name, "a str", given)
        if self.choices and given not in self.choices:
            raise mismatch(name, one_of(self.choices), given)
        return given


@dataclass(frozen=True)
class Word(OptionType):
    """One of `choices` in any case, and with any hyphens, spaces or underscores.

    Other text is kept as it is, and refused when a program is compiled, as in Paddle.
    """

    choices: tuple[str, ...]
    synonyms: Mapping[str, str] = field(default_factory=dict)

    def assign(self, name: str, current: Any, given: object) -> str:
        text, known = Text().assign(name, current, given), {x: x for x in self.choices}
        spellings = {plain(x): choice for x, choice in (known | dict(self.synonyms)).items()}
        return spellings.get(plain(text), text)


class Function(OptionType):
    def assign(self, name: str, current: Any, given: object) -> object:
        if not callable(given):
            raise mismatch(name, "a callable", given)
        return given


@dataclass(frozen=True)
class TextList(OptionType):
    """Strings that each assignment adds to, as in Paddle. Repeats are dropped."""

    choices: tuple[str, ...] = ()

    def assign(self, name: str, current: Any, given: object) -> list[str]:
        if not isinstance(given, list | set):
            raise mismatch(name, "a list of str", given)
        items = [Text(self.choices).assign(f"an item of {name}", None, item) for item in given]
        if isinstance(given, set):
            items.sort()
        return list(dict.fromkeys([*current, *items]))


class TextMap(OptionType):
    """Free-form keys that each assignment is merged into."""

    def assign(self, name: str, current: Any, given: object) -> dict[str, str | int]:
        if not isinstance(given, dict) or not all(
            isinstance(key, str) and isinstance(value, str | int) for key, value in given.items()
        ):
            raise mismatch(name, "a dict from str to str or int", given)
        return {**current, **given}


@dataclass(frozen=True)
class Record(OptionType):
    """Known keys, each of its own kind. Keys that an assignment omits keep their values."""

    fields: Mapping[str, OptionType]

    def assign(self, name: str, current: Any, given: object) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise mismatch(name, "a dict", given)
        record = dict(current)
        for key, value in given.items():
            if key not in self.fields:
                raise unknown(f"key of {name}", key, self.fields)
            record[key] = self.fields[key].assign(f"{name}[{key!r}]", record.get(key), value)
        return record

    def meant(self, typed: object) -> object:
        if not isinstance(typed, dict):
            return typed
        return {k: self.fields[k].meant(x) if k in self.fields else x for k, x in typed.items()}


class OuterFragment(OptionType):
    """One schedule, with the IPUs that it leaves out."""

    def assign(self, name: str, current: Any, given: object) -> dict[int, list[int]]:
        if isinstance(given, dict) and len(given) == 1:
            ((schedule, excluded),) = given.items()
            if isinstance(excluded, list):
                ipus = [Whole().assign(f"an IPU of {name}", None, ipu) for ipu in excluded]
                return {Whole(3).assign(f"the schedule of {name}", None, schedule): ipus}
        raise mismatch(name, "a dict of one entry, {schedule: [excluded IPUs]}", given)

    def meant(self, typed: object) -> object:
        """Neither JSON nor TOML can write a number as a key."""
        if not isinstance(typed, dict) or len(typed) != 1:
            return typed
        ((schedule, ipus),), whole = typed.items(), Whole().meant
        return {whole(schedule): list(map(whole, ipus)) if isinstance(ipus, list) else ipus}


def plain(name: str) -> str:
    """Leave out what people vary as they type a name."""
    return re.sub(r"[\s_\-\u2010-\u2015]", "", name).lower()


def one_of(choices: Iterable[str]) -> str:
    return "one of " + ", ".join(map(repr, choices))


def mismatch(name: str, expected: str, given: object) -> ValueError:
    return ValueError(
        f"IpuStrategy: {name} must be {expected}, but got {given!r} ({type(given).__name__})."
    )


def unknown(what: str, name: object, known: Iterable[str]) -> ValueError:
    (nearest,) = difflib.get_close_matches(str(name), list(known), n=1, cutoff=0)
    return ValueError(f"IpuStrategy: unknown {what} {name!r}. The nearest is {nearest!r}.")
