"""Appends the backward pass and the updates of a TrainingSession."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from staticflow._engine.graph import FLOAT32, Array, DType, TensorType, wide
from staticflow._engine.program import Scope, Variable
from staticflow._engine.program.scope import lock_of, store_of
from staticflow.frontends.onnx.files import dtype_of
from staticflow.frontends.popart_updates import (
    ACCL,
    ACCL1,
    ACCL2,
    STEP,
    Clip,
    Rule,
    Setting,
    Translation,
    append_training,
)
from staticflow.popart._enums import DataType, SGDAccumulatorAndMomentum, WeightDecayMode
from staticflow.popart._errors import popart_exception
from staticflow.popart._optimizers import SGD, Optimizer, OptimizerValue
from staticflow.popart._tensors import GRADIENT, type_code


class Training:
    def __init__(
        self,
        loss: Variable,
        optimizer: Optimizer,
        watched: Sequence[Variable],
        scope: Scope,
        values: Mapping[str, Array],
    ) -> None:
        """The `watched` variables get gradients too. The initial state goes to `scope`."""
        self.optimizer, self._scope, block = copy.deepcopy(optimizer), scope, loss.block
        named = [
            *optimizer._specific,
            *(y for x in optimizer._form["clip_norm_settings"] for y in x.weightIds or ()),
        ]
        if strays := [id for id in named if not (block.has_var(id) and block.var(id).persistable)]:
            raise popart_exception(
                f"the optimizer names '{strays[0]}', which is no weight of the model"
            )
        weights = [x.name for x in block.all_parameters() if x.trainable]
        grads, state = append_training(loss, _translation(optimizer, weights), watched)
        self._weights = [id for id in weights if id in grads]
        self._combined = [id for id in self._weights if ACCL + id in state]
        counts = {STEP + id: np.ones((), FLOAT32) for id in self._combined}
        self.state = [id for id in state if id not in counts]
        """The ids of the optimizer's state, which are also the names of its variables."""
        self.gradients = {GRADIENT + name: grad.name for name, grad in grads.items()}
        self.accumulators = {
            id: TensorType(values[id].shape, _rule(optimizer).sum_type or values[id].dtype)
            for id in self._weights
            if ACCL + id not in state
        }
        """The type of each weight's sum of gradients, unless its velocity takes them."""
        # PopART counts no steps of SGD, so the engine is told that the first is past.
        starts = self._first_velocities({id: state[ACCL + id] for id in self._combined}, values)
        store_of(scope).set_all(state | counts | starts | self._scalars(optimizer))

    def _first_velocities(
        self, zeros: Mapping[str, Array], weights: Mapping[str, Array]
    ) -> dict[str, Array]:
        """A combined accumulator holds the decay of the next update already."""
        translation = _translation(self.optimizer, zeros)
        decays = {id: translation.scalars(id)["scaledWeightDecay1"].value for id in zeros}
        return {
            ACCL + id: (weights[id].astype(wide(x.dtype)) * decays[id]).astype(x.dtype)
            for id, x in zeros.items()
            if decays[id]
        }

    def without_step_counts(
        self, saved: Mapping[str, Array], weights: Mapping[str, Array]
    ) -> dict[str, Array]:
        """Mend the velocities in a file that says of SGD that it has made no step."""
        unused = [id for id in self._combined if not saved.get(STEP + id, 1) and ACCL + id in saved]
        zeros = {id: saved[ACCL + id] for id in unused}
        return {**saved, **self._first_velocities(zeros, {**weights, **saved})}

    def _scalars(self, optimizer: Optimizer) -> dict[str, Array]:
        scalars = _translation(optimizer, self._weights).variable_scalars()
        return {name: np.array(x, FLOAT32) for name, x in scalars.items()}

    def follow(self, new: Optimizer) -> None:
        """Take the variable values of another optimizer, and keep the state."""
        self.optimizer._check_replacement(new)
        arrays, store = self._scalars(new), store_of(self._scope)
        ratio = new.getLossScalingVal() / self.optimizer.getLossScalingVal()
        with lock_of(self._scope):
            if ratio != 1 and _rule(new).scales_state:
                moments = [id for id in self.state if id.startswith((ACCL1, ACCL2))]
                arrays |= {id: np.array(store.array(id)) * ratio for id in moments}
            store.set_all(arrays)
        self.optimizer = copy.deepcopy(new)


def _translation(optimizer: Optimizer, weights: Collection[str]) -> Translation:
    settings = {
        id: {name: Setting(x.val(), x.isConst()) for name, x in optimizer._values(id).items()}
        for id in weights
    }
    # Any other scale is a tensor, even if it is constant, since it can be anchored.
    scaling = Setting(optimizer.getLossScalingVal(), optimizer.lossScaling() == OptimizerValue(1))
    clips = [Clip(x.maxNorm, x.weightIds) for x in optimizer._form["clip_norm_settings"]]
    return Translation(_rule(optimizer), settings, scaling, clips)


def _rule(optimizer: Optimizer) -> Rule:
    form = optimizer._form
    total, first, second, third = (
        _dtype(form.get(f"{x}_type", DataType.UNDEFINED))
        for x in ("accum", "accl1", "accl2", "accl3")
    )
    if isinstance(optimizer, SGD):
        is_combined = form["accumulatorAndMomentum"] is SGDAccumulatorAndMomentum.Combined
        return Rule("SGD1" if is_combined else "SGD2", total, (first, second, third))
    return Rule(
        form["mode"].name.removesuffix("NoBias"),
        total,
        (first, second, third),
        decouples=form["weight_decay_mode"] is WeightDecayMode.Decay,
        debiases=not form["mode"].name.endswith("NoBias"),
        is_tensorflow=form.get("rmsprop_tf_variant", False),
        scales_state=form.get("scaled_optimizer_state", False),
    )


def _dtype(given: DataType) -> DType | None:
    return None if given is DataType.UNDEFINED else dtype_of(type_code(given))
