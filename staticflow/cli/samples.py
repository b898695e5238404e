"""The feed of one run, for the commands that study a strategy."""

from __future__ import annotations

import argparse
import math

import numpy as np

from staticflow._engine.formats.npz import read_npz
from staticflow._engine.graph import Array
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of


def sample_feed(arguments: argparse.Namespace, compiled: IpuProgram) -> dict[str, Array]:
    """Take the first rows of the `--feed` file, or else make some up."""
    types, count = compilation_of(compiled).types, compilation_of(compiled).count
    if arguments.feed:
        feed = read_npz(arguments.feed)
        for name in types.keys() & feed.keys():
            rows, row = count * math.prod(types[name].shape[:1]), types[name].shape[1:]
            if feed[name].ndim and feed[name].shape[1:] == row:
                feed[name] = feed[name][:rows]
        return feed
    # Numbers from 0 to 1 pass for probabilities, pixels, tokens, labels and masks alike.
    random, feed = np.random.default_rng(arguments.seed % 2**64), {}
    for name, type in types.items():
        shape = count, *type.shape
        numbers = random.random(shape) if type.is_float else random.integers(2, size=shape)
        feed[name] = numbers.astype(type.dtype)
    return feed
