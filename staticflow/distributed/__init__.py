"""Paddle's launcher of processes. Replicas and stages are threads here."""

from staticflow.distributed.launch import launch
from staticflow.utils import namespaces as _namespaces

__all__ = ["launch"]

_namespaces.complete(__name__)
