"""The Options of a PopTorch program that is written for several processes."""

from __future__ import annotations

from staticflow import poptorch
from staticflow._companions import require_one_process


class Options(poptorch.Options):
    """The blocks of a model decide its IPUs, so `ipus_per_replica` is a hint."""

    def __init__(self, ipus_per_replica: int | None = None) -> None:
        require_one_process("popdist")
        super().__init__()
