"""A damaged file of any format is refused with a clean error, or loads as something that works.

For a longer search: python -m tests.engine.formats.test_file_mutations SEED COUNT
"""

import collections
import contextlib
import faulthandler
import functools
import json
import random
import shutil
import subprocess
import sys
import tempfile
import traceback
import unittest
import warnings
from pathlib import Path

import numpy as np

import staticflow as paddle
from staticflow import static
from staticflow._engine.formats.npz import read_npz
from staticflow._engine.formats.program_pb2 import ProgramDesc
from staticflow._engine.strategy.data import strategy_from
from staticflow.cli.sources import saved_model
from staticflow.cli.strategies import read_options
from tests.support.models import Model, environment, noisy, strategy
from tests.support.mutation import mutated_bytes, mutated_json, mutated_message
from tests.support.paddle_files import GOLDEN, save_again
from tests.support.sweeps import sweep
from tests.support.systems import cap_memory

MEMORY_CAP = 4 << 30
SECONDS_PER_MUTANT = 120
REFUSALS = ValueError, NotImplementedError
FAILED_RUNS = *REFUSALS, IndexError, ZeroDivisionError, MemoryError

mutated_program = functools.partial(mutated_message, ProgramDesc)


def use_model(path):
    model = saved_model(str(path))
    with np.load(path.with_suffix(".npz")) as arrays, contextlib.suppress(*FAILED_RUNS):
        feed = dict.fromkeys(model.feeds, arrays["x0"])
        if model.program.num_blocks == 1:
            static.Executor().run(model.program, feed, model.fetches, scope=model.scope)
        else:  # A valid loop may never end.
            shapes = {name: x.shape for name, x in feed.items()}
            model.compiled(strategy_from({"is_training": False}), shapes)


def formats(folder):
    """Write samples, and return each format's files, its reader and the ways to damage it."""
    shutil.copytree(GOLDEN, folder, dirs_exist_ok=True)
    model = Model(noisy, paddle.optimizer.Adam)
    with static.scope_guard(model.scope):
        static.save(model.main, folder / "ours", protocol=2)
        paddle.save(model.main.state_dict(), folder / "state.safetensors")
        paddle.save({"a": [np.eye(2), (1.5, "x", {3})], 2: np.int8(4)}, folder / "plain.pdparams")
        paddle.save(np.eye(3), folder / "tensor", use_binary_format=True)
    save_again(folder / "2/attention", folder / "2/again")
    shutil.copy(folder / "2/attention.npz", folder / "2/again.npz")
    paddle.save_plan(model.compile(strategy(ipus=2)).program, folder / "model.sfplan")
    np.savez_compressed(folder / "feed.npz", x=np.eye(3), y=np.arange(4))
    options = {"num_ipus": 2, "accumulate_outer_fragment": {"2": [1]}, "engine_options": {"a": "b"}}
    (folder / "strategy.json").write_text(json.dumps({"options": options, "loss_scaling": 2.0}))
    (folder / "strategy.toml").write_text(
        "loss_scaling = 2.0 # A remark.\n[options]\nnum_ipus = 2\n"
    )

    def read_strategy(path):
        strategy_from(read_options(path))

    return {
        "pickle": ("**/*.pdparams", paddle.load, [mutated_bytes]),
        "checkpoint": ("ours.pdopt", lambda x: static.load(model.main, x), [mutated_bytes]),
        "safetensors": ("*.safetensors", paddle.load, [mutated_bytes]),
        "tensor": ("tensor", paddle.load, [mutated_bytes]),
        "weights": ("*/*.pdiparams", use_model, [mutated_bytes]),
        "training program": ("ours.pdmodel", paddle.load, [mutated_bytes, mutated_program]),
        "program": ("2/*.pdmodel", use_model, [mutated_bytes, mutated_program]),
        "Paddle 3 program": ("3/*.json", use_model, [mutated_bytes, mutated_json]),
        "plan": ("*.sfplan", paddle.load_plan, [mutated_bytes]),
        "npz": ("*.npz", lambda x: read_npz(str(x)), [mutated_bytes]),
        "JSON strategy": ("*.json", read_strategy, [mutated_bytes, mutated_json]),
        "TOML strategy": ("*.toml", read_strategy, [mutated_bytes]),
    }


def try_mutants(folder, seed, count):
    """Count outcomes by format. Any but a clean one is also shown, with what brings it back."""
    outcomes = collections.defaultdict(collections.Counter)
    for name, (pattern, read, mutators) in formats(folder).items():
        paths = sorted(folder.glob(pattern))
        for number in range(count):
            faulthandler.dump_traceback_later(SECONDS_PER_MUTANT, exit=True)
            rng = random.Random(f"{seed} {name} {number}")
            path = rng.choice(paths)
            original = path.read_bytes()
            path.write_bytes(rng.choice(mutators)(original, rng))
            try:
                read(path)
                outcome = "loaded"
            except Exception as error:
                is_clean = isinstance(error, REFUSALS) and str(path.with_suffix("")) in str(error)
                outcome = "refused" if is_clean else "unclean"
                if not is_clean:
                    print(f"{name} {number}:", traceback.format_exc(-3), file=sys.stderr)
            outcomes[name][outcome] += 1
            path.write_bytes(original)
    return outcomes


class MutationTest(unittest.TestCase):
    @sweep
    def test_mutants_of_each_format(self):
        """A child does the work, so that a crash or a runaway allocation is only a failure."""
        with environment(BACKEND="reference"):
            child = subprocess.run(
                [sys.executable, "-m", "tests.engine.formats.test_file_mutations", "0", "150"],
                cwd=Path(__file__).parents[3],
                capture_output=True,
                text=True,
            )
        self.assertEqual(child.returncode, 0, child.stderr)
        for name, outcomes in json.loads(child.stdout).items():
            with self.subTest(name):
                self.assertNotIn("unclean", outcomes, child.stderr)
                self.assertIn("refused", outcomes)
                self.assertEqual("loaded" in outcomes, name != "plan")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    faulthandler.enable()
    cap_memory(MEMORY_CAP)
    with tempfile.TemporaryDirectory() as work:
        print(json.dumps(try_mutants(Path(work), *map(int, sys.argv[1:]))))
