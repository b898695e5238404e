"""`staticflow demo`: train a CNN as a replicated pipeline, and check it against CPUPlace."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

import staticflow as paddle
from staticflow import nn, static
from staticflow._engine.graph import Array
from staticflow._system.processes import command_line
from staticflow.datasets import load_digits

STAGES = 2
REPLICAS = 2
ACCUMULATION = 4
MICRO_BATCH = 8
BATCH = REPLICAS * ACCUMULATION * MICRO_BATCH
EPOCHS = 20
HOLD_OUT_EVERY = 5
SEED = 0


class Samples(NamedTuple):
    image: Array
    label: Array

    def take(self, rows: Array) -> Samples:
        return Samples(self.image[rows], self.label[rows])


@dataclass(frozen=True)
class Training:
    """What one place made of the batches."""

    scope: static.Scope
    losses: Array
    samples_per_second: float


class Model:
    """A CNN in two stages of about equal work.

    GELU and average pooling are smooth, so training does not blow rounding differences up, as the
    kinks of ReLU and max pooling would.
    """

    def __init__(self) -> None:
        self.main, self.startup = static.Program(), static.Program()
        with static.program_guard(self.main, self.startup):
            image = static.data("image", [-1, 1, 8, 8])
            label = static.data("label", [-1], "int64")
            with static.ipu_shard_guard(index=0, stage=0):
                x = nn.functional.gelu(nn.Conv2D(1, 16, 3, padding=1)(image))
                x = nn.functional.gelu(nn.Conv2D(16, 32, 3, padding=1)(x))
                x = nn.functional.avg_pool2d(x, 2)
            with static.ipu_shard_guard(index=1, stage=1):
                x = nn.functional.gelu(nn.Conv2D(32, 64, 3, padding=1)(x))
                self.logits = nn.Linear(64 * 4 * 4, 10)(paddle.flatten(x, 1))
                # Penalizing confidence keeps the network from memorizing so few digits.
                confidence = paddle.mean(paddle.square(self.logits))
                self.loss = nn.functional.cross_entropy(self.logits, label) + 0.05 * confidence
            paddle.optimizer.Adam(learning_rate=0.003).minimize(self.loss)

    def initial_state(self, seed: int) -> static.Scope:
        scope = static.Scope()
        paddle.seed(seed)
        static.Executor(paddle.CPUPlace()).run(self.startup, scope=scope)
        return scope

    def accuracy(self, scope: static.Scope, samples: Samples) -> float:
        (logits,) = static.Executor(paddle.CPUPlace()).run(
            self.main.clone(for_test=True), samples._asdict(), [self.logits], scope=scope
        )
        return float(np.mean(logits.argmax(axis=1) == samples.label))

    def weights(self, scope: static.Scope) -> Array:
        tensors = self.main.state_dict("param", scope).values()
        return np.concatenate([np.ravel(tensor) for tensor in tensors])


def main(plan_path: str | None = None, epochs: int = EPOCHS) -> None:
    digits = Samples(*load_digits())
    is_held_out = np.arange(len(digits.label)) % HOLD_OUT_EVERY == 0
    training, held_out = digits.take(~is_held_out), digits.take(is_held_out)
    batches = shuffled_batches(training, epochs, SEED)
    print(
        f"Training a CNN on {len(training.label):,} handwritten digits "
        "(E. Alpaydin and C. Kaynak, UCI, CC BY 4.0)\n"
        f"as {STAGES} stages x {REPLICAS} replicas: {len(batches)} updates, "
        f"each from {REPLICAS} x {ACCUMULATION} micro-batches of {MICRO_BATCH}.\n"
    )

    model = Model()
    ipu_scope = model.initial_state(SEED)
    compiler = static.IpuCompiledProgram(model.main, ipu_scope, replicated_pipeline())
    pipeline = compiler.compile(list(Samples._fields), [model.loss.name])
    print(pipeline.describe_schedule(), end="\n\n", flush=True)

    ipu = train(paddle.IPUPlace(), pipeline, ipu_scope, model.loss, batches)
    cpu = train(paddle.CPUPlace(), model.main, model.initial_state(SEED), model.loss, batches)
    report(model, ipu, cpu, held_out)

    plan_path = plan_path or os.path.join(tempfile.mkdtemp(prefix="staticflow-"), "digits.sfplan")
    paddle.save_plan(pipeline, plan_path)
    command = command_line([*_own_command(), "inspect", plan_path])
    print(f"\nThe trained pipeline is saved as a plan. To look inside it:\n  {command}")


def _own_command() -> list[str]:
    """Return the command as the user gave it, since a virtual environment may not be active."""
    if os.path.basename(sys.argv[0]) == "staticflow":
        return ["staticflow" if shutil.which("staticflow") == sys.argv[0] else sys.argv[0]]
    return [sys.executable, "-m", "staticflow"]


def replicated_pipeline() -> static.IpuStrategy:
    strategy = static.IpuStrategy()
    strategy.set_graph_config(
        num_ipus=STAGES * REPLICAS, micro_batch_size=MICRO_BATCH, enable_manual_shard=True
    )
    strategy.set_pipelining_config(
        enable_pipelining=True, enable_gradient_accumulation=True, accumulation_factor=ACCUMULATION
    )
    strategy.set_options({"enable_replicated_graphs": True, "replicated_graph_count": REPLICAS})
    return strategy


def shuffled_batches(samples: Samples, epochs: int, seed: int) -> list[Samples]:
    """Cut the epochs into whole batches; one that an epoch leaves short runs into the next."""
    random = np.random.default_rng(seed)
    order = np.concatenate([random.permutation(len(samples.label)) for _ in range(epochs)])
    return [samples.take(rows) for rows in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH)]


def train(
    place: paddle.CPUPlace | paddle.IPUPlace,
    program: static.Program,
    scope: static.Scope,
    loss: static.Variable,
    batches: list[Samples],
) -> Training:
    executor = static.Executor(place)
    losses, seconds = [], []
    progress = tqdm(batches, type(place).__name__, unit="update")
    for batch in progress:
        started = time.perf_counter()
        (fetched,) = executor.run(program, batch._asdict(), [loss], scope=scope)
        seconds.append(time.perf_counter() - started)
        losses.append(fetched.mean(dtype=np.float64))
        progress.set_postfix_str(f"loss {losses[-1]:.4f}", refresh=False)
    warm = seconds[1:]  # CPUPlace compiles in its first run.
    return Training(scope, np.array(losses), BATCH * len(warm) / sum(warm))


def report(model: Model, ipu: Training, cpu: Training, held_out: Samples) -> None:
    def row(title: str, *cells: str) -> None:
        print(f"{title:<36}" + "".join(f"{cell:>10}" for cell in cells))

    both = (ipu, cpu)
    print()
    row("", "IPUPlace", "CPUPlace")
    row(
        f"Held-out accuracy, {len(held_out.label)} digits",
        *(f"{model.accuracy(run.scope, held_out):.1%}" for run in both),
    )
    row("Samples a second", *(f"{run.samples_per_second:,.0f}" for run in both))
    print("\nLargest difference from CPUPlace, given the same initial weights and batches:")
    for what, on_ipu, on_cpu in [
        ("losses", ipu.losses, cpu.losses),
        ("final weights", model.weights(ipu.scope), model.weights(cpu.scope)),
    ]:
        row(f"  over all {len(on_ipu):,} {what}", f"{np.abs(on_ipu - on_cpu).max():.1e}")
