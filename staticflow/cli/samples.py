"""The feed of one run, for the commands that study a strategy."""

from __future__ import annotations

import argparse
import math

import numpy as np

from staticflow._engine.formats.npz import read_npz
from staticflow._engine.graph import Array, known, shapes_agree
from staticflow._engine.runtime.compilation import with_rows
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of


def sample_feed(arguments: argparse.Namespace, compiled: IpuProgram) -> dict[str, Array]:
    """Take the first rows of the `--feed` file, or else make some up."""
    compilation = compilation_of(compiled)
    types, count = compilation.types, compilation.count
    if arguments.feed:
        feed = read_npz(arguments.feed)
        for name in types.keys() & feed.keys():
            first, row = types[name].shape[:1], types[name].shape[1:]
            if feed[name].ndim and known(*first) and shapes_agree(feed[name].shape[1:], row):
                feed[name] = feed[name][: count * math.prod(first)]
        return feed
    rows = compilation.strategy.get_option("micro_batch_size")
    types = {name: with_rows(type, rows) for name, type in types.items()}
    for name, type in types.items():
        if not known(*type.shape):
            raise ValueError(f"input '{name}' is {type}; give its sizes with --shape or --feed")
    # Numbers from 0 to 1 pass for probabilities, pixels, tokens, labels and masks alike.
    random, feed = np.random.default_rng(arguments.seed % 2**64), {}
    for name, type in types.items():
        shape = count, *type.shape
        numbers = random.random(shape) if type.is_float else random.integers(2, size=shape)
        feed[name] = numbers.astype(type.dtype)
    return feed
