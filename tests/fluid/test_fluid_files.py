"""The checkpoints and models of Paddle 1."""

import struct

import numpy as np

from staticflow import fluid
from staticflow.fluid import layers
from tests.support.building import FilesTestCase

FEED = {"x": np.ones((1, 2), "float32")}


class FilesTest(FilesTestCase):
    def setUp(self):
        super().setUp()
        self.out = layers.fc(layers.data("x", [2]), 1, param_attr="block/weight", bias_attr="bias")
        fluid.optimizer.Momentum(0.5, 0.9).minimize(layers.mean(self.out))
        self.initialise()

    def saved(self):
        return sorted(
            x.relative_to(self.folder).as_posix() for x in self.folder.rglob("*") if x.is_file()
        )

    def test_a_file_for_each_variable(self):
        fluid.io.save_persistables(self.executor, self.folder)
        names = ["bias", "bias_velocity_0", "block/weight", "block/weight_velocity_0"]
        self.assertEqual(self.saved(), [*names, "learning_rate_0"])
        rate = struct.pack("<IQIi4Bf", 0, 0, 0, 4, 8, 5, 16, 1, 0.5)  # A float32 of shape [1].
        self.assertEqual((self.folder / "learning_rate_0").read_bytes(), rate)

    def test_training_resumes(self):
        for filename in None, "all":
            self.fetch(**FEED)
            fluid.io.save_persistables(self.executor, self.folder, filename=filename)
            expected = [self.fetch(self.out, **FEED) for _ in range(2)]
            with fluid.scope_guard(fluid.Scope()):
                fluid.io.load_persistables(self.executor, self.folder, filename=filename)
                np.testing.assert_equal([self.fetch(self.out, **FEED) for _ in range(2)], expected)

    def test_a_predicate_takes_what_there_is_and_a_failure_takes_nothing(self):
        fluid.io.save_params(self.executor, self.folder)
        self.fetch(**FEED)
        self.assertRaises(FileNotFoundError, fluid.io.load_persistables, self.executor, self.folder)
        self.assertEqual(self.state("bias"), -0.5)
        fluid.io.load_vars(
            self.executor, self.folder, predicate=lambda x: (self.folder / x.name).exists()
        )
        self.assertEqual((self.state("bias"), self.state("bias_velocity_0")), (0, 1))

    def test_a_name_cannot_leave_the_folder(self):
        layers.create_parameter([1], "float32", "../outside")
        self.initialise()
        for transfer in fluid.io.save_params, fluid.io.load_params:
            self.assertRaisesRegex(
                ValueError, "lead out", transfer, self.executor, self.folder / "in"
            )
        self.assertEqual(self.saved(), [])

    def test_a_model_in_two_files(self):
        names = {"model_filename": "model", "params_filename": "weights"}
        fluid.io.save_inference_model(self.folder, "x", self.out, self.executor, **names)
        self.assertEqual(self.saved(), ["model", "weights"])
        expected = self.state("block/weight").sum()
        with fluid.scope_guard(fluid.Scope()):
            program, _, outputs = fluid.io.load_inference_model(self.folder, self.executor, **names)
            self.assertAlmostEqual(
                self.fetch(*outputs, program=program, **FEED)[0].item(), expected, 6
            )

    def test_a_model_that_paddle_1_cannot_run_says_so(self):
        out = layers.logsumexp(self.out)
        with self.assertWarnsRegex(UserWarning, "1.8 cannot run this model.*logsumexp"):
            fluid.io.save_inference_model(self.folder, ["x"], [out], self.executor)
        (expected,) = self.fetch(out, program=self.main.clone(for_test=True), **FEED)
        program, _, outputs = fluid.io.load_inference_model(self.folder, self.executor)
        np.testing.assert_allclose(self.fetch(*outputs, program=program, **FEED)[0], expected)
