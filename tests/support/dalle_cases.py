"""Ten updates of mini DALL-E, as the tests and tools/compare/dalle.py both run them."""

import dataclasses
from pathlib import Path

import numpy as np

import staticflow as paddle
from examples import mini_dalle
from staticflow import static

STEPS, ACCUMULATION = 10, 2
TORCH_LOSSES = Path(__file__).with_name("dalle_torch_losses.json")
CASES = {
    kind: dataclasses.replace(mini_dalle.UNIT_TEST, attention_types=(kind,))
    for kind in mini_dalle.ATTENTION_TYPES
}
CASES["mixed"] = dataclasses.replace(
    mini_dalle.UNIT_TEST,
    attention_types=("conv_like", "axial_col"),
    layers_per_ipu=(2, 1),
    heads=2,
    head_size=16,
    sandwich_norm=True,
)


def batches(config):
    """The updates take turns with two batches, so the loss falls. Captions end in padding."""
    random = np.random.RandomState(1)
    text = random.randint(1, config.words, (2, ACCUMULATION, config.text_length), np.int64)
    text[np.arange(config.text_length) >= random.randint(5, 70, (2, ACCUMULATION, 1))] = 0
    image = random.randint(0, 1024, (2, ACCUMULATION, 256), np.int64)
    return [{"text": text[step % 2], "image": image[step % 2]} for step in range(STEPS)]


def randomize(model, scope):
    """Give weights under which each part counts; a new model hardly heeds its attention."""
    random, weights = np.random.RandomState(0), {}
    for name, parameter in model.named_parameters():
        is_product = name.endswith("weight") and parameter.ndim == 2
        spread = 2 / parameter.shape[0] ** 0.5 if is_product else 1
        weights[name] = random.normal(0, spread, parameter.shape).astype("float32")
        scope.var(parameter.name).get_tensor().set(weights[name])
    return weights


def train(config, on_ipus):
    """Return the first weights, the loss of each update, and the last weights."""
    main, startup, scope = static.Program(), static.Program(), static.Scope()
    with static.program_guard(main, startup), paddle.utils.unique_name.guard():
        model, loss = mini_dalle.build(config)
    executor = static.Executor(paddle.IPUPlace() if on_ipus else paddle.CPUPlace())
    executor.run(startup, scope=scope)
    first = randomize(model, scope)
    if on_ipus:
        strategy = static.IpuStrategy()
        strategy.set_graph_config(num_ipus=2, enable_manual_shard=True)
        strategy.set_pipelining_config(True, 1, True, ACCUMULATION)
        main = static.IpuCompiledProgram(main, scope, strategy).compile(["text", "image"], [loss])
    losses = [executor.run(main, x, [loss], scope=scope)[0].mean().item() for x in batches(config)]
    last = {name: np.array(scope.var(x.name).get_tensor()) for name, x in model.named_parameters()}
    return first, losses, last
