"""Trace points for a chip's profiler. They record nothing: see staticflow.profiler."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

Function = TypeVar("Function")


class TraceChannel(NamedTuple):
    name: str


def createTraceChannel(name: str) -> TraceChannel:
    return TraceChannel(name)


def checkTraceChannel(channel: TraceChannel) -> bool:
    """Return False: no channel is on."""
    return False


class Tracepoint(nullcontext[None]):
    def __init__(self, channel: TraceChannel, name: str) -> None:
        super().__init__()

    @staticmethod
    def begin(channel: TraceChannel, name: str) -> None:
        """Do nothing."""

    end = event = begin


def instrument_fn(channel: TraceChannel) -> Callable[[Function], Function]:
    return lambda function: function
