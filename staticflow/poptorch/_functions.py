"""What a model calls in its `forward`. All of it also works in eager PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NoReturn

import torch

from staticflow._engine.program import Variable
from staticflow._engine.program.transaction import user_line
from staticflow.frontends.aten import marks
from staticflow.frontends.aten.table import rule
from staticflow.poptorch._enums import MatMulSerializationMode, OverlapMode
from staticflow.poptorch._errors import instance, whole
from staticflow.static.host import Print

identity_loss = marks.identity_loss
recomputationCheckpoint = marks.recomputation_checkpoint


def serializedMatMul(
    lhs: torch.Tensor,
    rhs: torch.Tensor,
    mode: MatMulSerializationMode,
    factor: int = 0,
    keep_precision: bool = False,
) -> torch.Tensor:
    """Multiply in `factor` slices. With `keep_precision`, 16-bit slices are added in float32."""
    axis = instance("mode", mode, MatMulSerializationMode).value
    return marks.serialized_matmul(lhs, rhs, axis, factor, keep_precision)


def isRunningOnIpu() -> bool:
    """Return whether the caller is being compiled, as against run by PyTorch."""
    return marks.is_capturing()


def for_loop(
    count: int, body: Callable[..., Any], inputs: list[torch.Tensor]
) -> list[torch.Tensor]:
    """Pass copies of the tensors through `body`, `count` times over. The loop is unrolled."""
    if not isinstance(inputs, list) or not all(isinstance(x, torch.Tensor) for x in inputs):
        raise ValueError(f"for_loop ({user_line()}) takes its inputs as a list of tensors")
    values = [x.clone() for x in inputs]
    for _ in range(whole("count", count, at_least=0)):
        result = body(*values)
        values = [result] if isinstance(result, torch.Tensor) else list(result)
    return values


def cond(
    condition: torch.Tensor,
    then_body: Callable[..., Any],
    then_inps: list[torch.Tensor],
    else_body: Callable[..., Any],
    else_inps: list[torch.Tensor],
) -> list[torch.Tensor]:
    """Return the results of one of the bodies, on its own inputs. Only that one is run."""
    if not (isinstance(then_inps, list) and isinstance(else_inps, list)):
        raise ValueError("cond takes the inputs of each body in a list")

    def branch(body: Callable[..., Any], inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        result = body(*inputs)
        return [result] if isinstance(result, torch.Tensor) else list(result)

    branches = partial(branch, then_body, then_inps), partial(branch, else_body, else_inps)
    if marks.is_capturing():
        return list(torch.cond(condition, *branches))
    return branches[0 if condition else 1]()


def dynamic_slice(
    tensor: torch.Tensor, dim: int, start: torch.Tensor, size: int, step: int
) -> torch.Tensor:
    """Slice `size` positions along `dim` in strides of `step`, from a `start` that is a tensor."""
    return tensor.index_select(dim, start.reshape(()).long() + torch.arange(0, size, step))


def dynamic_update(
    input: torch.Tensor, src: torch.Tensor, dim: int, start: torch.Tensor, size: int
) -> torch.Tensor:
    """Return a copy of `input` with `src` in `size` positions along `dim`, from `start`."""
    return input.index_copy(dim, start.reshape(()).long() + torch.arange(size), src)


def ipu_print_tensor(
    tensor: torch.Tensor,
    title: str = "",
    print_gradient: bool = True,
    summarise_threshold: int = 1000,
    edge_items: int = 3,
    max_line_width: int = 80,
    digits: int = 4,
    float_format: str = "auto",
    separator: str = ", ",
    open_bracket: str = "(",
    close_bracket: str = ")",
) -> torch.Tensor:
    """Return the tensor. The compiled model prints its first values, and its gradient's.

    The arguments after `summarise_threshold` are hints: the layout is staticflow's own.
    """
    return _print(tensor, title, print_gradient, summarise_threshold or -1)


_print = marks.define_op(
    "print(Tensor x, str title, bool with_gradient, int count) -> Tensor", lambda x, *_: x.clone()
)


@rule("staticflow::print")
def _print_on_device(x: Variable, title: str, with_gradient: bool, count: int) -> Variable:
    phase = "both" if with_gradient else "forward"
    return Print(x, message=title, summarize=count, print_phase=phase)


def nop(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor's value."""
    return tensor.clone()


def set_available_memory(tensor: torch.Tensor, available_memory_proportion: float) -> torch.Tensor:
    """A hardware hint: returns the tensor."""
    return tensor


def set_overlap_for_input(input_tensors: Any, mode: OverlapMode) -> Any:
    """A hardware hint: returns the tensors."""
    return input_tensors


def set_overlap_for_output(output_tensors: Any, mode: OverlapMode) -> Any:
    """A hardware hint: returns the tensors."""
    return output_tensors


class NameScope(contextlib.nullcontext[None]):
    """A hardware hint, which names ops in a chip's profile."""

    def __init__(self, name: str) -> None:
        super().__init__()


class Attribute(contextlib.nullcontext[None]):
    """A hardware hint, which gives ops attributes for a chip's compiler."""

    def __init__(self, **attributes: Mapping[str, str]) -> None:
        super().__init__()


class MultiConv(contextlib.nullcontext[None]):
    """A hardware hint, which plans several convolutions together. Its setters chain."""

    def _hint(self, value: object) -> MultiConv:
        return self

    availableMemoryProportions = partialsTypes = enableConvDithering = _hint
    planType = perConvReservedTiles = cycleBackOff = _hint


def _refused(name: str, remedy: str) -> Callable[..., NoReturn]:
    def function(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"poptorch.{name} is not supported; {remedy}")

    return function


ctc_beam_search_decoder = _refused("ctc_beam_search_decoder", "decode the returned probabilities")
