"""Training moves between eager PyTorch and a wrapper, and loses none of the optimizer's state."""

import copy
from functools import partial

from tests.support.torch_models import Case, batch, poptorch, torch

OPTIMIZERS = [
    partial(torch.optim.SGD, momentum=0.9, nesterov=True),
    partial(torch.optim.Adam, amsgrad=True, betas=(0.9, 0.5)),
    partial(torch.optim.AdamW),
    partial(torch.optim.Adamax),
    partial(torch.optim.RMSprop, momentum=0.5, centered=True),
    partial(torch.optim.Adagrad, initial_accumulator_value=0.3),
    partial(torch.optim.Adadelta, rho=0.7, eps=1e-2),
]
SCALED = [
    partial(poptorch.optim.SGD, momentum=0.9, loss_scaling=8.0),
    partial(poptorch.optim.SGD, momentum=0.9, use_combined_accum=True, velocity_scaling=4.0),
    partial(poptorch.optim.AdamW, amsgrad=True, bias_correction=False, betas=(0.9, 0.5)),
]


class ResumingTest(Case):
    def start(self, make):
        self.model, self.twin = self.twins()
        self.ours, self.theirs = (
            make(x.parameters(), lr=0.05, weight_decay=0.1) for x in (self.model, self.twin)
        )

    def train(self, wrapped=None):
        for data in batch(), batch():
            wrapped(*data) if wrapped else self.eager_step(self.model, self.ours, *data)
            self.eager_step(self.twin, self.theirs, *data)
        self.assert_same_weights(self.model, self.twin)

    def test_eager_steps_come_before_and_after(self):
        for make in OPTIMIZERS + SCALED:
            with self.subTest(make):
                self.start(make)
                self.train()
                self.train(wrapped := poptorch.trainingModel(self.model, optimizer=self.ours))
                wrapped.destroy()
                if make in OPTIMIZERS:
                    self.train()

    def test_a_torch_optimizers_checkpoints_reach_the_device(self):
        for make in OPTIMIZERS[2], OPTIMIZERS[5]:
            with self.subTest(make):
                self.start(make)
                fresh = copy.deepcopy(self.ours.state_dict())
                self.train(wrapped := poptorch.trainingModel(self.model, optimizer=self.ours))
                trained = copy.deepcopy(self.ours.state_dict())
                self.assert_close(trained["state"], self.theirs.state_dict()["state"])
                for checkpoint in fresh, trained:
                    self.ours.load_state_dict(copy.deepcopy(checkpoint))
                    self.theirs.load_state_dict(copy.deepcopy(checkpoint))
                    self.train(wrapped)

    def test_a_copy_of_the_optimizer_brings_no_old_state(self):
        self.start(torch.optim.Adam)
        self.train()
        self.train(wrapped := poptorch.trainingModel(self.model, optimizer=self.ours))
        wrapped.setOptimizer(copy.copy(self.ours))
        self.train(wrapped)
