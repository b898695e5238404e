"""Amounts as people read them."""

from __future__ import annotations

import math


def scaled(count: int, unit: str) -> str:
    power = min(int(math.log10(count or 1)) // 3, 5)
    return f"{count / 1000**power:.4g} {' kMGTP'[power].strip()}{unit}".strip()


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / size:.4g} {unit}"


def counted(count: int, noun: str, plural: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else plural}"
