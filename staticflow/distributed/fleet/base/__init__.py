"""The modules in which Paddle keeps fleet's classes."""

from staticflow.distributed.fleet.base import distributed_strategy, role_maker

__all__ = ["distributed_strategy", "role_maker"]
