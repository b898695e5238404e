"""Makes hosts out of network namespaces, and starts MPI jobs over TCP between them.

It needs Linux, root and iproute2, and for a delay also vde-switch and vde-wirefilter. The hosts
have no route to anything but each other.

    with hosts(2, delay_ms=5) as network:
        subprocess.run(network.mpiexec("mpiexec") + [sys.executable, "train.py"])
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

_SUBNET = "10.77.0"
_REMOTE_SHELL = """#!/bin/sh
# Stands in for ssh. A host's name is its address, so that no name needs looking up.
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec "{prefix}-${{host##*.}}" unshare --uts sh -c "hostname $host; $*"
"""


class Network:
    """Hosts on one switch. Host `i` runs rank `i`, and the first also runs `mpiexec`."""

    def __init__(self, folder: Path, count: int) -> None:
        self.addresses = [f"{_SUBNET}.{host + 1}" for host in range(count)]
        self._folder, self._switch = folder, f"{folder.name}-switch"
        self._hosts = [f"{folder.name}-{host + 1}" for host in range(count)]
        self._made: list[str] = []
        self._filters: list[subprocess.Popen[bytes]] = []
        self._shell = folder / "remote-shell"

    def build(self, delay_ms: float) -> None:
        self._shell.write_text(_REMOTE_SHELL.format(prefix=self._folder.name))
        self._shell.chmod(0o700)
        for name in self._switch, *self._hosts:
            subprocess.run(["ip", "netns", "add", name], check=True)
            self._made.append(name)
        _ip(self._switch, "link add switch up type bridge")
        for host, name in enumerate(self._hosts):
            _ip(self._switch, f"link add port{host} up type veth peer eth0 netns {name}")
            _ip(name, f"address add {self.addresses[host]}/24 dev eth0")
            _ip(name, "link set eth0 up", "link set lo up")
            plug = self._delayed(host, delay_ms) if host and delay_ms else f"port{host}"
            _ip(self._switch, f"link set {plug} master switch")

    def _delayed(self, host: int, delay_ms: float) -> str:
        """Return the far end of a delay on the host's port. Not every kernel has netem."""
        near, far, hub = f"near{host}", f"far{host}", self._folder / f"hub{host}"
        _ip(self._switch, f"link add bridge{host} up type bridge")
        for tap in near, far:
            _ip(self._switch, f"tuntap add {tap} mode tap", f"link set {tap} up")
        _ip(self._switch, *[f"link set {x} master bridge{host}" for x in (f"port{host}", near)])
        self._start_filter("vde_switch", "--hub", "--tap", near, "--sock", str(hub))
        while not (hub / "ctl").exists():
            if self._filters[-1].poll() is not None:
                raise RuntimeError("vde_switch has not started")
            time.sleep(0.02)
        self._start_filter("wirefilter", "-v", f"{hub}:tap://{far}", "-d", f"{delay_ms:g}")
        return far

    def _start_filter(self, *command: str) -> None:
        """Both programs end when their input does, so each gets a pipe that stays open."""
        inside, quiet = ["ip", "netns", "exec", self._switch, *command], subprocess.DEVNULL
        self._filters.append(
            subprocess.Popen(inside, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
        )

    def mpiexec(self, launcher: str = "mpiexec") -> list[str]:
        """Return the start of a command that runs a rank on each host, with MPICH or Open MPI."""
        path, names = Path(shutil.which(launcher) or launcher), ",".join(self.addresses)
        if is_mpich(launcher):
            variables = ["MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=tcp"]
            options = f"-launcher rsh -launcher-exec {self._shell} -iface eth0 -hosts {names}"
        else:
            variables = [f"MPI4PY_LIBMPI={path.parents[1] / 'lib' / 'libmpi.so.40'}"]
            variables += [  # So a daemon soon ends, once it has lost the launcher.
                f"PRTE_MCA_{prefix}_keepalive_{setting}"
                for prefix in ("oob_tcp", "prte")
                for setting in ("time=10", "intvl=2", "probes=3")
            ]
            options = (
                f"--allow-run-as-root --mca plm_rsh_agent {self._shell} --host {names} "
                "--mca pml ob1 --mca btl tcp,self --bind-to none -x MPI4PY_LIBMPI"
            )
        first = ["ip", "netns", "exec", self._hosts[0], "unshare", "--uts", "sh", "-c"]
        first += [f'hostname {self.addresses[0]}; exec "$@"', "sh", "env", *variables]
        return [*first, str(path), *options.split(), "-n", str(len(self._hosts))]

    def cut(self, host: int) -> None:
        """Drop all of a host's packets. As when a switch fails, neither end is told."""
        _ip(self._switch, f"link set port{host} nomaster")

    def give_up_sooner(self) -> None:
        """Have TCP resend for about 12 seconds instead of 15 minutes."""
        for name in self._hosts:
            setting = "echo 5 > /proc/sys/net/ipv4/tcp_retries2"
            subprocess.run(["ip", "netns", "exec", name, "sh", "-c", setting], check=True)

    def sent_bytes(self, host: int) -> int:
        command = ["ip", "-n", self._hosts[host], "-json", "-stats", "link", "show", "eth0"]
        return int(json.loads(subprocess.check_output(command))[0]["stats64"]["tx"]["bytes"])

    def processes(self) -> list[int]:
        """Return what is running on the hosts."""
        return [x for name in self._hosts for x in _processes_in(name)]

    def remove(self) -> None:
        for name in self._made:
            for process in _processes_in(name):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, signal.SIGKILL)
            subprocess.run(["ip", "netns", "delete", name], check=True)
        for started in self._filters:
            started.communicate()


@contextlib.contextmanager
def hosts(count: int = 2, delay_ms: float = 0) -> Iterator[Network]:
    """Each link but the first host's takes `delay_ms` in either direction."""
    needed = ["ip", "unshare", *(["vde_switch", "wirefilter"] if delay_ms else [])]
    if missing := [x for x in needed if not shutil.which(x)]:
        raise RuntimeError(f"test hosts need these programs: {', '.join(missing)}")
    with tempfile.TemporaryDirectory(prefix="staticflow-") as folder:
        network = Network(Path(folder), count)
        try:
            network.build(delay_ms)
            yield network
        finally:
            network.remove()


def is_mpich(launcher: str) -> bool:
    return b"HYDRA" in subprocess.run([launcher, "--version"], capture_output=True).stdout


def _ip(namespace: str, *commands: str) -> None:
    for command in commands:
        subprocess.run(["ip", "-n", namespace, *command.split()], check=True)


def _processes_in(namespace: str) -> list[int]:
    return [int(x) for x in subprocess.check_output(["ip", "netns", "pids", namespace]).split()]
