"""Ways to write a row of the op table, beyond the plain tuple."""

import dataclasses
from collections.abc import Callable


@dataclasses.dataclass(frozen=True)
class Row:
    call: Callable
    meaning: Callable
    inputs: tuple
    allows_unknown_batch: bool = True
    has_own_dtypes: bool = False
    is_smooth: bool = True
    has_run_time_sizes: bool = False


def as_row(row):
    return row if isinstance(row, Row) else Row(row[0], row[1], row[2:])


def same(expression, *inputs):
    """A row whose expression reads the same for Variables and for arrays."""
    return expression, expression, *inputs


def fixed_shape(row):
    """Mark a row that must know the leading size of its first input while it is built."""
    return dataclasses.replace(as_row(row), allows_unknown_batch=False)


def own_dtypes(row):
    """Mark a row whose float results have the dtypes of its meaning's.

    In other rows they have the dtype of the float inputs, or float32 if there are none.
    """
    return dataclasses.replace(as_row(row), has_own_dtypes=True)


def run_time_sizes(row):
    """Mark a row whose results have sizes of -1 although its inputs have none."""
    return dataclasses.replace(as_row(row), has_run_time_sizes=True)


def without_gradients(row):
    """Mark a row for whose inputs differences mean nothing: at jumps or NaN, or empty."""
    return dataclasses.replace(as_row(row), is_smooth=False)
