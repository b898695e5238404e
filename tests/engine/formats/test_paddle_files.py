"""Paddle's files, both ways. The golden ones were written by Paddle 2.6.2 and by Paddle 3."""

import io
import json
import pickle
import shutil

import numpy as np
import safetensors.numpy

import staticflow as paddle
from staticflow import nn, static
from staticflow._engine.formats.program_pb2 import ProgramDesc
from tests.cli.test_commands import PlanCommandTestCase
from tests.support.building import FilesTestCase
from tests.support.models import ROWS, WIDTH, Model, noisy, samples, strategy
from tests.support.paddle_files import (
    GOLDEN,
    TOLERANCE,
    Trainer,
    check_checkpoint,
    check_model,
    save_again,
)
from tests.support.sweeps import sweep

PADDLES = GOLDEN / "2", GOLDEN / "3"
MODELS = sorted(GOLDEN.glob("*/*.npz"))


def unpickled(path):
    return pickle.loads(path.read_bytes())


def arrays(state):
    return {name: np.array(tensor) for name, tensor in state.items()}


class InferenceModelTest(FilesTestCase):
    backend = "native"

    def test_paddles_models_give_paddles_outputs(self):
        self.assertEqual(len(MODELS), 18)
        for expected in MODELS:
            with self.subTest(paddle=expected.parent.name, model=expected.stem):
                check_model(expected.with_suffix(""), expected)

    def test_they_do_so_after_being_saved_again(self):
        for expected in MODELS:
            with self.subTest(paddle=expected.parent.name, model=expected.stem), self.fresh():
                save_again(expected.with_suffix(""), self.prefix)
                check_model(self.prefix, expected)

    def test_weights_are_written_as_paddle_writes_them(self):
        program, _, outputs = static.load_inference_model(GOLDEN / "2/attention", self.executor)
        x = program.global_block().var("x")
        written = static.serialize_persistables(x, outputs, self.executor, program=program)
        self.assertEqual(written, (GOLDEN / "2/attention.pdiparams").read_bytes())

    def test_formats_are_told_by_content_and_models_found_by_any_name(self):
        for source, wrong_suffix in ("2/mlp.pdmodel", ".json"), ("3/mlp.json", ".pdmodel"):
            model, prefix = GOLDEN / source, self.folder / wrong_suffix[1:] / "m"
            prefix.parent.mkdir()
            shutil.copy(model, prefix.with_suffix(wrong_suffix))
            shutil.copy(model.with_suffix(".pdiparams"), prefix.with_suffix(".pdiparams"))
            for path in prefix, *prefix.parent.iterdir():
                check_model(path, model.with_suffix(".npz"))
        check_model(prefix.parent, model.with_suffix(".npz"))

    def test_a_training_program_exports_its_forward_ops_alike_each_time(self):
        contents = []
        for _ in range(2):
            with self.fresh():
                trainer = Trainer()
                trainer.train(1)
                ports = trainer.main.global_block().var("x"), trainer.loss
                static.save_inference_model(self.prefix, *ports, None, program=trainer.main)
                contents.append(self.files())
        self.assertEqual(*contents)
        ops = ProgramDesc.FromString(self.file(".pdmodel").read_bytes()).blocks[0].ops
        expected = ["feed", "matmul_v2", "batch_norm", "exp", "reduce_mean", "scale", "fetch"]
        self.assertEqual([op.type for op in ops], expected)

    def test_bytes_in_place_of_files(self):
        x, feed = static.data("entrée 1", [-1, 3]), {"entrée 1": np.eye(3, dtype="float32")}
        layer = nn.Linear(3, 2, paddle.ParamAttr("权重 1"))
        y = layer(x)
        self.initialise()
        weight = self.state("权重 1")
        static.save_inference_model(self.prefix, x, y, self.executor)
        model = static.serialize_program(x, y)
        weights = static.serialize_persistables(x, y, self.executor)
        self.assertEqual(weights, static.load_from_file(self.file(".pdiparams")))
        with self.fresh():
            program, names, outputs = static.load_inference_model(
                None, self.executor, model_filename=model, params_filename=weights
            )
            self.assertEqual(names, list(feed))
            np.testing.assert_equal(self.executor.run(program, feed, outputs), [weight])
        with self.fresh():
            program = static.deserialize_program(model)
            static.deserialize_persistables(program, weights, self.executor)
            np.testing.assert_equal(self.executor.run(program, feed, outputs[0].name), [weight])

    def test_an_infinite_factor_of_resizing_is_refused(self):
        with self.assertRaisesRegex(ValueError, "cannot resize by the factors"):
            nn.functional.interpolate(static.data("x", [1, 1, 2, 2]), scale_factor=float("inf"))

    def test_unknown_ops_are_listed_together(self):
        content = (GOLDEN / "2/mlp.pdmodel").read_bytes()
        with self.assertRaisesRegex(NotImplementedError, "rolu.*softmix"):
            static.deserialize_program(content.replace(b"relu", b"rolu").replace(b"max", b"mix"))


