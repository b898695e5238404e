"""A workload in Paddle's static API, which serves for staticflow and for Paddle itself."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from types import ModuleType

from tools.benchmark.models import LEARNING_RATES, Tensor, Workload, initial_value

MICRO_BATCHES = 8
# For each way to run on IPUPlace: stages, replicas, micro-batches.
LAYOUTS = {
    "ipu": (1, 1, 1),
    "serial": (1, 1, MICRO_BATCHES),
    "pipeline": (2, 1, MICRO_BATCHES),
    "replicas": (1, 2, MICRO_BATCHES),
}


class StaticOps:
    def __init__(self, paddle: ModuleType, is_sharded: bool) -> None:
        self._paddle, self._is_sharded = paddle, is_sharded
        self._functional = functional = paddle.nn.functional
        self.linear, self.relu, self.gelu = functional.linear, functional.relu, functional.gelu
        self.embedding, self.cross_entropy = functional.embedding, functional.cross_entropy
        self.mean, self.transpose = paddle.mean, paddle.transpose

    def stage(self, number: int) -> contextlib.AbstractContextManager[object]:
        if not self._is_sharded:
            return contextlib.nullcontext()
        return self._paddle.static.ipu_shard_guard(index=number, stage=number)

    def weight(self, name: str, shape: list[int]) -> Tensor:
        start = self._paddle.nn.initializer.Assign(initial_value(name, shape))
        return self._paddle.create_parameter(shape, "float32", default_initializer=start)

    def conv(self, x: Tensor, filters: Tensor, stride: int, padding: int, groups: int) -> Tensor:
        return self._functional.conv2d(x, filters, None, stride, padding, groups=groups)

    def batch_norm(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        layer = self._paddle.nn.BatchNorm2D(x.shape[1])
        return self._functional.batch_norm(x, layer._mean, layer._variance, scale, shift, True)

    def layer_norm(self, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return self._functional.layer_norm(x, x.shape[-1], scale, shift)

    def split(self, x: Tensor, parts: int) -> list[Tensor]:
        return self._paddle.split(x, parts, -1)

    def causal_attention(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        paddle, (length, width) = self._paddle, query.shape[-2:]
        future = paddle.triu(paddle.full([length, length], -1e9), 1)
        scores = paddle.matmul(query, key, transpose_y=True) * width**-0.5
        return self._functional.softmax(scores + future) @ value


def build(
    workload: Workload, paddle: ModuleType, stages: int, micro_batches: int
) -> tuple[dict[str, Tensor], Tensor]:
    """Add the model and its optimizer to the default programs. Return the feed and the loss."""
    static, optimizers = paddle.static, paddle.optimizer
    feed = {"inputs": workload.inputs, "labels": workload.labels}
    declared = [
        static.data(name, [len(array) // micro_batches, *array.shape[1:]], array.dtype.name)
        for name, array in feed.items()
    ]
    loss = workload.loss(StaticOps(paddle, stages > 1), *declared)
    kind = {"sgd": optimizers.SGD, "momentum": optimizers.Momentum, "adam": optimizers.Adam}
    kind[workload.optimizer](LEARNING_RATES[workload.optimizer]).minimize(loss)
    return feed, loss


def trainer(
    workload: Workload, package: str, variant: str, micro_batches: int | None = None
) -> Callable[[], float]:
    paddle = importlib.import_module(package)
    paddle.enable_static()
    static = paddle.static
    stages, replicas, usual = LAYOUTS[variant.removesuffix("-mpi") or "ipu"]
    micro_batches = micro_batches or usual
    feed, loss = build(workload, paddle, stages, micro_batches)
    executor = static.Executor(paddle.IPUPlace() if variant else paddle.CPUPlace())
    executor.run(static.default_startup_program())
    program = static.default_main_program()
    if variant:
        strategy = static.IpuStrategy()
        strategy.set_graph_config(num_ipus=stages * replicas, enable_manual_shard=stages > 1)
        strategy.set_pipelining_config(stages > 1, 1, micro_batches > 1, micro_batches // replicas)
        strategy.set_options(
            {"enable_replicated_graphs": replicas > 1, "replicated_graph_count": replicas}
        )
        strategy.set_options({"enable_distribution": variant.endswith("-mpi")})
        program = static.IpuCompiledProgram(program, None, strategy).compile(list(feed), [loss])

    def step() -> float:
        (losses,) = executor.run(program, feed, [loss])
        return losses.item() if micro_batches == 1 else losses.mean().item()

    return step
