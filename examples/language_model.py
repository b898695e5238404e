"""Train a small Transformer on characters as a pipeline of two stages, then let it write.

python examples/language_model.py --text book.txt --steps 2000 --prompt "It was"
"""

import argparse
from pathlib import Path

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static

CONTEXT, WIDTH, MICRO_BATCH, ACCUMULATION = 32, 64, 4, 4
NUMBERS = "one two three four five six seven eight nine ten eleven twelve. " * 10

parser = argparse.ArgumentParser(description="Train a language model, and generate text.")
parser.add_argument("--text", type=Path, help="a UTF-8 file to learn; by default, counting words")
parser.add_argument("--steps", type=int, default=150)
parser.add_argument("--prompt", default="one two")
parser.add_argument("--length", type=int, default=100, help="characters to write")
parser.add_argument("--temperature", type=float, default=0.3)
arguments = parser.parse_args()

text = arguments.text.read_text("utf-8") if arguments.text else NUMBERS
if len(text) <= CONTEXT or not arguments.prompt:
    parser.error(f"the text needs more than {CONTEXT} characters, and the prompt at least one")
alphabet = sorted(set(text + arguments.prompt))
codes = {character: code for code, character in enumerate(alphabet)}
corpus = np.array([codes[character] for character in text])


def block(x):
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, normalize_before=True)
    return layer(x, paddle.tril(paddle.ones([CONTEXT, CONTEXT], "bool")))


tokens = static.data("tokens", [-1, CONTEXT], "int64")
targets = static.data("targets", [-1, CONTEXT], "int64")
with static.ipu_shard_guard(index=0, stage=0):
    positions = paddle.create_parameter([CONTEXT, WIDTH], "float32")
    x = block(nn.Embedding(len(alphabet), WIDTH)(tokens) + positions)
with static.ipu_shard_guard(index=1, stage=1):
    logits = nn.Linear(WIDTH, len(alphabet))(nn.LayerNorm(WIDTH)(block(x)))
    loss = F.cross_entropy(logits, targets)
writer = static.default_main_program().clone(for_test=True)
paddle.optimizer.AdamW(0.003, grad_clip=nn.ClipGradByGlobalNorm(1.0)).minimize(loss)

paddle.seed(0)
executor = static.Executor(paddle.IPUPlace())
executor.run(static.default_startup_program())

strategy = static.IpuStrategy()
strategy.set_graph_config(num_ipus=2, micro_batch_size=MICRO_BATCH, enable_manual_shard=True)
strategy.set_pipelining_config(
    True, enable_gradient_accumulation=True, accumulation_factor=ACCUMULATION
)
train = static.IpuCompiledProgram(ipu_strategy=strategy).compile(["tokens", "targets"], [loss.name])

random = np.random.default_rng(0)
for step in range(1, arguments.steps + 1):
    starts = random.integers(len(corpus) - CONTEXT, size=(ACCUMULATION * MICRO_BATCH, 1))
    windows = corpus[starts + np.arange(CONTEXT + 1)]
    (losses,) = executor.run(train, {"tokens": windows[:, :-1], "targets": windows[:, 1:]}, [loss])
    if step % 50 == 0:
        print(f"Step {step}: loss {losses.mean():.3f}")

# A second compiled program, over the same weights in the global scope.
strategy = static.IpuStrategy()
strategy.set_graph_config(num_ipus=2, is_training=False, enable_manual_shard=True)
write = static.IpuCompiledProgram(writer, ipu_strategy=strategy).compile(["tokens"], [logits.name])

written = [codes[character] for character in arguments.prompt]
for _ in range(arguments.length):
    recent = written[-CONTEXT:]
    window = np.pad(recent, (0, CONTEXT - len(recent)))  # The mask hides the padding.
    (scores,) = executor.run(write, {"tokens": window[None]}, [logits])
    noise = arguments.temperature * random.gumbel(size=len(alphabet))
    written.append(np.argmax(scores[0, len(recent) - 1] + noise))
print("".join(alphabet[code] for code in written))
