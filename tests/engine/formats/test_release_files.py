"""The first release's files still open, and go on to the numbers that it computed from them.

Never write these files again: they stand for the ones that users have.
"""

from pathlib import Path

import numpy as np

from staticflow import static
from tests.support import stored_program
from tests.support.building import ProgramTestCase

RELEASE = Path(__file__).parents[2] / "golden" / "release_1"


class StaticFilesTest(ProgramTestCase):
    backend = "native"

    def setUp(self):
        super().setUp()
        self.stored = np.load(RELEASE / "static.npz")

    def test_a_checkpoint_goes_on_training(self):
        main, _, _, _, loss = stored_program.build()
        saved = static.deserialize_program((RELEASE / "checkpoint.pdmodel").read_bytes())
        feed = {name: self.stored[name] for name in ("x", "label")}
        for program in main, saved:
            with self.fresh():
                static.load(program, str(RELEASE / "checkpoint"), self.executor)
                losses = [self.fetch(loss.name, program=program, **feed)[0] for _ in range(4)]
                np.testing.assert_allclose(losses, self.stored["losses"], 1e-5, 1e-6)

    def test_an_inference_model_predicts(self):
        program, _, fetches = static.load_inference_model(str(RELEASE / "inference"), self.executor)
        (logits,) = self.fetch(*fetches, program=program, x=self.stored["x"])
        np.testing.assert_allclose(logits, self.stored["logits"], 1e-5, 1e-6)
