"""The model in `golden/release_1/executor.poptorch`, whose pickle names this module."""

import torch


class Staged(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = torch.nn.Linear(3, 4), torch.nn.Linear(4, 2)
        self.middle = torch.nn.Tanh()

    def forward(self, x, target):
        return torch.nn.functional.mse_loss(self.last(self.middle(self.first(x))), target)
