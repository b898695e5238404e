"""Check architectures from transformers, timm and PyG, at tiny sizes, against eager PyTorch.

    pip install transformers timm torch_geometric
    python tools/compare/architectures.py [--way wrapper|backend] [NAME ...]

Each does a forward pass and one training step, through the PopTorch wrapper and through
`torch.compile(backend="staticflow")`. The weights are random, so nothing is downloaded. A figure is
the largest difference as a share of the largest value, and one above 1e-3 fails.
"""

from __future__ import annotations

import argparse
import copy
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from staticflow import poptorch

TOLERANCE = 1e-3
ROWS, LENGTH, WORDS = 2, 8, 48

Inputs = dict[str, torch.Tensor]
Built = tuple[torch.nn.Module, Inputs]
"""A model whose result starts with its loss and its logits, and the arguments for it."""


def tokens(is_per_token: bool = True) -> Inputs:
    ids, mask = torch.randint(4, WORDS - 1, (ROWS, LENGTH)), torch.ones(ROWS, LENGTH).long()
    mask[1, -2:] = 0
    labels = ids.masked_fill(mask == 0, -100) if is_per_token else torch.arange(ROWS)
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def images() -> Inputs:
    return {"pixel_values": torch.randn(ROWS, 3, 32, 32), "labels": torch.arange(ROWS)}


def sound(name: str, *shape: int) -> Inputs:
    return {name: torch.randn(ROWS, *shape), "labels": torch.randint(4, WORDS, (ROWS, 4))}


def tokens_and_images() -> Inputs:
    text = tokens()
    text["input_ids"][:, :4] = WORDS - 1
    return images() | text


def without_dropout(config: Any) -> None:
    for name, value in config.to_dict().items():
        if isinstance(value, float) and "drop" in name:
            setattr(config, name, 0.0)
    for name in config.sub_configs:
        if inner := getattr(config, name, None):
            without_dropout(inner)


def from_transformers(kind: str, inputs: Callable[[], Inputs], **sizes: Any) -> Built:
    import transformers

    transformers.logging.set_verbosity_error()
    model_class = getattr(transformers, kind)
    without_dropout(config := model_class.config_class(**copy.deepcopy(sizes)))
    return model_class(config), inputs()


class Classifier(torch.nn.Module):
    def __init__(self, body: torch.nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, labels: torch.Tensor, **inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits = self.body(*(inputs[name] for name in sorted(inputs)))
        return F.cross_entropy(logits, labels), logits


def from_timm(module: str, kind: str, *args: Any, **sizes: Any) -> Built:
    import timm

    space = getattr(timm.models, module)
    args = tuple(getattr(space, name) for name in args)
    return Classifier(getattr(space, kind)(*args, num_classes=4, **sizes)), images()


def from_pyg(kind: str) -> Built:
    import torch_geometric

    inputs = {"features": torch.randn(10, 6), "links": torch.randint(10, (2, 30))}
    body = getattr(torch_geometric.nn, kind)(6, 8, num_layers=2, out_channels=4)
    return Classifier(body), inputs | {"labels": torch.randint(4, (10,))}


_BODY = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
_BODY |= {"num_attention_heads": 2}
_TEXT = _BODY | {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_DECODER = _TEXT | {"num_key_value_heads": 1, "head_dim": 8}
_EXPERTS = _DECODER | {"num_experts_per_tok": 2}
_PATCHES = _BODY | {"image_size": 32, "patch_size": 16}
_BOTH = {"vocab_size": WORDS, "d_model": 16, "decoder_start_token_id": 1}
_BOTH |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_PAIR = _BOTH | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
_CONVOLUTIONS = {"conv_dim": [8, 8], "conv_stride": [4, 2], "conv_kernel": [8, 2]}
_CONVOLUTIONS |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
_STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16]}

text = partial(from_transformers, inputs=tokens)
sentences = partial(from_transformers, inputs=partial(tokens, is_per_token=False))
vision = partial(from_transformers, inputs=images)

