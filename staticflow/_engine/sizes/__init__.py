"""Open sizes: numbers that let one run of the compiler serve many shapes.

The compiler computes with them as it does with ints. A `Recording` notes what it derives and what
it assumes, and so can work the same numbers out for another shape, or tell that it cannot.
"""

from staticflow._engine.sizes.numbers import Open, Size
from staticflow._engine.sizes.recording import Recording, Unmet
from staticflow._engine.sizes.using import (
    decided,
    expected,
    for_all_shapes,
    is_open,
    largest,
    per_shape,
    pinned,
    recognized,
    size_class,
    substituted,
)

__all__ = [
    "Open",
    "Recording",
    "Size",
    "Unmet",
    "decided",
    "expected",
    "for_all_shapes",
    "is_open",
    "largest",
    "per_shape",
    "pinned",
    "recognized",
    "size_class",
    "substituted",
]
