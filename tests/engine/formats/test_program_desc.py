"""Programs survive the trip through ProgramDesc bytes, and damaged bytes are refused."""

import importlib.util
import runpy
import tempfile
import unittest
from pathlib import Path

import numpy as np

import staticflow as paddle
from staticflow._engine.formats import attributes, program_pb2
from staticflow._engine.formats.program_desc import parse, serialize
from staticflow._engine.formats.program_pb2 import Attr, ProgramDesc, TensorDesc
from staticflow._engine.ops import dtype_code
from staticflow._engine.program.block import append_checked

ROOT = Path(__file__).parents[3]


def training_programs():
    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        image = paddle.static.data("größe", [-1, 1, 5, 5])
        with paddle.static.ipu_shard_guard(index=1, stage=1):
            features = paddle.nn.BatchNorm2D(2)(paddle.nn.Conv2D(1, 2, 3)(image))
        weights = paddle.assign(np.linspace(0, 1, 9, dtype=np.float32).reshape(3, 3))
        loss = paddle.mean(paddle.nn.functional.dropout(features, 0.3) * weights * 0.1)
        paddle.optimizer.Adam(0.01).minimize(loss)
    return main, startup, loss.name


def constant_program(values):
    program = paddle.static.Program()
    attrs = {"shape": list(values.shape), "dtype": dtype_code(values.dtype), "values": values}
    append_checked(program.global_block(), "assign_value", {}, attrs)
    return program


class RoundTripTest(unittest.TestCase):
    def test_a_program_keeps_its_text_and_its_bytes(self):
        for program in training_programs()[:2]:
            restored = parse(serialize(program))
            self.assertEqual(str(restored), str(program))
            self.assertEqual(serialize(restored), serialize(program))

    def test_building_twice_gives_equal_bytes(self):
        self.assertEqual(serialize(training_programs()[0]), serialize(training_programs()[0]))

    def test_a_restored_program_trains_to_the_same_bits(self):
        def train(main, startup):
            paddle.seed(0)
            feed = {"größe": np.random.default_rng(0).random((4, 1, 5, 5), np.float32)}
            executor, scope = paddle.static.Executor(paddle.CPUPlace()), paddle.static.Scope()
            executor.run(startup, scope=scope)
            return [executor.run(main, feed, [loss], scope=scope) for _ in range(3)]

        *programs, loss = training_programs()
        restored = [parse(serialize(program)) for program in programs]
        np.testing.assert_array_equal(train(*restored), train(*programs))

    def test_constants_keep_their_dtype_and_shape(self):
        for values in [
            np.array([[True], [False]]),
            np.array([-(2**31), 5], np.int32),
            np.array([255], np.uint8),
            np.array([2**62 + 1]),
            np.array([0.1, np.inf, np.nan], np.float32),
            np.array(0.1),
            np.zeros((0, 3), np.float32),
        ]:
            with self.subTest(values):
                (op,) = parse(serialize(constant_program(values))).global_block().ops
                np.testing.assert_array_equal(op.attr("values"), values, strict=True)

    def test_attributes_keep_their_value_and_type(self):
        scalars = [True, 0, -(2**31), 2**31, 0.0, -0.0, 0.1, 1e-60, 1e300, float("nan"), "", "é"]
        for value in [*scalars, *([scalar] * 2 for scalar in scalars), [], [0.5, 0.1]]:
            with self.subTest(value):
                wire = attributes.encode("a", value).SerializeToString()
                self.assertEqual(repr(attributes.decode(Attr.FromString(wire))), repr(value))

    def test_attributes_that_the_schema_cannot_hold(self):
        for value in [None, 2**63, [1, "a"], [[1]]]:
            with self.subTest(value), self.assertRaisesRegex(ValueError, "'a' cannot be saved"):
                attributes.encode("a", value)


class WireFormatTest(unittest.TestCase):
    def test_a_tensor_has_paddles_bytes(self):
        tensor = TensorDesc(dtype=TensorDesc.FLOAT32, dims=[3, 2])
        self.assertEqual(tensor.SerializeToString(), bytes.fromhex("08 05 10 03 10 02"))

    def test_paddle_finds_a_float32_and_its_edits_win(self):
        attr = attributes.encode("scale", 0.1)
        self.assertEqual((attr.type, attr.float_value), (Attr.FLOAT, float(np.float32(0.1))))
        attr.float_value = 2
        self.assertEqual(attributes.decode(attr), 2)

    @unittest.skipUnless(importlib.util.find_spec("grpc_tools"), "needs the dev extra")
    def test_the_bindings_match_the_schema(self):
        generate = runpy.run_path(str(ROOT / "tools/generate/proto.py"))["generate"]
        with tempfile.TemporaryDirectory() as root:
            generate(ROOT / "proto/program.proto", Path(root))
            # The descriptor pool refuses a second definition of a file unless it is the same.
            fresh = runpy.run_path(f"{root}/staticflow/_engine/formats/program_pb2.py")
        self.assertEqual(fresh["DESCRIPTOR"].serialized_pb, program_pb2.DESCRIPTOR.serialized_pb)


class DamageTest(unittest.TestCase):
    def setUp(self):
        self.data = serialize(constant_program(np.arange(3, dtype=np.float32)))

    def test_bytes_cut_anywhere(self):
        for length in range(len(self.data)):
            with self.assertRaisesRegex(ValueError, f"these {length} bytes are not a valid"):
                parse(self.data[:length])

    def test_a_flipped_bit_gives_a_program_or_a_value_error(self):
        refused = 0
        for bit in range(8 * len(self.data)):
            damaged = bytearray(self.data)
            damaged[bit // 8] ^= 1 << bit % 8
            try:
                parse(bytes(damaged))
            except (
                ValueError,
                NotImplementedError,
            ):  # A code may turn into that of a foreign type.
                refused += 1
        # The format has no checksum, so a changed value or label is still a program.
        self.assertGreater(refused, 4 * len(self.data))

    def test_types_that_only_paddle_has_are_refused_by_name_if_they_are_used(self):
        for name, edit in [
            ("SELECTED_ROWS", lambda type: setattr(type, "kind", 8)),
            ("SPARSE_CSR", lambda type: setattr(type, "kind", 31)),
            ("COMPLEX64", lambda type: setattr(type.dense.tensor, "dtype", 23)),
        ]:
            desc = ProgramDesc.FromString(self.data)
            used, unused = desc.blocks[0].vars[0], desc.blocks[0].vars.add(name="unused")
            unused.type.CopyFrom(used.type)
            edit(unused.type)
            self.assertEqual(serialize(parse(desc.SerializeToString())), self.data)
            edit(used.type)
            with self.assertRaisesRegex(NotImplementedError, f"{name} .'{used.name}'"):
                parse(desc.SerializeToString())

    def test_well_formed_bytes_that_make_no_sense(self):
        for edit, message in [
            (lambda desc: desc.blocks[0].ClearField("vars"), "no variable"),
            (lambda desc: desc.blocks[0].vars.extend(desc.blocks[0].vars[:1]), "name is taken"),
            (
                lambda desc: desc.blocks[0].vars[0].type.dense.tensor.dims.append(2**62),
                "2\\^63 bytes",
            ),
            (lambda desc: desc.blocks[0].ops[0].ClearField("attrs"), "assign_value.*dtype"),
            (lambda desc: setattr(desc.version, "number", 4_000_000), "4000000.*3003001"),
        ]:
            desc = ProgramDesc.FromString(self.data)
            edit(desc)
            with self.subTest(message), self.assertRaisesRegex(ValueError, message):
                parse(desc.SerializeToString())
