"""Fine-tune a small BERT with optimum-graphcore 0.7.1's IPUTrainer, which is not changed at all.

That package needs old libraries, so give it an environment of its own:

    python -m venv optimum && . optimum/bin/activate
    pip install '.[torch,onnx]' transformers==4.29.2 'huggingface_hub<0.26' 'datasets<3' \\
        cppimport==22.8.2 coloredlogs importlib_metadata pillow sentencepiece typeguard
    pip install --no-deps optimum==1.6.1 diffusers==0.12.1 optimum-graphcore==0.7.1
    python -m staticflow run tools/compare/optimum_bert.py

The task is to say which of two tokens a sentence holds. The model is pipelined over two IPUs, in
float32 and then in float16. Plain transformers must get the same logits from the saved weights.
"""

import sys
import tempfile

import numpy as np
import torch
import transformers
from optimum.graphcore import IPUConfig, IPUTrainer, IPUTrainingArguments

VOCABULARY, LENGTH = 64, 12


def sentences(count, seed):
    rng = np.random.default_rng(seed)
    tokens, labels = rng.integers(4, VOCABULARY, (count, LENGTH)), rng.integers(0, 2, count)
    mask = np.arange(LENGTH) < rng.integers(8, LENGTH + 1, (count, 1))
    tokens[:, 0], tokens[range(count), rng.integers(1, 8, count)] = 1, 2 + labels
    columns = {
        "input_ids": tokens * mask,
        "attention_mask": mask.astype(int),
        "token_type_ids": 0 * tokens,
        "labels": labels,
    }
    return [{name: torch.tensor(x[i]) for name, x in columns.items()} for i in range(count)]


def fine_tune(folder, fp32):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": LENGTH}
    config = transformers.BertConfig(
        VOCABULARY, num_hidden_layers=2, num_attention_heads=2, **sizes
    )
    held_out = sentences(64, seed=1)
    trainer = IPUTrainer(
        transformers.BertForSequenceClassification(config),
        IPUConfig(
            layers_per_ipu=[1, 1],
            gradient_accumulation_steps=4,
            inference_device_iterations=2,
            executable_cache_dir="",
        ),
        IPUTrainingArguments(
            folder,
            fp32=fp32,
            per_device_train_batch_size=8,
            per_device_eval_batch_size=8,
            learning_rate=3e-3,
            num_train_epochs=8,
            logging_steps=16,
            save_strategy="epoch",
            save_total_limit=1,
            dataloader_drop_last=True,
            disable_tqdm=True,
            report_to=[],
        ),
        train_dataset=sentences(512, seed=0),
        eval_dataset=held_out,
    )
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    logits, labels, _ = trainer.predict(held_out)
    trainer.save_model(folder)

    plain = transformers.BertForSequenceClassification.from_pretrained(folder).float().eval()
    with torch.no_grad():
        expected = plain(**torch.utils.data.default_collate(held_out)).logits.numpy()
    accuracy, distance = (logits.argmax(1) == labels).mean(), abs(logits - expected).max()
    print(
        f"{'float32' if fp32 else 'float16'}: the loss falls from {losses[0]:.3f} to "
        f"{losses[-1]:.3f}, the accuracy is {accuracy:.2f}, and the logits are within "
        f"{distance:.1e} of PyTorch's"
    )
    return accuracy >= 0.95 and distance < (1e-4 if fp32 else 2e-2)


if __name__ == "__main__":
    passed = []
    for fp32 in True, False:
        with tempfile.TemporaryDirectory() as folder:
            passed.append(fine_tune(folder, fp32))
    sys.exit(not all(passed))
