"""The Program of the checkpoint and the inference model in `golden/release_1`."""

import staticflow as paddle
from staticflow import nn, static


def build():
    """Return the main and startup Programs, the input, the logits and the loss."""
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup), paddle.utils.unique_name.guard():
        x, label = static.data("x", [-1, 1, 5, 5]), static.data("label", [-1, 1], "int64")
        layers = nn.Conv2D(1, 2, 2, bias_attr=False), nn.BatchNorm2D(2), nn.ReLU(), nn.MaxPool2D(2)
        logits = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 3))(x)
        loss = nn.functional.cross_entropy(logits, label)
        paddle.optimizer.AdamW(0.05).minimize(loss)
    return main, startup, x, logits, loss
