"""TrainingSession: a session with a backward pass, updates, and their state and anchors."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from staticflow import tensor
from staticflow._engine.graph import INT64, Array, TensorType
from staticflow._engine.program import (
    Program,
    Role,
    Variable,
    names,
    program_guard,
    role_guard,
    scaling_state,
)
from staticflow._engine.program.block import declare_variable
from staticflow._engine.program.scope import store_of
from staticflow._engine.program.variable import type_of
from staticflow._engine.strategy.settings import Settings
from staticflow.frontends.onnx.importer import drop_dead_ops
from staticflow.popart import _anchors
from staticflow.popart._dataflow import DataFlow
from staticflow.popart._devices import DeviceInfo
from staticflow.popart._errors import as_popart_errors, popart_exception
from staticflow.popart._models import Source
from staticflow.popart._optimizers import Optimizer
from staticflow.popart._options import Patterns, SessionOptions
from staticflow.popart._sessions import Session
from staticflow.popart._tensors import (
    ACCUM,
    GRADIENT,
    SCALE_COUNTER,
    SCALE_FACTOR,
    UPDATED,
    InputShapeInfo,
)
from staticflow.popart._training import Training


def _compact(array: Array) -> Array:
    """Return a copy. That of one number everywhere, as state starts out, takes no memory."""
    first = array.reshape(-1)[:1].copy()
    if array.size > 1 and array.min() == array.max():
        return np.broadcast_to(first, array.shape)
    return array.copy()


class TrainingSession(Session):
    @as_popart_errors()
    def __init__(
        self,
        fnModel: Source,
        dataFlow: DataFlow,
        loss: str,
        optimizer: Optimizer,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "training",
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"expected one of PopART's optimizers, not {optimizer!r}")
        super().__init__(fnModel, dataFlow, deviceInfo, inputShapeInfo, userOptions, True)
        target, settings = self._variable(loss, "loss"), Settings.of(self._strategy)
        if any(n not in (1, -1) for n in target.shape):
            raise popart_exception(
                f"the loss '{loss}' must be a scalar, but has shape {list(target.shape)}; "
                "reduce it, as identityloss does"
            )
        automatic = settings.numerics.automatic
        sources = [*self._watched, *(automatic.tracked if automatic else ())]
        watched = [self._variable(id, "tensor") for id in sources]
        drop_dead_ops(self._program, [loss, *dataFlow.anchors(), *sources])
        accumulates = self._strategy.get_option("enable_gradient_accumulation")
        with names.guard(), program_guard(self._program, Program()):
            before = self._weights_before_the_update() if accumulates else {}
            self._training = Training(target, optimizer, watched, self._scope, self._host.arrays)
            if automatic:
                self._add_scaling(loss, automatic.period)
        if missing := [x for x in self._watched if GRADIENT + x not in self._training.gradients]:
            raise popart_exception(
                f"'{missing[0]}' has no gradient to anchor: the loss does not depend on it"
            )
        state = {id: id for id in self._training.state}
        updated = {UPDATED + id: id for id in self._host.resident if id in self._variables}
        for id, variable in (self._training.gradients | state | updated | before).items():
            self._variables[id], self._types[id] = variable, type_of(self._block.var(variable))
        self._keep(state)
        terms = math.prod(self._counts[1:]) if settings.averages else 1
        self._derive(_anchors.of_the_optimizer(self._training, target.dtype, terms))
        if accumulates:
            self._derive(_anchors.of_the_accumulators(self._training, settings.keeps_running_mean))
            for id, (shape, dtype) in self._training.accumulators.items():
                self._host.arrays[ACCUM + id] = np.broadcast_to(np.zeros((), dtype), shape)
        self._restore(self._host.saved_state)
        self._host.saved_state.clear()
        self._check_anchors()

    def _weights_before_the_update(self) -> dict[str, str]:
        """With accumulation, the anchor of a weight is what the micro-batch has used."""
        weights = [x for x in self._block.all_parameters() if self.dataFlow.isAnchored(x.name)]
        with role_guard(Role.BACKWARD):
            return {x.name: tensor.clone(x).name for x in weights}

    def _derive(self, anchors: Mapping[str, _anchors.Derived]) -> None:
        self._derived |= anchors
        self._types |= {id: anchor.type for id, anchor in anchors.items()}

    def _keep(self, state: Mapping[str, str]) -> None:
        """Give the optimizer's state a copy on the host."""
        for id, name in state.items():
            array = _compact(np.asarray(store_of(self._scope).array(name)))
            self._host.resident[id], self._host.arrays[id] = name, array
            self._types[id] = TensorType(array.shape, array.dtype)

    def _restore(self, arrays: Mapping[str, Array]) -> None:
        super()._restore(self._training.without_step_counts(arrays, self._host.arrays))

    def _add_scaling(self, loss: str, period: int) -> None:
        optimizer, store = self._training.optimizer, store_of(self._scope)
        if optimizer.lossScaling().isConst():
            raise popart_exception(
                'automatic loss scaling needs a variable scale: "lossScaling": (value, False)'
            )
        if optimizer._form.get("scaled_optimizer_state"):
            raise popart_exception("scaled_optimizer_state excludes automatic loss scaling")
        state = {SCALE_FACTOR: scaling_state.name_of(loss, scaling_state.FACTOR)}
        if period > 1:
            state[SCALE_COUNTER] = scaling_state.name_of(loss, scaling_state.UPDATES)
        store.set_all({name: scaling_state.start_of(name) for name in state.values()})
        self._keep(state)
        self._derive(
            _anchors.of_automatic_scaling(lambda: np.array(store.array(state[SCALE_FACTOR])))
        )
        counts = Variable(self._block, scaling_state.HISTOGRAM, TensorType((2,), INT64))
        with role_guard(Role.BACKWARD):
            tensor.assign(np.zeros(2, INT64), declare_variable(self._block, counts))

    @as_popart_errors()
    def updateOptimizerFromHost(self, optimizer: Optimizer) -> None:
        """Take new variable values from the next run on. The state stays, and nothing compiles."""
        self._training.follow(optimizer)

    def getTensorIds(self) -> list[str]:
        return list(self._types)

    def broadcastWeights(self, rootRank: int = 0) -> None:
        """The replicas share one copy of the weights, so they agree already."""
        if rootRank != 0 or self._strategy.get_option("enable_distributed_replicated_graphs"):
            raise popart_exception("broadcastWeights serves one process, whose rank is 0")
