"""Check pretrained models from Hugging Face against PyTorch, and time each beside it.

    pip install transformers
    python tools/compare/torch_models.py [distilbert] [resnet] [fine-tune]

It downloads 370 MB, and fails on a difference above 1e-3. The two sides take turns, and each time
is the median of the turns. PyTorch runs eagerly, on as many threads as the machine has.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers

from staticflow import poptorch

TOLERANCE = 1e-3
DISTILBERT, RESNET = "distilbert/distilbert-base-uncased", "microsoft/resnet-50"
SENTENCES = [
    ("The kernels were quick, and every gradient agreed.", 1),
    ("It crashed twice before it lost the checkpoint.", 0),
    ("A clear error told me which line to fix.", 1),
    ("Nothing in the manual was true.", 0),
]

Step = Callable[[], torch.Tensor]


class Contest(NamedTuple):
    name: str
    ours: Step
    theirs: Step


def text_batch(rows: int, length: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return token ids, a padding mask and labels. The rows differ in length."""
    samples = [SENTENCES[i % len(SENTENCES)] for i in range(rows)]
    texts = [" ".join([text] * (2 + i)) for i, (text, _) in enumerate(samples)]
    tokens = transformers.AutoTokenizer.from_pretrained(DISTILBERT)(
        texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
    )
    return tokens["input_ids"], tokens["attention_mask"], torch.tensor([y for _, y in samples])


def inference(name: str, model: torch.nn.Module, *inputs: torch.Tensor) -> Contest:
    executor = poptorch.inferenceModel(model.eval())
    return Contest(
        name, lambda: executor(*inputs)[0], torch.inference_mode()(lambda: model(*inputs)[0])
    )


def distilbert() -> list[Contest]:
    model = transformers.AutoModel.from_pretrained(DISTILBERT)
    return [inference(f"DistilBERT, {n} x 128", model, *text_batch(n, 128)[:2]) for n in (1, 8)]


def resnet() -> list[Contest]:
    model = transformers.AutoModelForImageClassification.from_pretrained(RESNET)
    return [inference(f"ResNet-50, batch {n}", model, torch.randn(n, 3, 224, 224)) for n in (1, 8)]


def fine_tune(micro_batches: int = 4) -> list[Contest]:
    """A step gives its micro-batches' losses. Dropout is off, as the masks would differ."""
    eager = transformers.AutoModelForSequenceClassification.from_pretrained(
        DISTILBERT, dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0
    ).train()
    model = copy.deepcopy(eager)
    poptorch.BeginBlock(model.distilbert.embeddings, ipu_id=0)
    poptorch.BeginBlock(model.distilbert.transformer.layer[3], ipu_id=1)
    options = poptorch.Options().outputMode(poptorch.OutputMode.All)
    options.Training.gradientAccumulation(micro_batches)
    executor = poptorch.trainingModel(model, options, torch.optim.AdamW(model.parameters(), 2e-5))
    optimizer = torch.optim.AdamW(eager.parameters(), 2e-5, fused=True)
    ids, mask, labels = batch = text_batch(4 * micro_batches, 64)

    def in_torch() -> torch.Tensor:
        optimizer.zero_grad()
        losses = []
        for x, seen, y in zip(*(each.chunk(micro_batches) for each in batch), strict=True):
            losses.append(eager(x, seen, labels=y).loss)
            (losses[-1] / micro_batches).backward()
        optimizer.step()
        return torch.stack(losses).detach()

    name = f"Fine-tuning, {micro_batches} x 4 x 64"
    return [Contest(name, lambda: executor(ids, mask, labels=labels).loss, in_torch)]


JOBS = {"distilbert": distilbert, "resnet": resnet, "fine-tune": fine_tune}


def timed(step: Step) -> tuple[torch.Tensor, float]:
    time.sleep(0.25)  # The other side's threads stop spinning.
    start = time.perf_counter()
    return step(), time.perf_counter() - start


def run(contest: Contest, turns: int) -> bool:
    rounds = [(*timed(contest.ours), *timed(contest.theirs)) for _ in range(turns)]
    results, our_times, expected, their_times = zip(*rounds, strict=True)
    difference = float((torch.stack(results) - torch.stack(expected)).abs().max())
    ours, theirs = (statistics.median(times[1:]) * 1e3 for times in (our_times, their_times))
    print(
        f"{contest.name:26}{difference:11.1e}{our_times[0]:10.1f} s"
        f"{ours:9.1f} ms{theirs:9.1f} ms{theirs / ours:8.2f}x",
        flush=True,
    )
    if expected[0].ndim == 1:
        print(f"  the loss went from {results[0].mean():.4f} to {results[-1].mean():.4f}")
    return difference <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", help=f"of {', '.join(JOBS)}; all by default")
    parser.add_argument("--turns", type=int, default=10, help="calls or training steps")
    options = parser.parse_args()
    if options.turns < 2 or not set(options.jobs) <= set(JOBS):
        parser.error(f"give at least two turns, and jobs from {', '.join(JOBS)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    print(f"{'':26}{'difference':>11}{'first call':>12}{'staticflow':>12}{'PyTorch':>12}  speed-up")
    agreed = [
        run(contest, options.turns) for job in options.jobs or JOBS for contest in JOBS[job]()
    ]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
