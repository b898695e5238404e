"""Train a CNN on handwritten digits, as 2 pipeline stages x 2 replicas."""

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow.datasets import load_digits

image = static.data("image", [-1, 1, 8, 8])
label = static.data("label", [-1], "int64")
with static.ipu_shard_guard(index=0, stage=0):
    x = F.gelu(nn.Conv2D(1, 16, 3, padding=1)(image))
    x = F.avg_pool2d(F.gelu(nn.Conv2D(16, 32, 3, padding=1)(x)), 2)
with static.ipu_shard_guard(index=1, stage=1):
    x = F.gelu(nn.Conv2D(32, 64, 3, padding=1)(x))
    logits = nn.Linear(64 * 4 * 4, 10)(paddle.flatten(x, 1))
    loss = F.cross_entropy(logits, label) + 0.05 * paddle.mean(paddle.square(logits))
paddle.optimizer.Adam(learning_rate=0.003).minimize(loss)

paddle.seed(0)
executor = static.Executor(paddle.IPUPlace())
executor.run(static.default_startup_program())

strategy = static.IpuStrategy()
strategy.set_graph_config(num_ipus=4, micro_batch_size=8, enable_manual_shard=True)
strategy.set_pipelining_config(True, enable_gradient_accumulation=True, accumulation_factor=4)
strategy.set_options({"enable_replicated_graphs": True, "replicated_graph_count": 2})
pipeline = static.IpuCompiledProgram(ipu_strategy=strategy).compile(["image", "label"], [loss.name])

images, labels = load_digits()
held_out = np.arange(len(labels)) % 5 == 0
for rows in np.random.default_rng(0).choice(np.flatnonzero(~held_out), (400, 2 * 4 * 8)):
    executor.run(pipeline, {"image": images[rows], "label": labels[rows]}, [loss])

test = static.default_main_program().clone(for_test=True)
feed = {"image": images[held_out], "label": labels[held_out]}
(scores,) = static.Executor(paddle.CPUPlace()).run(test, feed, [logits])
print(f"Held-out accuracy: {np.mean(scores.argmax(1) == labels[held_out]):.1%}")