class CheckpointTest(FilesTestCase):
    def test_training_goes_on_from_paddles_checkpoints(self):
        for folder in PADDLES:
            with self.subTest(folder.name), self.fresh():
                check_checkpoint(folder)

    def test_plain_pickle_finds_what_it_finds_in_paddles(self):
        trainer = Trainer()
        static.load(trainer.main, GOLDEN / "2/checkpoint")
        for protocol in (2, 3, 4):
            static.save(trainer.main, self.prefix, protocol)
            for suffix in ".pdparams", ".pdopt":
                theirs = unpickled(GOLDEN / f"2/checkpoint{suffix}")
                np.testing.assert_equal(unpickled(self.file(suffix)), theirs)

    def test_state_can_be_edited_on_its_way(self):
        trainer = Trainer()
        state = static.load_program_state(GOLDEN / "2/checkpoint")
        state["linear_0.w_0"] *= 2
        with self.assertWarnsRegex(UserWarning, "stranger"):
            static.set_program_state(trainer.main, state | {"stranger": np.ones(1)})
        np.testing.assert_equal({name: self.state(name) for name in state}, state)

    def test_another_strategy_or_place_gets_the_same_state(self):
        source = Model(noisy, paddle.optimizer.Adam).compile(strategy(2, True, A=3, R=2))
        source.run(samples(6 * ROWS))
        static.save(source.program, self.prefix)
        on_cpu, compiled = (Model(noisy, paddle.optimizer.Adam) for _ in range(2))
        with static.scope_guard(on_cpu.scope):
            static.load(on_cpu.main, self.prefix)
        static.load(compiled.compile(strategy(2)).program, self.prefix)
        np.testing.assert_equal([on_cpu.state(), compiled.state()], [source.state()] * 2)

    def test_compiled_and_loaded_programs_keep_to_their_own_scope(self):
        source = Model(noisy, paddle.optimizer.Adam).compile(strategy(2))
        paddle.save_plan(source.program, self.file(".sfplan"))
        source.run(samples(ROWS))
        static.save(source.program, self.prefix)
        for restore in (
            lambda program: static.load(program, self.prefix),
            lambda program: static.set_program_state(program, source.state()),
            lambda program: program.set_state_dict(source.state()),
        ):
            loaded = paddle.load_plan(self.file(".sfplan"))
            restore(loaded)
            static.save(loaded, self.folder / "again")
            np.testing.assert_equal(
                static.load_program_state(self.folder / "again"), source.state()
            )
        self.assertEqual(static.global_scope().local_var_names(), [])

    def test_the_loss_scale_goes_along_but_is_not_required(self):
        def in_half(x, y):
            return nn.Linear(WIDTH, 2)(x).astype("float16").tanh().astype("float32").mean()

        options = strategy(**{"automatic_loss_scaling_settings.enabled": True})
        source, plain = Model(in_half).compile(options), Model(in_half)
        paddle.save_plan(source.program, self.file(".sfplan"))
        loaded = paddle.load_plan(self.file(".sfplan"))
        with static.scope_guard(plain.scope):
            static.save(plain.main, self.prefix)
        static.load(loaded, self.prefix)

        source.run(samples(ROWS))
        static.save(source.program, self.prefix)
        static.load(loaded, self.prefix)
        static.save(loaded, self.prefix)
        self.assertGreater(len(source.state()), len(plain.state()))
        np.testing.assert_equal(static.load_program_state(self.prefix), source.state())


