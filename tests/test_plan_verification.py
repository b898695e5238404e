"""A manifest that is wrong in any way, under correct checksums, gives a clean error or runs."""

import contextlib
import faulthandler
import random
import resource
import sys
import warnings

import numpy as np
from google.protobuf.descriptor import FieldDescriptor

import staticflow as paddle
from staticflow import nn
from staticflow.formats.plans import container
from staticflow.formats.plans.vocabulary import primitives
from tests.model_support import Model, on, strategy
from tests.test_plans import PlanTestCase, python, run

NUMBERS = [0, 1, 2, 3, 7, -1, -2, 64, 10**6, 2**31 - 1, 2**31, 2**40, 2**62, -(2**62)]
WORDS = ["", "x", "mk", "kk", "float64", "int64", "bool", "float16", "object", "{}", "[]"]


def small_model(x, y):
    with on(0):
        image = nn.MaxPool2D(2, 1)(nn.Conv2D(1, 2, 2, padding=1)(x.reshape([-1, 1, 3, 4])))
        rows, _ = nn.SimpleRNN(4, 2)(nn.functional.dropout(image).reshape([-1, 6, 4])[:, ::3])
    with on(1):
        x = rows.flatten(1) + nn.Embedding(5, 4)(y)
        return paddle.static.nn.cond(x.sum() > 0, lambda: x * x, lambda: paddle.sort(x)).mean()


def places_in(message):
    """Yield each field that is set, or could be, as its message and its descriptor."""
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        is_list = hasattr(value, "append")
        if field.type != FieldDescriptor.TYPE_MESSAGE:
            if not field.containing_oneof or message.HasField(field.name):
                yield message, field
        elif is_list:
            yield message, field
            for item in value:
                yield from places_in(item)
        elif message.HasField(field.name):
            yield from places_in(value)


def mutate(message, field, rng):
    def other(old):
        if isinstance(old, str):
            return rng.choice(sorted(primitives()) if field.name == "primitive" else WORDS)
        if isinstance(old, bytes):
            return rng.randbytes(rng.choice([0, 1, len(old)]))
        return not old if isinstance(old, bool) else rng.choice([old - 1, old + 1, *NUMBERS])

    value = getattr(message, field.name)
    with contextlib.suppress(ValueError):  # The number does not fit the field.
        if not hasattr(value, "append"):
            setattr(message, field.name, other(value))
        elif value:
            position, choice = rng.randrange(len(value)), rng.randrange(3)
            if choice == 0:
                del value[position]
            elif choice == 1 or field.type == FieldDescriptor.TYPE_MESSAGE:
                value.append(value[position])
            else:
                value[position] = other(value[position])


def try_mutants(path, seed, count):
    """Runs in a child, so that a crash or a runaway allocation cannot take the suite down."""
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    with open(path, "rb") as stream:
        original, tensors = container.read(stream)
    del original.tensors[:]
    rng, ran = random.Random(seed), 0
    for number in range(count):
        faulthandler.dump_traceback_later(120, exit=True)
        manifest = type(original).FromString(original.SerializeToString())
        by_field = {}
        for message, field in places_in(manifest):
            by_field.setdefault(field.full_name, []).append((message, field))
        name = rng.choice([*by_field, *["staticflow.plan.Attribute.integer"] * 10])
        mutate(*rng.choice(by_field[name]), rng)
        print(number, name, file=sys.stderr)
        with open(f"{path}.mutant", "wb") as stream:
            container.write(stream, manifest, tensors)
        try:
            program = paddle.load_plan(f"{path}.mutant")
        except (ValueError, MemoryError):
            continue
        with contextlib.suppress(ValueError, MemoryError, IndexError, ZeroDivisionError):
            types = program._types.items()
            run(program, {k: np.ones((program._count, *x.shape), x.dtype) for k, x in types})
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
            for message, field in places_in(manifest):
                if field.name == "text" and message.text == "erfinv":
                    message.text = "seterr"
            stream.seek(0)
            container.write(stream, manifest, tensors)
        with self.assertRaisesRegex(ValueError, "'seterr' is not one of"):
            paddle.load_plan(self.path)

    def test_mutants_are_refused_or_run(self):
        save_small_model(self.path)
        code = f"import sys, {__name__} as t; t.try_mutants(sys.argv[1], 0, 120)"
        child = python(code, self.path)
        ran = child.communicate()[0]
        self.assertEqual(child.returncode, 0)
        self.assertIn(int(ran.split()[-1]), range(10, 80))
