"""Appends the backward pass and the updates of a TrainingSession."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from staticflow import optimizer as engine
from staticflow._engine.graph import FLOAT32, DType, TensorType
from staticflow._engine.program import (
    Program,
    Role,
    Scope,
    Variable,
    gradients,
    program_guard,
    role_guard,
)
from staticflow._engine.program.block import declare_variable
from staticflow._engine.program.scope import store_of
from staticflow._engine.program.transaction import atomic
from staticflow._engine.runtime import Executor
from staticflow.frontends.onnx.files import dtype_of
from staticflow.nn.clip import ClipGradBase, ClipGradByGlobalNorm, ParamsGrads
from staticflow.popart._enums import DataType
from staticflow.popart._errors import popart_exception
from staticflow.popart._optimizers import Optimizer, OptimizerValue
from staticflow.popart._presets import preset_for
from staticflow.popart._tensors import ACCL1, ACCL2, GRADIENT, type_code
from staticflow.tensor import expand_as
from staticflow.tensor.creation import converted, widened

LOSS_SCALING = "lossScaling_FLOAT"


class _Prepared(ClipGradBase):
    """Hands an optimizer gradients that were unscaled and clipped across all the optimizers."""

    def __init__(self, grads: Mapping[str, Variable]) -> None:
        self._grads = grads

    def __call__(self, params_grads: Sequence[tuple[Variable, Variable]]) -> ParamsGrads:
        return [(weight, self._grads[weight.name]) for weight, _ in params_grads]


class Training:
    """Weights that share their values and their dtype share one of the engine's optimizers."""

    def __init__(
        self, loss: Variable, optimizer: Optimizer, watched: Sequence[Variable], scope: Scope
    ) -> None:
        """The `watched` variables get gradients too. The initial state goes to `scope`."""
        self.optimizer, self._scope = copy.deepcopy(optimizer), scope
        self.state: dict[str, str] = {}
        """The variable of each piece of state, by PopART's id."""
        self._engines: list[tuple[str | None, engine.Optimizer]] = []
        block, startup = loss.block, Program()
        weights = [x for x in block.all_parameters() if x.trainable]
        named = [
            *optimizer._specific,
            *(y for x in optimizer._form["clip_norm_settings"] for y in x.weightIds or ()),
        ]
        if strays := [id for id in named if not (block.has_var(id) and block.var(id).persistable)]:
            raise popart_exception(
                f"the optimizer names '{strays[0]}', which is no weight of the model"
            )
        with program_guard(block.program, startup):
            scale = self._scale(loss)
            with role_guard(Role.BACKWARD):
                seed = None if scale is None else expand_as(converted(scale, loss.dtype), loss)
            sources = [*weights, *watched]
            found = gradients(loss, sources, [seed]) if not loss.stop_gradient else []
            grads = {
                x.name: grad for x, grad in zip(sources, found, strict=False) if grad is not None
            }
            self._append_updates([(x, grads[x.name]) for x in weights if x.name in grads], scale)
        self.gradients = {GRADIENT + name: grad.name for name, grad in grads.items()}
        Executor().run(startup, scope=scope)

    def _scale(self, loss: Variable) -> Variable | None:
        if self.optimizer.lossScaling() == OptimizerValue(1):
            return None
        store_of(self._scope).set_all(
            {LOSS_SCALING: np.array(self.optimizer.getLossScalingVal(), FLOAT32)}
        )
        type = TensorType((), FLOAT32)
        return declare_variable(
            loss.block,
            Variable(loss.block, LOSS_SCALING, type, persistable=True, stop_gradient=True),
        )

    @property
    def _scales_state(self) -> bool:
        return bool(self.optimizer._form.get("scaled_optimizer_state"))

    def _prepared(self, pairs: ParamsGrads, scale: Variable | None) -> dict[str, Variable]:
        grads = {
            x.name: widened(grad) if scale is None else widened(grad) / scale for x, grad in pairs
        }
        for clip in self.optimizer._form["clip_norm_settings"]:
            chosen = [x for x, _ in pairs if clip.weightIds is None or x.name in clip.weightIds]
            clipped = ClipGradByGlobalNorm(clip.maxNorm)([(x, grads[x.name]) for x in chosen])
            grads |= {x.name: grad for x, grad in clipped}
        if scale is not None and self._scales_state:
            return {name: grad * scale for name, grad in grads.items()}
        return grads

    def _append_updates(self, pairs: ParamsGrads, scale: Variable | None) -> None:
        with role_guard(Role.OPTIMIZE):
            prepared = _Prepared(self._prepared(pairs, scale))
        groups: dict[tuple[str | None, DType], ParamsGrads] = {}
        for weight, grad in pairs:
            id = weight.name if self.optimizer.hasSpecific(weight.name) else None
            groups.setdefault((id, weight.dtype), []).append((weight, grad))
        for (id, dtype), members in groups.items():
            make, values, state = preset_for(self.optimizer, id)
            types = {x.suffix: x.type for x in state.values() if x.suffix} | {
                "gradient": "accum_type"
            }
            optimizer = make(
                **{name: x.val() for name, x in values.items()},
                variable=[name for name, x in values.items() if not x.isConst()],
                accumulator_dtype={
                    k: _dtype(self.optimizer._form[x], dtype) for k, x in types.items()
                },
                grad_clip=prepared,
            )
            self._engines.append((id, optimizer))
            for (weight, _), op in zip(members, optimizer.apply_gradients(members), strict=True):
                self.state |= {
                    prefix + weight.name: op.input(x.slot)[0] for prefix, x in state.items()
                }

    def follow(self, new: Optimizer) -> None:
        """Take the variable values of another optimizer, and keep the state."""
        self.optimizer._check_replacement(new)
        with atomic():
            for id, optimizer in self._engines:
                values = preset_for(new, id).values
                optimizer.set_hyperparameters(
                    None, **{k: x.val() for k, x in values.items() if not x.isConst()}
                )
        if (ratio := new.getLossScalingVal() / self.optimizer.getLossScalingVal()) != 1:
            arrays = {LOSS_SCALING: np.array(new.getLossScalingVal(), FLOAT32)}
            for id, name in self.state.items():
                if self._scales_state and id.startswith((ACCL1, ACCL2)):
                    arrays[name] = np.array(store_of(self._scope).array(name)) * ratio
            store_of(self._scope).set_all(arrays)
        self.optimizer = copy.deepcopy(new)


def _dtype(given: DataType, default: DType) -> DType:
    return default if given is DataType.UNDEFINED else dtype_of(type_code(given))
