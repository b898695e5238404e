"""What `launch` has mpiexec start: it prepares a rank's process, and then becomes the script."""

from __future__ import annotations

import os
import sys

from staticflow._launcher import get_rank
from staticflow._system.processes import become
from staticflow.distributed.launch.jobs import set_paddles_variables


def main(logs: str, *script: str) -> None:
    set_paddles_variables()
    if logs and get_rank():
        os.makedirs(logs, exist_ok=True)
        with open(os.path.join(logs, f"workerlog.{get_rank()}"), "ab") as log:
            for stream in sys.stdout, sys.stderr:
                os.dup2(log.fileno(), stream.fileno())
    become([sys.executable, "-u", "-m", "staticflow", "run", *script])


if __name__ == "__main__":
    main(*sys.argv[1:])
