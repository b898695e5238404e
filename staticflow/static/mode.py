"""The calls with which a Paddle script chooses its mode."""

from __future__ import annotations

from staticflow._engine.eager.running import settle
from staticflow._engine.program.mode import MODE
from staticflow._engine.runtime.places import CPUPlace, IPUPlace, as_place


def enable_static() -> None:
    """Have functions append ops to a Program from now on."""
    MODE.choose(is_static=True)
    settle()


def disable_static(place: CPUPlace | IPUPlace | str | None = None) -> None:
    """Have functions return tensors with values from now on. The CPU computes for either place."""
    as_place(place)
    MODE.choose(is_static=False)


def in_dynamic_mode() -> bool:
    """Return False after `enable_static`, under `program_guard`, or if a script proves static."""
    return not MODE.is_static
