"""What must be caught above ATen, among PyTorch's Python functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from staticflow.frontends.aten.marks import mark_loss

_LOSSES = {
    *(function for name, function in vars(F).items() if name.endswith("_loss")),
    F.binary_cross_entropy,
    F.binary_cross_entropy_with_logits,
    F.cross_entropy,
    F.kl_div,
}


class Functions(TorchFunctionMode):
    """Marks each loss. Any such mode also keeps PyTorch's layers off their fused fast paths."""

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        return mark_loss(result) if function in _LOSSES else result
