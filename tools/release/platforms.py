"""Run the demo and the tests of kernels and files on Windows or on Arm, from x86-64 Debian.

    python tools/release/platforms.py windows|arm [demo] [kernels] [files] [fuzz]
    python tools/release/platforms.py windows|arm --python ARGUMENT...

Wine runs Windows's Python, and QEMU runs that of Linux on AArch64. Install them, and micromamba:

    apt-get install wine wine64 qemu-user-static libc6-arm64-cross

The first run downloads that Python and the dependencies into the user's cache directory.
"""

import argparse
import configparser
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import platformdirs

ROOT = Path(__file__).resolve().parents[2]
VERSION = "3.11"
CHECKS = {
    "demo": "-m staticflow demo",
    "kernels": "-m pytest tests/engine/backends tests/engine/llvm",
    "files": "-m pytest tests/engine/formats tests/engine/test_system.py tests/api/test_io.py",
    "fuzz": "-m tools.fuzz --count 200",
}


def under_qemu(home: Path) -> list[str | Path]:
    """Python takes this script for its own executable, and so can start other Pythons."""
    script, real = home / "python/bin/emulated", home / f"python/bin/python{VERSION}"
    machine = ["qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"]
    command = shlex.join([*machine, "-0", str(script), str(real)])
    if not script.exists():  # Another run may be executing it.
        script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        script.chmod(0o755)
    return [script]


def under_wine(home: Path) -> list[str | Path]:
    prefix = home / "wine"
    settings = {
        "WINEPREFIX": prefix,
        "WINEDEBUG": "-all",
        "WINEPATH": f"Z:{home}/python/Library/bin",
        # Microsoft's C runtime comes with Python, and has what NumPy misses in Wine's. Nothing
        # may open a window, to install .NET or to debug a crash.
        "WINEDLLOVERRIDES": "ucrtbase=native,builtin;mscoree,mshtml,winedbg.exe=",
    }
    wine = ["env", *(f"{name}={value}" for name, value in settings.items()), "wine"]
    if not prefix.exists():
        subprocess.run([*wine, "winecfg", "-v", "win10"], check=True)
    return [*wine, home / "python/python.exe"]


class Platform(NamedTuple):
    emulator: str
    conda_name: str
    wheel_tags: list[str]
    extra_wheels: list[str]
    site_packages: str
    python: Callable[[Path], list[str | Path]]


PLATFORMS = {
    "arm": Platform(
        "qemu-aarch64-static",
        "linux-aarch64",
        [f"manylinux_2_{minor}_aarch64" for minor in range(17, 35)],
        [],
        f"lib/python{VERSION}/site-packages",
        under_qemu,
    ),
    "windows": Platform(
        "wine",
        "win-64",
        ["win_amd64"],
        # pip overlooks that Windows needs the first. Later safetensors need what Wine 8 lacks.
        ["colorama", "safetensors==0.4.2"],
        "Lib/site-packages",
        under_wine,
    ),
}


def install(platform: Platform, home: Path) -> None:
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    wanted = setup["options"]["install_requires"].strip().splitlines()
    wanted += ["mpmath", "pytest", *platform.extra_wheels]
    receipt = home / "installed.txt"
    if receipt.exists() and receipt.read_text().splitlines() == wanted:
        return
    conda = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
    conda += ["--platform", platform.conda_name, "--prefix", str(home / "python")]
    subprocess.run([*conda, f"python={VERSION}"], check=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    pip += [f"--python-version={VERSION}", *(f"--platform={x}" for x in platform.wheel_tags)]
    pip += ["--upgrade", "--target", str(home / "python" / platform.site_packages)]
    subprocess.run([*pip, *wanted], check=True)
    receipt.write_text("\n".join(wanted))


def passes(command: list[str | Path]) -> bool:
    """Give it pipes, since Python under Wine can use neither a terminal nor a plain file."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "STATIC"))}
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment | {"PYTHONUNBUFFERED": "1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as child:
        while output := child.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    return not child.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("platform", choices=PLATFORMS)
    parser.add_argument("checks", nargs="*", help=f"some of {', '.join(CHECKS)}; by default, all")
    parser.add_argument("--python", nargs=argparse.REMAINDER, help="run Python with these instead")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(CHECKS):
        parser.error(f"choose among {', '.join(CHECKS)}, not {min(unknown)}")
    platform = PLATFORMS[arguments.platform]
    for program in platform.emulator, "micromamba":
        shutil.which(program) or parser.error(f"{program} is not installed")
    home = platformdirs.user_cache_path("staticflow") / "platforms" / arguments.platform
    install(platform, home)
    python = platform.python(home)
    runs = {name: CHECKS[name].split() for name in arguments.checks or CHECKS}
    if arguments.python:
        runs = {"python": arguments.python}
    if failed := [name for name, words in runs.items() if not passes([*python, *words])]:
        sys.exit(f"Failed on {arguments.platform}: {', '.join(failed)}")


if __name__ == "__main__":
    main()
