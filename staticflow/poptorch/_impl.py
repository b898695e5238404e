"""Private functions of PopTorch's that programs call before and after they copy a model."""

import torch

from staticflow.poptorch._weights import refresh, tensors_of


def unwrapModelIfNecessary(model: torch.nn.Module) -> None:
    """Fetch the trained weights, which leaves the model's tensors plain ones."""
    refresh(tensors_of(model).values())


def rewrapModelIfNecessary(model: torch.nn.Module) -> None:
    """Do nothing, since the next step watches the tensors again."""
