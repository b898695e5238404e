"""Ops that call back into Python while a Program runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from staticflow._engine.ops import dtype_code
from staticflow._engine.program import Variable, builder, default_main_program
from staticflow._engine.program.block import own_variable, record_op
from staticflow.tensor.arguments import as_choice, as_int, as_variable
from staticflow.tensor.building import emit, emit_all

__all__ = ["Print", "py_func"]

Variables = Variable | Sequence[Variable] | None


@builder
def Print(
    input: Variable,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Variable:
    """Return `input`, and print its first `summarize` elements, or all for -1, in each run.

    `print_phase` chooses the value ("forward"), its gradient ("backward") or "both".
    """
    phase = as_choice("print_phase", str(print_phase).lower(), ("forward", "backward", "both"))
    attrs = {
        "tensor_name": as_variable(input).name,
        "first_n": as_int("first_n", first_n),
        "message": str(message or ""),
        "summarize": as_int("summarize", summarize, -1),
        "print_tensor_name": bool(print_tensor_name),
        "print_tensor_type": bool(print_tensor_type),
        "print_tensor_shape": bool(print_tensor_shape),
        "print_tensor_layout": bool(print_tensor_layout),
        "print_tensor_lod": bool(print_tensor_lod),
        "print_phase": phase.upper(),
    }
    return emit("print", {"In": input}, attrs)


@builder
def Assert(
    cond: Variable, data: Variables = None, summarize: int = 20, name: str | None = None
) -> None:
    """Fail the run with a ValueError that shows `data`, unless `cond` holds."""
    if as_variable(cond).dtype != bool:
        raise TypeError(f"cond must be bool, not {cond.dtype}")
    shown = _listed(data)
    attrs = {"tensor_names": [x.name for x in shown], "summarize": as_int("summarize", summarize)}
    emit_all("assert", {"Cond": cond, "Data": shown}, attrs, name)


@builder
def py_func(
    func: Callable[..., Any],
    x: Variables,
    out: Variables,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Variables = None,
) -> Variables:
    """Write `func` of the arrays of `x` to `out`, made by `Block.create_var`, and return `out`.

    `backward_func` gets `x` and `out`, less those to skip, and the gradients of `out`. It returns
    a gradient, or None, for each of `x`.
    """
    if not callable(func) or not (backward_func is None or callable(backward_func)):
        raise TypeError(
            f"func and backward_func must be functions, not {func!r} and {backward_func!r}"
        )
    block = default_main_program().current_block()
    inputs, outputs = ([own_variable(block, y) for y in _listed(given)] for given in (x, out))
    attrs: dict[str, Any] = {
        "function": func,
        "out_dtypes": [dtype_code(y.dtype) for y in outputs],
        "out_shapes": [_sizes(y, inputs) for y in outputs],
    }
    if backward_func is not None:
        names = [y.name for y in inputs + outputs]
        skipped = {y.name for y in _listed(skip_vars_in_backward_input)}
        if strays := skipped.difference(names):
            raise ValueError(f"cannot skip {sorted(strays)}: only `x` and `out` can be skipped")
        attrs["backward_function"] = backward_func
        attrs["backward_skips"] = [i for i, name in enumerate(names) if name in skipped]
    record_op(block, "py_func", {"X": inputs}, {"Out": outputs}, attrs)
    return out


def _listed(given: Variables) -> list[Variable]:
    if given is None:
        return []
    return [as_variable(x) for x in (given if isinstance(given, list | tuple) else [given])]


def _sizes(out: Variable, inputs: Sequence[Variable]) -> list[int]:
    """Return the shape of `out`, with `~i` for a size that input i decides."""
    sizes = list(out.shape)
    for axis in (axis for axis, size in enumerate(out.shape) if size == -1):
        deciding = [i for i, x in enumerate(inputs) if x.shape[axis : axis + 1] == (-1,)]
        deciding += [i for i, x in enumerate(inputs) if axis < x.ndim]
        if not deciding:
            raise ValueError(
                f"no input has an axis {axis} to give '{out.name}' its size; declare it"
            )
        sizes[axis] = ~deciding[0]
    return sizes
