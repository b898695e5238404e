"""Install the last commit as a wheel, as an sdist and from a git URL, and run the demo on each.

    python tools/release/installs.py [--python PYTHON] [wheel] [sdist] [git]

Each gets a new environment and kernel cache outside the checkout, and a PATH that holds only git,
so no C compiler. It downloads the dependencies, and takes a few minutes.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
KINDS = ("wheel", "sdist", "git")
LEAST_ACCURACY = 97


def run(folder: Path, *command: str | Path) -> str:
    """Return what the command prints, or end with it if the command fails."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "STATICFLOW"))}
    own = {"PATH": str(folder / "bin"), "STATICFLOW_CACHE_DIR": str(folder / "kernels")}
    done = subprocess.run(command, cwd=folder, env=inherited | own, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nFailed: {' '.join(map(str, command))}")
    return done.stdout


def make_environment(python: str, folder: Path, requirement: str | Path) -> Path:
    """Return the folder of its commands, which is not on the PATH."""
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/git").symlink_to(shutil.which("git") or sys.exit("git is not on the PATH"))
    run(folder, python, "-m", "venv", "venv")
    run(folder, folder / "venv/bin/pip", "install", "--no-compile", requirement)
    return folder / "venv/bin"


def make_sources(python: str, folder: Path, clone: Path) -> dict[str, str | Path]:
    """The wheel is built from the sdist, so it lacks whatever that does."""
    commands = make_environment(python, folder, "build")
    run(folder, "git", "clone", ROOT, clone)
    run(folder, commands / "python", "-m", "build", "--outdir", ".", clone)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}


def check(python: str, folder: Path, clone: Path, source: str | Path) -> str:
    commands = make_environment(python, folder, source)
    (package,) = folder.glob("venv/lib/*/site-packages/staticflow")
    committed = run(folder, "git", "-C", clone / "staticflow", "ls-files")
    if missing := [name for name in committed.splitlines() if not (package / name).exists()]:
        sys.exit(f"{source} does not install {', '.join(missing)}")
    report = run(folder, commands / "staticflow", "demo", "-o", "digits.sfplan")
    run(folder, commands / "staticflow", "inspect", "digits.sfplan")
    accuracy = re.search(r"accuracy.*?([\d.]+)%", report)
    if not accuracy or float(accuracy[1]) < LEAST_ACCURACY:
        sys.exit(f"{report}\nThe demo from {source} did not reach {LEAST_ACCURACY}%")
    return f"the demo reached {accuracy[1]}%"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kinds", nargs="*", help=f"some of {', '.join(KINDS)}; by default, all")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    arguments = parser.parse_args()
    if unknown := set(arguments.kinds) - set(KINDS):
        parser.error(f"choose among {', '.join(KINDS)}, not {min(unknown)}")
    found = shutil.which(arguments.python) or parser.error(f"cannot run {arguments.python}")
    # A version manager's shim needs the PATH, so ask for the real interpreter while there is one.
    ask = [found, "-c", "import sys; print(sys.executable)"]
    python = subprocess.check_output(ask, text=True).strip()
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")
        sources = make_sources(python, Path(scratch, "build"), clone)
        for kind in dict.fromkeys(arguments.kinds or KINDS):
            print(f"{kind}: {check(python, Path(scratch, kind), clone, sources[kind])}", flush=True)


if __name__ == "__main__":
    main()
