"""Give a Paddle inference model a new last layer, fine-tune it as a pipeline, and export it.

    python examples/fine_tune.py tuned/model

So that nothing is downloaded, the model to import is made first: it knows the digits 0 to 4, and
then learns 5 to 9. `--pretrained` takes any other classifier of [N, 1, 8, 8] images.
"""

import argparse

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow.datasets import load_digits

images, labels = load_digits()
held_out = np.arange(len(labels)) % 5 == 0
random = np.random.default_rng(0)
executor = static.Executor(paddle.IPUPlace())


def pretrain(prefix):
    image, label = static.data("image", [-1, 1, 8, 8]), static.data("label", [-1], "int64")
    x = F.relu(nn.BatchNorm2D(16)(nn.Conv2D(1, 16, 3)(image)))
    logits = nn.Linear(64, 5)(F.relu(nn.Linear(16 * 6 * 6, 64)(paddle.flatten(x, 1))))
    paddle.optimizer.Adam(0.003).minimize(F.cross_entropy(logits, label))
    cpu = static.Executor(paddle.CPUPlace())
    cpu.run(static.default_startup_program())
    for rows in random.choice(np.flatnonzero(labels < 5), (100, 32)):
        cpu.run(feed={"image": images[rows], "label": labels[rows]})
    static.save_inference_model(prefix, [image], [logits], cpu)


def fine_tune(source, target):
    program, (image,), _ = static.load_inference_model(source, executor)
    block = program.global_block()
    old_head = [op for op in block.ops if op.type == "matmul_v2"][-1]
    for op in block.ops:
        if op.type == "conv2d":
            block.var(op.input("Filter")[0]).stop_gradient = True  # Keep it as it is.

    startup = static.Program()
    with static.program_guard(program, startup):
        features = block.var(old_head.input("X")[0])
        logits = nn.Linear(features.shape[-1], 5)(features)
        loss = F.cross_entropy(logits, static.data("label", [-1], "int64"))
        paddle.optimizer.Adam(0.003).minimize(loss)
    executor.run(startup)  # Only the new layer and the optimizer's state.

    strategy = static.IpuStrategy()
    strategy.set_graph_config(num_ipus=2, micro_batch_size=8, enable_manual_shard=True)
    strategy.set_pipelining_config(True, enable_gradient_accumulation=True, accumulation_factor=4)
    strategy.set_options({"virtual_graph_mode": 2})  # Cut the stages by cost.
    pipeline = static.IpuCompiledProgram(program, ipu_strategy=strategy).compile(
        [image, "label"], [loss]
    )
    for rows in random.choice(np.flatnonzero((labels >= 5) & ~held_out), (150, 4 * 8)):
        executor.run(pipeline, {image: images[rows], "label": labels[rows] - 5}, [loss])
    static.save_inference_model(target, [block.var(image)], [logits], executor, program=program)


def accuracy(prefix):
    program, (image,), outputs = static.load_inference_model(prefix, executor)
    rows = (labels >= 5) & held_out
    (scores,) = static.Executor(paddle.CPUPlace()).run(program, {image: images[rows]}, outputs)
    return np.mean(scores.argmax(1) + 5 == labels[rows])


parser = argparse.ArgumentParser(description="Fine-tune an imported model on the digits 5 to 9.")
parser.add_argument("output", help="the prefix of the files to write")
parser.add_argument("--pretrained", help="the prefix or folder of the model to import")
arguments = parser.parse_args()

paddle.seed(0)
source = arguments.pretrained or f"{arguments.output}_pretrained"
if not arguments.pretrained:
    pretrain(source)
fine_tune(source, arguments.output)
print(f"Held-out accuracy: {accuracy(arguments.output):.1%}")
