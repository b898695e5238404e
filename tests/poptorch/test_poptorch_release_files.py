"""An executor that the first release saved, with blocks, stages, options and optimizer state."""

import numpy as np

from tests.engine.formats.test_release_files import RELEASE
from tests.support.torch_models import Case, poptorch, torch


class SavedExecutorTest(Case):
    backend = "native"

    def setUp(self):
        super().setUp()
        self.stored = {k: torch.tensor(x) for k, x in np.load(RELEASE / "executor.npz").items()}
        self.loaded = poptorch.load(RELEASE / "executor.poptorch")

    def check(self, executor):
        data, optimizer = (self.stored["x"], self.stored["target"]), executor._trainer.optimizer
        losses = [executor(*data) for _ in range(2)]
        optimizer.param_groups[0]["lr"] = 0.01
        executor.setOptimizer(optimizer)
        losses += [executor(*data) for _ in range(2)]
        self.assert_close(torch.stack(losses), self.stored["losses"])
        self.assertEqual(executor.getAnchoredTensor("grad").shape[-1], 4)

    def test_its_plan_goes_on_training(self):
        self.check(self.loaded)

    def test_its_objects_compile_again_to_the_same_steps(self):
        old = self.loaded
        model, options, optimizer = old.model, old.options, old._trainer.optimizer
        old.destroy()
        self.check(poptorch.trainingModel(model, options, optimizer))
