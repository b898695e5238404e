"""What Paddle scripts call to manage a chip."""

from __future__ import annotations

import functools


class IpuBackend:
    """A chip's session. Virtual IPUs work on the scope itself, so it has nothing to do."""

    @staticmethod
    @functools.cache
    def get_instance() -> IpuBackend:
        """Return the one backend."""
        return IpuBackend()

    def weights_to_host(self) -> None:
        """Do nothing: the scope is always current."""

    def detach(self) -> None:
        """Do nothing: no device is held."""

    def reset(self) -> None:
        """Do nothing: compiled programs are independent of one another."""
