"""A workload in JAX, as one jitted function that updates its state in place."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tools.benchmark.models import LEARNING_RATES, Workload, initial_value

Array = jax.Array


class JaxOps:
    def __init__(self, weights: dict[str, Any]) -> None:
        self.weights = weights
        self.relu, self.gelu = jax.nn.relu, functools.partial(jax.nn.gelu, approximate=False)
        self.mean, self.transpose = jnp.mean, jnp.transpose
        self.split = functools.partial(jnp.split, axis=-1)
        self.stage = contextlib.nullcontext

    def weight(self, name: str, shape: list[int]) -> Array:
        if name not in self.weights:
            self.weights[name] = initial_value(name, shape)
        return self.weights[name]

    def linear(self, x: Array, weight: Array, bias: Array) -> Array:
        return x @ weight + bias

    def embedding(self, tokens: Array, table: Array) -> Array:
        return jnp.take(table, tokens, axis=0)

    def conv(self, x: Array, filters: Array, stride: int, padding: int, groups: int) -> Array:
        return jax.lax.conv_general_dilated(
            x, filters, (stride, stride), [(padding, padding)] * 2, feature_group_count=groups
        )

    def batch_norm(self, x: Array, scale: Array, shift: Array) -> Array:
        return jax.nn.standardize(x, (0, 2, 3)) * scale[:, None, None] + shift[:, None, None]

    def layer_norm(self, x: Array, scale: Array, shift: Array) -> Array:
        return jax.nn.standardize(x) * scale + shift

    def causal_attention(self, query: Array, key: Array, value: Array) -> Array:
        length, width = query.shape[-2:]
        scores = jnp.where(jnp.tri(length, dtype=bool), query @ key.mT * width**-0.5, -1e9)
        return jax.nn.softmax(scores) @ value

    def cross_entropy(self, logits: Array, labels: Array) -> Array:
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


def _direction(
    optimizer: str, count: Array, gradient: Array, first: Array, second: Array
) -> tuple[Array, Array, Array]:
    """Return the way to step, and the new moments."""
    if optimizer == "sgd":
        return gradient, first, second
    if optimizer == "momentum":
        first = 0.9 * first + gradient
        return first, first, second
    first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
    return first / (1 - 0.9**count) / (jnp.sqrt(second / (1 - 0.999**count)) + 1e-8), first, second


def trainer(workload: Workload, package: str, variant: str) -> Callable[[], float]:
    batch = jax.device_put((workload.inputs, workload.labels))
    weights: dict[str, Any] = {}
    jax.eval_shape(functools.partial(workload.loss, JaxOps(weights)), *batch)  # Makes them.
    moments = {name: (0 * array, 0 * array) for name, array in weights.items()}
    state = jax.device_put((weights, moments, jnp.float32(1)))

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: Any, batch: Any) -> tuple[Any, Array]:
        weights, moments, count = state
        loss, gradients = jax.value_and_grad(lambda w: workload.loss(JaxOps(w), *batch))(weights)
        for name, gradient in gradients.items():
            direction, *own = _direction(workload.optimizer, count, gradient, *moments[name])
            weights[name] -= LEARNING_RATES[workload.optimizer] * direction
            moments[name] = tuple(own)
        return (weights, moments, count + 1), loss

    def step() -> float:
        nonlocal state
        state, loss = update(state, batch)
        return loss.item()

    return step