class StateDictTest(FilesTestCase):
    def test_a_layer_takes_the_state_of_paddles(self):
        for folder in PADDLES:
            with self.subTest(folder.name), self.fresh():
                model = nn.Layer()
                model.parts = nn.Sequential(
                    *[nn.Conv2D(3, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2)],
                    *[nn.Conv2D(4, 4, 3, 2, 1, groups=4), nn.Hardswish(), nn.AvgPool2D(2, 1, 1)],
                    *[nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(4, 3)],
                )
                model.eval()
                y = model.parts(static.data("x", [2, 3, 8, 6]))
                model.set_state_dict(paddle.load(folder / "layer.pdparams"))
                with np.load(folder / "cnn.npz") as recorded:
                    (result,) = self.fetch(y, x=recorded["x0"])
                    np.testing.assert_allclose(result, recorded["y0_0"], TOLERANCE, TOLERANCE)

    def test_nested_data_to_and_from_plain_pickle(self):
        fortran, big_endian = np.arange(6.0).reshape(2, 3).T, np.arange(3, dtype=">i4")
        data = {"a": [fortran, (big_endian, None)], (1, "é"): {2.5, True}, "b": np.float32(2)}
        for protocol in (2, 3, 4):
            paddle.save(data, self.prefix, protocol)
            np.testing.assert_equal(unpickled(self.prefix), data)
            np.testing.assert_equal(paddle.load(self.prefix, return_numpy=True), data)
            theirs = io.BytesIO(pickle.dumps(data, protocol))
            np.testing.assert_equal(paddle.load(theirs, return_numpy=True), data)

    def test_safetensors_both_ways(self):
        trainer, path = Trainer(), self.file(".safetensors")
        state = trainer.main.state_dict()
        paddle.save(state, path)
        np.testing.assert_equal(safetensors.numpy.load_file(path), arrays(state))

        changed = {name: np.array(x + 1, x.dtype) for name, x in arrays(state).items()}
        safetensors.numpy.save_file(changed, self.file(".bin"))
        np.testing.assert_equal(arrays(paddle.load(self.file(".bin"))), changed)
        static.load(trainer.main, self.file(".bin"))
        np.testing.assert_equal(arrays(state), changed)

    def test_bfloat16_weights_come_back(self):
        weight = static.create_parameter([5], "bfloat16", name="w")
        self.initialise()
        expected = self.state("w")
        for suffix in ".safetensors", ".pdparams":
            paddle.save({"w": weight}, self.file(suffix))
            self.initialise()
            static.load(self.main, self.file(suffix))
            np.testing.assert_array_equal(self.state("w"), expected, strict=True)
        static.save(self.main, self.prefix)
        self.assertEqual(static.load_program_state(self.prefix)["w"].tobytes(), expected.tobytes())


class CommandsTest(PlanCommandTestCase):
    @sweep
    def test_the_models_of_both_paddles(self):
        for folder in PADDLES:
            with self.subTest(folder.name), np.load(folder / "cnn.npz") as recorded:
                shutil.copytree(folder, self.directory / folder.name)
                np.savez(self.directory / "in.npz", x=recorded["x0"])
                model = f"{folder.name}/cnn"
                report = json.loads(self.succeed(f"inspect {model} --json"))
                self.assertEqual(report["inputs"][0]["shape"], [-1, 3, -1, -1])
                self.succeed(f"compile {model} --shape x=1,3,8,6 -o cnn.sfplan")
                for file in model, "cnn.sfplan":
                    np.testing.assert_allclose(self.predicted(file), recorded["y0_0"], 1e-5, 1e-6)
