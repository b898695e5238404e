"""The engines that take the PyTorch model. PyTorch itself gets the settings that suit it best."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tools.benchmark.real.workloads import WORKLOADS

BACKENDS = {"torch-compile": "inductor", "staticflow-backend": "staticflow"}


class WithLoss(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.model(x).flatten(0, -2), labels)


def _seeded(name: str, trains: bool) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(0)
    return WORKLOADS[name].build().train(trains), WORKLOADS[name].inputs(trains)


def _optimizer(kind: str, model: nn.Module, engine: str) -> torch.optim.Optimizer:
    """The rates are low, since steps on one batch would soon blow up differences in rounding."""
    fused = True if engine != "staticflow" else None
    if kind == "adamw":
        return torch.optim.AdamW(model.parameters(), 1e-5, fused=fused)
    if kind == "momentum":
        return torch.optim.SGD(model.parameters(), 1e-5, momentum=0.9, fused=fused)
    for table in model.modules():
        if isinstance(table, nn.Embedding):
            table.sparse = engine == "torch"  # torch.compile has no sparse gradients.
    return torch.optim.SGD(model.parameters(), 0.1)


def stepper(engine: str, name: str, trains: bool, threads: int) -> Callable[[], np.ndarray]:
    """Return a function that takes a step, and gives its loss or the model's scores."""
    torch.set_num_threads(threads)
    model, x = _seeded(name, trains)
    if engine.startswith("torch") and x.ndim == 4:
        model, x = (each.to(memory_format=torch.channels_last) for each in (model, x))
    inputs, optimizer = [x], None
    if trains:
        model, inputs = WithLoss(model), [x, WORKLOADS[name].labels()]
        optimizer = _optimizer(WORKLOADS[name].optimizer, model, engine)
    if engine == "staticflow":
        from staticflow import poptorch

        if trains:
            executor = poptorch.trainingModel(model, optimizer=optimizer)
        else:
            executor = poptorch.inferenceModel(model)
        return lambda: executor(*inputs).numpy()
    forward = torch.compile(model, backend=BACKENDS[engine]) if engine in BACKENDS else model

    def step() -> np.ndarray:
        with torch.inference_mode(not trains):
            result = forward(*inputs)
        if optimizer is not None:
            result.backward()
            optimizer.step()
            optimizer.zero_grad()
        return result.detach().numpy()

    return step


def export(name: str, model_file: Path, input_file: Path) -> None:
    model, x = _seeded(name, trains=False)
    torch.onnx.export(model, (x,), model_file, input_names=["x"], verbose=False)
    np.save(input_file, x.numpy())