ARCHITECTURES: dict[str, Callable[[], Built]] = {
    "bert": partial(text, "BertForMaskedLM", **_TEXT),
    "roberta": partial(sentences, "RobertaForSequenceClassification", **_TEXT),
    "distilbert": partial(
        text,
        "DistilBertForMaskedLM",
        vocab_size=WORDS,
        dim=16,
        n_layers=1,
        n_heads=2,
        hidden_dim=32,
    ),
    "deberta-v2": partial(
        sentences, "DebertaV2ForSequenceClassification", **_TEXT, pooler_hidden_size=16
    ),
    "gpt2": partial(text, "GPT2LMHeadModel", vocab_size=WORDS, n_embd=16, n_layer=1, n_head=2),
    "gpt-neox": partial(text, "GPTNeoXForCausalLM", **_TEXT),
    "opt": partial(text, "OPTForCausalLM", **_TEXT, ffn_dim=32, word_embed_proj_dim=16),
    "llama": partial(text, "LlamaForCausalLM", **_DECODER),
    "gemma2": partial(text, "Gemma2ForCausalLM", **_DECODER, sliding_window=4),
    "qwen3": partial(text, "Qwen3ForCausalLM", **_DECODER),
    "mixtral": partial(text, "MixtralForCausalLM", **_EXPERTS, num_local_experts=4),
    "qwen3-moe": partial(
        text, "Qwen3MoeForCausalLM", **_EXPERTS, num_experts=4, moe_intermediate_size=16
    ),
    "llama4": partial(
        text, "Llama4ForCausalLM", **_DECODER, num_local_experts=2, intermediate_size_mlp=32
    ),
    "t5": partial(
        text, "T5ForConditionalGeneration", **_BOTH, d_kv=8, d_ff=32, num_layers=1, num_heads=2
    ),
    "bart": partial(text, "BartForConditionalGeneration", **_PAIR),
    "whisper": partial(
        from_transformers,
        "WhisperForConditionalGeneration",
        partial(sound, "input_features", 8, 16),
        **_PAIR,
        num_mel_bins=8,
        max_source_positions=8,
    ),
    "wav2vec2": partial(
        from_transformers,
        "Wav2Vec2ForCTC",
        partial(sound, "input_values", 128),
        **_TEXT | _CONVOLUTIONS,
        apply_spec_augment=False,
    ),
    "llava": partial(
        from_transformers,
        "LlavaForConditionalGeneration",
        tokens_and_images,
        text_config=_DECODER | {"model_type": "llama"},
        vision_config=_PATCHES | {"model_type": "clip_vision_model"},
        image_token_index=WORDS - 1,
        vision_feature_layer=-1,
    ),
    "vit": partial(vision, "ViTForImageClassification", **_PATCHES),
    "swin": partial(
        vision,
        "SwinForImageClassification",
        image_size=32,
        embed_dim=8,
        depths=[2, 1],
        num_heads=[1, 2],
        window_size=4,
    ),
    "convnext": partial(vision, "ConvNextForImageClassification", **_STAGES, num_stages=2),
    "resnet": partial(vision, "ResNetForImageClassification", **_STAGES, embedding_size=8),
    "timm-resnet": partial(
        from_timm, "resnet", "ResNet", "BasicBlock", layers=(1, 1, 1, 1), channels=(8, 8, 8, 8)
    ),
    "timm-vit": partial(
        from_timm,
        "vision_transformer",
        "VisionTransformer",
        img_size=32,
        embed_dim=16,
        depth=1,
        num_heads=2,
    ),
    "timm-mixer": partial(
        from_timm, "mlp_mixer", "MlpMixer", img_size=32, patch_size=8, num_blocks=1, embed_dim=16
    ),
    "timm-poolformer": partial(from_timm, "metaformer", "MetaFormer", depths=(1, 1), dims=(8, 16)),
    "timm-convmixer": partial(
        from_timm, "convmixer", "ConvMixer", dim=8, depth=1, kernel_size=3, patch_size=4
    ),
    "timm-eva": partial(
        from_timm,
        "eva",
        "Eva",
        img_size=32,
        embed_dim=16,
        depth=1,
        num_heads=2,
        use_rot_pos_emb=True,
    ),
    "gcn": partial(from_pyg, "GCN"),
    "gat": partial(from_pyg, "GAT"),
}

Outcome = tuple[torch.Tensor, torch.Tensor, torch.Tensor]
"""The logits in eval mode, the loss in train mode, and what a step adds to all weights."""


def flat_weights(model: torch.nn.Module) -> torch.Tensor:
    return torch.cat([x.detach().flatten() for x in model.parameters()])


def in_a_loop(model: torch.nn.Module, inputs: Inputs, run: Any = None) -> Outcome:
    run, before = model if run is None else run, flat_weights(model)
    model.eval()
    with torch.no_grad():
        logits = run(**inputs)[1]
    model.train()
    loss = run(**inputs)[0]
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    return logits, loss.detach(), flat_weights(model) - before


def through_the_backend(model: torch.nn.Module, inputs: Inputs) -> Outcome:
    torch.compiler.reset()
    return in_a_loop(model, inputs, torch.compile(model, backend="staticflow"))


def through_the_wrapper(model: torch.nn.Module, inputs: Inputs) -> Outcome:
    logits, before = poptorch.inferenceModel(model.eval())(**inputs)[1], flat_weights(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    loss = poptorch.trainingModel(model.train(), optimizer=optimizer)(**inputs)[0]
    return logits, loss, flat_weights(model) - before


WAYS = {"wrapper": through_the_wrapper, "backend": through_the_backend}


def check(name: str, way: str) -> bool:
    torch.manual_seed(0)
    model, inputs = ARCHITECTURES[name]()
    for weight in model.parameters():
        if not weight.any():  # A head of zeros would hide the layers before it.
            torch.nn.init.normal_(weight, std=0.1)
    expected = in_a_loop(copy.deepcopy(model), inputs)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            found = WAYS[way](model, inputs)
    except Exception as error:
        print(f"{name:17}{way:9}fails: {' '.join(str(error).split())[:300]}", flush=True)
        return False
    gaps = [
        float((x - y).abs().max() / y.abs().max()) for x, y in zip(found, expected, strict=True)
    ]
    agrees = all(gap <= TOLERANCE for gap in gaps)
    print(f"{name:17}{way:9}" + "".join(f"{gap:9.1e}" for gap in gaps) + "  differs" * (not agrees))
    for message in dict.fromkeys(str(x.message) for x in caught if x.category is UserWarning):
        print(f"  {' '.join(message.split())[:160]}")
    sys.stdout.flush()
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(ARCHITECTURES)}; all by default")
    parser.add_argument("--way", choices=WAYS, help="both by default")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in ARCHITECTURES]:
        parser.error(f"there is no architecture {unknown[0]!r}")
    ways = [options.way] if options.way else list(WAYS)
    print(f"{'':26}{'logits':>9}{'loss':>9}{'step':>9}")
    agreed = [check(name, way) for name in options.names or ARCHITECTURES for way in ways]
    print(f"{sum(agreed)} of {len(agreed)} agree, with torch {torch.__version__}")
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
