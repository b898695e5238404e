"""The packages that Graphcore's programs import beside PopTorch. The launcher gives them names."""

from staticflow._launcher import get_world_size


def require_one_process(package: str) -> None:
    if (size := get_world_size()) > 1:
        raise NotImplementedError(
            f"staticflow's {package} serves one process, but this job has {size}; start the "
            "program alone, and use Options.replicationFactor"
        )
