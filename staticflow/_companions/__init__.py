"""The packages that Graphcore's programs import beside PopTorch. The launcher gives them names."""

from __future__ import annotations

import functools
import socket

from staticflow.distributed.groups import whole_job


@functools.cache
def hosts() -> list[str]:
    """Return each rank's host. All must make the first call together, as they do in `init`."""
    return whole_job().gathered_objects("in the init of popdist or horovod", socket.gethostname())


def place_on_host() -> int:
    rank = whole_job().place
    return hosts()[:rank].count(hosts()[rank])


def ranks_on_host() -> int:
    return hosts().count(hosts()[whole_job().place])
