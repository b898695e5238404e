"""A manifest that is wrong in any way, under correct checksums, gives a clean error or runs."""

import contextlib
import faulthandler
import random
import sys
import warnings

import numpy as np

import staticflow as paddle
from staticflow import nn
from staticflow._engine.formats.plans import container
from staticflow._engine.formats.plans.vocabulary import primitives
from staticflow._engine.runtime.ipu_program import compilation_of
from tests.engine.formats.test_plans import PlanTestCase, python, run
from tests.support.models import Model, on, strategy
from tests.support.mutation import fields_of, mutate_field
from tests.support.sweeps import sweep
from tests.support.systems import cap_memory

WORDS = ["", "x", "mk", "kk", "float64", "int64", "bool", "float16", "object", "{}", "[]"]


def small_model(x, y):
    with on(0):
        image = nn.MaxPool2D(2, 1)(nn.Conv2D(1, 2, 2, padding=1)(x.reshape([-1, 1, 3, 4])))
        rows, _ = nn.SimpleRNN(4, 2)(nn.functional.dropout(image).reshape([-1, 6, 4])[:, ::3])
    with on(1):
        x = rows.flatten(1) + nn.Embedding(5, 4)(y)
        return paddle.static.nn.cond(x.sum() > 0, lambda: x * x, lambda: paddle.sort(x)).mean()


def try_mutants(path, seed, count):
    """Runs in a child, so that a crash or a runaway allocation cannot take the suite down."""
    warnings.simplefilter("ignore")
    cap_memory(4 << 30)
    with open(path, "rb") as stream:
        original, tensors = container.read(stream)
    del original.tensors[:]
    rng, ran = random.Random(seed), 0
    for number in range(count):
        faulthandler.dump_traceback_later(120, exit=True)
        manifest = type(original).FromString(original.SerializeToString())
        places = fields_of(manifest)
        sizes = [x for x in places if x.full_name == "staticflow.plan.Attribute.integer"]
        field = rng.choice([*places, *sizes * 10])
        words = sorted(primitives()) if field.name == "primitive" else WORDS
        mutate_field(rng.choice(places[field]), field, words, rng)
        print(number, field.full_name, file=sys.stderr)
        with open(f"{path}.mutant", "wb") as stream:
            container.write(stream, manifest, tensors)
        try:
            program = paddle.load_plan(f"{path}.mutant")
        except (ValueError, MemoryError):
            continue
        with contextlib.suppress(ValueError, MemoryError, IndexError, ZeroDivisionError):
            types = compilation_of(program).types.items()
            run(
                program,
                {k: np.ones((compilation_of(program).count, *x.shape), x.dtype) for k, x in types},
            )
            ran += 1
    print(ran)


def save_small_model(path):
    options = strategy(ipus=2, pipelined=True, A=3, R=2, rows=2)
    paddle.save_plan(Model(small_model).compile(options).program, path)


class MutationTest(PlanTestCase):
    def test_a_file_cannot_choose_what_python_calls(self):
        self.saved(Model(lambda x, y: paddle.erfinv(x), None).compile(strategy()).program)
        with open(self.path, "r+b") as stream:
            manifest, tensors = container.read(stream)
            del manifest.tensors[:]
            for field, messages in fields_of(manifest).items():
                for message in messages:
                    if field.name == "text" and message.text == "erfinv":
                        message.text = "seterr"
            stream.seek(0)
            container.write(stream, manifest, tensors)
        with self.assertRaisesRegex(ValueError, "'seterr' is not one of"):
            paddle.load_plan(self.path)

    @sweep
    def test_mutants_are_refused_or_run(self):
        save_small_model(self.path)
        code = f"import sys, {__name__} as t; t.try_mutants(sys.argv[1], 0, 120)"
        child = python(code, self.path)
        ran = child.communicate()[0]
        self.assertEqual(child.returncode, 0)
        self.assertIn(int(ran.split()[-1]), range(10, 80))
