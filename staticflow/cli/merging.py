"""`staticflow merge`: joins the parts of a checkpoint."""

from __future__ import annotations

import argparse
import json

from staticflow._engine.diagnostics.units import scaled
from staticflow._engine.formats import shard_files, sharded_checkpoints
from staticflow._engine.formats.files import as_path
from staticflow.cli.text import printable


def main(arguments: argparse.Namespace) -> None:
    shards = shard_files.read_manifest(arguments.folder)
    files = sharded_checkpoints.merge(shards, as_path(arguments.output))
    count, nbytes = len(shards.tensors), sum(x.type.nbytes for x in shards.tensors.values())
    if arguments.json:
        print(json.dumps({"files": files, "tensors": count, "bytes": nbytes}, indent=2))
    else:
        print(printable(f"Wrote {count} tensors, {scaled(nbytes, 'B')}, to {' and '.join(files)}"))
