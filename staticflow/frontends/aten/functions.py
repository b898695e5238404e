"""What must be caught above ATen, among PyTorch's Python functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from staticflow._engine.program import Variable
from staticflow._engine.program.transaction import user_line
from staticflow.frontends.aten import torch_internals
from staticflow.frontends.aten.custom_functions import traced_apply
from staticflow.frontends.aten.marks import current_block, mark_loss
from staticflow.frontends.aten.torch_internals import pytree
from staticflow.frontends.aten.tracer import Tracer
from staticflow.static.nn.control_flow import cond

_LOSSES = {
    *(function for name, function in vars(F).items() if name.endswith("_loss")),
    F.binary_cross_entropy,
    F.binary_cross_entropy_with_logits,
    F.cross_entropy,
    F.kl_div,
    F.linear_cross_entropy,
}
_READ_MEMORY = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__}


class Functions(TorchFunctionMode):
    """Any such mode also keeps PyTorch's layers off their fused fast paths."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self.tracer = tracer
        self.twins: dict[object, Callable[..., Any]] = {
            torch.Tensor.__getitem__: self._getitem,
            torch.Tensor.data.__set__: self._replace_data,
            F.gaussian_nll_loss: _gaussian_nll_loss,
        }

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _READ_MEMORY and not self.is_known(args[0]):
            raise NotImplementedError(
                f"{function.__name__} ({user_line()}) needs values that exist only on the device"
            )
        result = self.call(function, args, kwargs or {})
        return mark_loss(result) if function in _LOSSES else result

    def is_known(self, x: torch.Tensor) -> bool:
        """Whether Python may read its values."""
        return self.tracer.is_constant(x)

    def call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        return self.twins.get(function, function)(*args, **kwargs)

    def _replace_data(self, x: torch.Tensor, value: torch.Tensor) -> None:
        with self.tracer.placed(current_block()):
            self.tracer.replace_data(x, value)

    def _getitem(self, x: torch.Tensor, index: Any) -> torch.Tensor:
        """PyTorch reads the value of a tensor without axes, to index with a number."""
        entries = list(index) if isinstance(index, tuple) else [index]
        kept = [each for each in entries if not isinstance(each, int)]
        lookups = [i for i, each in enumerate(kept) if isinstance(each, torch.Tensor | list)]
        if len(lookups) != 1 or not self._is_position(position := kept[axis := lookups[0]]):
            return x[index]
        picked = x[tuple(each[None] if each is position else each for each in entries)]
        return picked.squeeze(axis - len(kept) if ... in kept[:axis] else axis)

    def _is_position(self, x: Any) -> bool:
        is_scalar = isinstance(x, torch.Tensor) and not x.ndim and x.dtype != torch.bool
        return is_scalar and not self.tracer.is_constant(x)


def _cond(
    tracer: Tracer, pred: Any, true_fn: Any, false_fn: Any, operands: Sequence[Any] = ()
) -> Any:
    """`torch.cond`, as a branch on the device."""
    if not isinstance(pred, torch.Tensor) or tracer.is_constant(pred):
        return (true_fn if pred else false_fn)(*operands)
    returned = []

    def traced(branch: Callable[..., Any]) -> list[Variable]:
        returned.append(branch(*operands))
        return [tracer.read(x) for x in pytree.tree_leaves(returned[-1])]

    with tracer.placed(current_block()):
        results = cond(tracer.read(pred), partial(traced, true_fn), partial(traced, false_fn))
    models, structure = pytree.tree_flatten(returned[0])
    return pytree.tree_unflatten(map(tracer.stand_in, models, results), structure)


def _gaussian_nll_loss(
    mean: torch.Tensor, target: torch.Tensor, var: Any, full: bool, eps: float, reduction: str
) -> torch.Tensor:
    """PyTorch's own branches on the variances, to check them."""
    var = torch.as_tensor(var, dtype=mean.dtype)
    var = var.unsqueeze(-1) if var.shape == mean.shape[:-1] else var
    var = var.detach().clamp(min=eps) + (var - var.detach())
    losses = (var.log() + (mean - target) ** 2 / var + full * math.log(2 * math.pi)) / 2
    return losses if reduction == "none" else getattr(losses, reduction)()


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    own = dict(vars(owner))
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, own[name]) if name in own else delattr(owner, name)


@contextmanager
def tracing(
    tracer: Tracer,
    functions: Functions | None = None,
    replacements: Sequence[tuple[object, str, object]] = (),
) -> Iterator[None]:
    """Send the PyTorch calls made inside to `tracer`. The attributes are replaced meanwhile."""
    replacements = [
        *replacements,
        *torch_internals.SWITCHES_FOR_CAPTURE,
        (torch, "cond", partial(_cond, tracer)),
        traced_apply(tracer),
    ]
    torch_internals.load_dynamo()
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(_replaced(*replacement))
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch_internals.below_autograd(),
            torch.jit.optimized_execution(False),
            functions or Functions(tracer),
            tracer,
        ):
            yield
