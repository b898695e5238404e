"""Marks the blocks of a model. Outside a compilation the marks do nothing."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import torch

from staticflow.frontends.aten.marks import enter_block
from staticflow.frontends.aten.torch_internals import forward_pre_hooks
from staticflow.poptorch._errors import instance, whole

Function = TypeVar("Function", bound=Callable[..., Any])

_serials = itertools.count()


class Tag(NamedTuple):
    name: str | None
    ipu: int | None
    serial: int = 0
    """Tells nameless blocks apart."""


def block_name(given: str | int) -> str:
    return str(given) if isinstance(given, int) else instance("a block's name", given, str)


class Block:
    """Starts a block on entry. Like every block, it lasts until the next one starts."""

    def __init__(self, user_id: str | int | None = None, ipu_id: int | None = None) -> None:
        self._name = None if user_id is None else block_name(user_id)
        self._ipu = None if ipu_id is None else whole("ipu_id", ipu_id, at_least=0)

    def __enter__(self) -> None:
        enter_block(Tag(self._name, self._ipu, next(_serials) if self._name is None else 0))

    def __exit__(self, *details: object) -> None:
        pass

    @staticmethod
    def start(user_id: str | None = None, ipu_id: int | None = None) -> None:
        """Start a block here, without a `with`."""
        Block(user_id, ipu_id).__enter__()

    @staticmethod
    def useAutoId() -> None:
        """Do nothing: nameless blocks are always numbered "0", "1" and so on, as they are met."""


class _Hook(Block):
    def __call__(self, module: torch.nn.Module, args: object) -> None:
        self.__enter__()


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def BeginBlock(
    layer_to_call: Callable[..., Any], user_id: str | int | None = None, ipu_id: int | None = None
) -> torch.nn.Module:
    """Start a block whenever this module is called, and return it. A function is made a module."""
    if callable(layer_to_call) and not isinstance(layer_to_call, torch.nn.Module):
        layer_to_call = _Function(layer_to_call)
    hook = _Hook(user_id, ipu_id)
    module = instance("BeginBlock's layer", layer_to_call, torch.nn.Module)
    _remove_hook(module)
    module.register_forward_pre_hook(hook, prepend=True)
    return module


def BlockFunction(
    user_id: str | None = None, ipu_id: int | None = None
) -> Callable[[Function], Function]:
    """Decorate a function, so that each call starts a block."""
    block = Block(user_id, ipu_id)

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def in_block(*args: Any, **kwargs: Any) -> Any:
            with block:
                return function(*args, **kwargs)

        return cast(Function, in_block)

    return decorate


def removeBlocks(module: torch.nn.Module) -> None:
    """Undo `BeginBlock` on a module and all within it."""
    for layer in module.modules():
        _remove_hook(layer)


def _remove_hook(module: torch.nn.Module) -> None:
    hooks = forward_pre_hooks(module)
    for key in [key for key, hook in hooks.items() if isinstance(hook, _Hook)]:
        del hooks[key]
