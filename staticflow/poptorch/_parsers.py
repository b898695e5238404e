"""Users' own ways to find the tensors in a class of arguments."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from typing import Any

import torch

from staticflow.frontends.aten.structures import PARSERS
from staticflow.poptorch._errors import instance


class ICustomArgParser(abc.ABC):
    """Takes an object apart into tensors, and builds its like around others."""

    @abc.abstractmethod
    def yieldTensors(self, struct: Any) -> Iterator[torch.Tensor]:
        """Yield its tensors, always in one order."""

    @abc.abstractmethod
    def reconstruct(self, original_structure: Any, tensor_iterator: Iterator[torch.Tensor]) -> Any:
        """Return an object like the original, with the iterator's tensors in that order."""


def registerCustomArgParser(arg_data_type: type, arg_parser: ICustomArgParser | None) -> None:
    """Use the parser for objects of exactly this class. None takes it back."""
    instance("arg_data_type", arg_data_type, type)
    if arg_parser is None:
        PARSERS.pop(arg_data_type, None)
    else:
        PARSERS[arg_data_type] = instance("arg_parser", arg_parser, ICustomArgParser)  # type: ignore[type-abstract]
