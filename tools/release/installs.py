"""Install the last commit as a wheel, as an sdist and from a git URL, and run the demo on each.

    python tools/release/installs.py [--python PYTHON] [wheel] [sdist] [git]

Each gets a new environment and kernel cache outside the checkout, and a PATH that holds only git,
so no C compiler. The wheel also gets the `torch` extra, and trains under `torch.compile`. It
downloads the dependencies, and takes a few minutes.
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
FINDS_THE_BACKEND = """
from importlib.metadata import entry_points
(backend,) = entry_points(group="torch_dynamo_backends", name="staticflow")
"""
TRAINS_UNDER_TORCH = """
import sys, torch
layer, x = torch.nn.Linear(4, 3), torch.randn(5, 4)
assert "staticflow" not in sys.modules
losses = [f(x).tanh().sum() for f in (layer, torch.compile(layer, backend="staticflow"))]
torch.testing.assert_close(*[torch.autograd.grad(loss, layer.weight) for loss in losses])
assert "staticflow._engine.runtime.split_step" in sys.modules
"""


def run(folder: Path, *command: str | Path) -> str:
    """Return what the command prints, or end with it if the command fails."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "STATICFLOW"))}
    own = {"PATH": str(folder / "bin"), "STATICFLOW_CACHE_DIR": str(folder / "kernels")}
    done = subprocess.run(command, cwd=folder, env=inherited | own, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nFailed: {' '.join(map(str, command))}")
    return done.stdout


def make_environment(python: str, folder: Path, requirement: str) -> Path:
    """Return the folder of its commands, which is not on the PATH."""
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/git").symlink_to(shutil.which("git") or sys.exit("git is not on the PATH"))
    run(folder, python, "-m", "venv", "venv")
    run(folder, folder / "venv/bin/pip", "install", "--no-compile", requirement)
    return folder / "venv/bin"


def make_sources(python: str, folder: Path, clone: Path) -> dict[str, str]:
    """The wheel is built from the sdist, so it lacks whatever that does."""
    commands = make_environment(python, folder, "build")
    run(folder, "git", "clone", ROOT, clone)
    run(folder, commands / "python", "-m", "build", "--outdir", ".", clone)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel.as_uri(), "sdist": sdist.as_uri(), "git": f"git+{clone.as_uri()}"}


def check(python: str, folder: Path, clone: Path, source: str, with_torch: bool) -> str:
    requirement = f"staticflow[torch] @ {source}" if with_torch else source
    commands = make_environment(python, folder, requirement)
    (package,) = folder.glob("venv/lib/*/site-packages/staticflow")
    committed = run(folder, "git", "-C", clone / "staticflow", "ls-files")
    if missing := [name for name in committed.splitlines() if not (package / name).exists()]:
        sys.exit(f"{source} does not install {', '.join(missing)}")
    report = run(folder, commands / "staticflow", "demo", "-o", "digits.sfplan")
    run(folder, commands / "staticflow", "inspect", "digits.sfplan")
    accuracy = re.search(r"accuracy.*?([\d.]+)%", report)
    if not accuracy or float(accuracy[1]) < LEAST_ACCURACY:
        sys.exit(f"{report}\nThe demo from {source} did not reach {LEAST_ACCURACY}%")
    run(folder, commands / "python", "-c", TRAINS_UNDER_TORCH if with_torch else FINDS_THE_BACKEND)
    backend = "gave eager's gradients" if with_torch else "is registered"
    return f"the demo reached {accuracy[1]}%, and the back end of torch.compile {backend}"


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
            outcome = check(python, Path(scratch, kind), clone, sources[kind], kind == "wheel")
            print(f"{kind}: {outcome}", flush=True)


if __name__ == "__main__":
    main()
