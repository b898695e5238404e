"""Train two stages until SIGTERM comes, then finish the update, save and exit.

    python examples/preemptible.py checkpoint --steps 5000
    mpiexec -n 2 python examples/preemptible.py checkpoint --steps 5000

Run it again, and it ends with the same bits as a run that was never stopped.
"""

import argparse

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import distributed, nn, static
from staticflow.datasets import load_digits

MICRO_BATCHES, ROWS = 4, 8

parser = argparse.ArgumentParser(description="Train a classifier in a job that may be pre-empted.")
parser.add_argument("folder", help="where the checkpoint is kept")
parser.add_argument("--steps", type=int, default=5000, help="stop once this many are done")
parser.add_argument("--every", type=int, default=500, help="steps from one checkpoint to the next")
arguments = parser.parse_args()
stop = distributed.StopSignal()  # Early, so that a signal during compilation is noted too.

image = static.data("image", [ROWS, 1, 8, 8])
label = static.data("label", [ROWS], "int64")
with static.ipu_shard_guard(index=0, stage=0):
    hidden = F.dropout(F.relu(nn.Linear(64, 256)(image.flatten(1))), 0.1)
with static.ipu_shard_guard(index=1, stage=1):
    loss = F.cross_entropy(nn.Linear(256, 10)(hidden), label)
schedule = paddle.optimizer.lr.ExponentialDecay(0.003, gamma=0.9995)
paddle.optimizer.AdamW(schedule).minimize(loss)

paddle.seed(0)
executor = static.Executor(paddle.IPUPlace())
executor.run(static.default_startup_program())
strategy = static.IpuStrategy()
strategy.set_graph_config(num_ipus=2, micro_batch_size=ROWS, enable_manual_shard=True)
strategy.set_pipelining_config(True, 1, True, MICRO_BATCHES)
strategy.set_options({"enable_distribution": True})
program = static.IpuCompiledProgram(ipu_strategy=strategy).compile(["image", "label"], [loss])


def say(message: str) -> None:
    if distributed.get_rank() == 0:
        print(message, flush=True)


step, sampler = 0, np.random.default_rng(0)
if distributed.has_checkpoint(arguments.folder):
    extra = distributed.load_checkpoint(program, arguments.folder)
    step, sampler.bit_generator.state = extra["step"], extra["sampler"]
    say(f"Resuming after step {step}")

images, labels = load_digits()
while step < arguments.steps:
    rows = sampler.choice(len(labels), MICRO_BATCHES * ROWS, replace=False)
    (losses,) = executor.run(program, {"image": images[rows], "label": labels[rows]}, [loss])
    schedule.step()
    step += 1
    must_stop = stop.received()  # The same on all ranks, whichever of them had the signal.
    if must_stop or step % arguments.every == 0 or step == arguments.steps:
        extra = {"step": step, "sampler": sampler.bit_generator.state}
        distributed.save_checkpoint(program, arguments.folder, extra)
        say(f"Saved step {step}, with a loss of {losses.mean():.4f}")
    if must_stop:
        say(f"Stopping after step {step}")
        break
