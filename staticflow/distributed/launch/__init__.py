"""`python -m paddle.distributed.launch`, which says what to do instead."""

from typing import NoReturn


def launch() -> NoReturn:
    """Raise NotImplementedError: ask an `IpuStrategy` for replicas instead."""
    raise NotImplementedError(
        "distributed.launch is not supported. Compile the Program with an IpuStrategy that sets "
        "replicated_graph_count or pipelining; for several processes, also set "
        "enable_distribution, and start the script with mpiexec"
    )
