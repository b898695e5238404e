"""Compare the kernels with the NumPy oracle on random programs and shapes, between guard pages."""

from __future__ import annotations

import argparse
import collections
import os
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection

from staticflow._system.processes import worker_context
from tools.fuzz.comparison import Verdict, check

PROGRAMS_PER_PROCESS = 500
PATIENCE_SECONDS = 300


def _work(seeds: range, results: Connection) -> None:
    for seed in seeds:
        try:
            results.send(check(seed))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            results.send(f"{type(error).__name__} in {place.name}: {error}")


def outcomes(seeds: range) -> Iterator[tuple[int, Verdict | str]]:
    """Yield a verdict or a fault for each seed. A child does the work, since a guard kills."""
    context = worker_context()
    while seeds:
        share, (reader, writer) = seeds[:PROGRAMS_PER_PROCESS], context.Pipe(duplex=False)
        child = context.Process(target=_work, args=(share, writer), daemon=True)
        child.start()
        writer.close()
        for seed in share:
            seeds = seeds[1:]
            if not reader.poll(PATIENCE_SECONDS):
                child.kill()
            try:
                yield seed, reader.recv()
            except EOFError:
                child.join()
                yield seed, f"the process ended with status {child.exitcode}"
                break
        child.join()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--show", type=int, metavar="SEED", help="print and check one program")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ.setdefault("STATICFLOW_NUM_THREADS", "2")
    seeds = range(arguments.start, arguments.start + arguments.count)
    tally: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["STATICFLOW_CACHE_DIR"] = cache
        if arguments.show is not None:
            print("The backends", check(arguments.show, show=True).value)
            return
        for seed, outcome in outcomes(seeds):
            tally[outcome.value if isinstance(outcome, Verdict) else "fail"] += 1
            if not isinstance(outcome, Verdict):
                print(f"seed {seed}: {outcome}", flush=True)
            if seed == seeds[-1] or tally.total() % PROGRAMS_PER_PROCESS == 0:
                counts = ", ".join(f"{count} {what}" for what, count in tally.most_common())
                print(f"seeds {seeds[0]} to {seed}: {counts}", flush=True)
    sys.exit(bool(tally["fail"]))


if __name__ == "__main__":
    main()
