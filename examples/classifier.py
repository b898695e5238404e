"""Train a classifier with a checkpoint after each epoch. Run it again, and it resumes.

    python examples/classifier.py checkpoints --epochs 5
    python examples/classifier.py checkpoints --epochs 10

A resumed run ends with the same bits as one that was never stopped.
"""

import argparse
from pathlib import Path

import numpy as np

import staticflow as paddle
import staticflow.nn.functional as F
from staticflow import nn, static
from staticflow.datasets import load_digits

parser = argparse.ArgumentParser(description="Train a classifier, or resume its training.")
parser.add_argument("folder", type=Path, help="where the checkpoint is kept")
parser.add_argument("--epochs", type=int, default=10, help="stop once this many are done")
arguments = parser.parse_args()

model = nn.Sequential(
    nn.Flatten(),
    nn.Linear(64, 128),
    nn.BatchNorm1D(128),
    nn.ReLU(),
    nn.Dropout(0.1),
    nn.Linear(128, 10),
)
image = static.data("image", [-1, 1, 8, 8])
label = static.data("label", [-1, 1], "int64")
logits = model(image)
loss = F.cross_entropy(logits, label)
accuracy = static.accuracy(logits, label)
test = static.default_main_program().clone(for_test=True)
schedule = paddle.optimizer.lr.ExponentialDecay(0.01, gamma=0.8)
optimizer = paddle.optimizer.AdamW(schedule)
optimizer.minimize(loss)

paddle.seed(0)
executor = static.Executor()
executor.run(static.default_startup_program())

checkpoint = arguments.folder / "checkpoint.pdparams"
done = 0
if checkpoint.exists():
    saved = paddle.load(checkpoint)
    model.set_state_dict(saved["model"])
    optimizer.set_state_dict(saved["optimizer"])
    done = saved["epochs"]
    print(f"Resuming after epoch {done}")

images, labels = load_digits()
labels = labels[:, None]
held_out = np.arange(len(labels)) % 5 == 0
dataset = paddle.io.TensorDataset([images[~held_out], labels[~held_out]])
loader = paddle.io.DataLoader(
    dataset,
    feed_list=[image, label],
    return_list=False,
    batch_size=32,
    shuffle=True,
    drop_last=True,
)

for epoch in range(done + 1, arguments.epochs + 1):
    paddle.seed(epoch)  # Dropout. A checkpoint does not hold the random streams.
    np.random.seed(epoch)  # The loader's shuffle.
    losses = [executor.run(feed=feed, fetch_list=[loss])[0] for feed in loader]
    schedule.step()
    feed = {"image": images[held_out], "label": labels[held_out]}
    (score,) = executor.run(test, feed, [accuracy])
    print(f"Epoch {epoch}: loss {np.mean(losses):.4f}, held-out accuracy {score:.1%}")
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epochs": epoch}
    paddle.save(state, checkpoint)  # One file, replaced all at once.
