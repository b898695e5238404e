"""What all optimizers do: differentiate, clip, regularize, and append an update per parameter."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

from numpy.typing import DTypeLike

from staticflow._engine.eager.tensor import Tensor, clear_grads, with_gradients
from staticflow._engine.graph import DType, TensorType, is_half, kind_of, wide
from staticflow._engine.ops import as_dtype, dtype_code
from staticflow._engine.ops.updates import tensor_slot
from staticflow._engine.program import (
    Operator,
    Program,
    Role,
    Variable,
    append_backward,
    builder,
    default_main_program,
    on_failure,
    program_guard,
    role_guard,
)
from staticflow._engine.program.backward import Named, block_of
from staticflow._engine.program.mode import MODE
from staticflow._engine.program.variable import type_of
from staticflow.nn.clip import ClipGradBase, ParamsGrads
from staticflow.optimizer.attributes import Clip, GroupView, Hyperparameter, Option, Regularization
from staticflow.optimizer.controls import OptimizerControls, Rate
from staticflow.optimizer.hyperparameters import DECAY, RATE, Group, Hyperparameters, Parameters
from staticflow.optimizer.stepping import Stepper
from staticflow.regularizer import L2Decay, WeightDecayRegularizer, coefficient_of, slope_of
from staticflow.tensor import add_n, reshape
from staticflow.tensor.arguments import as_choice, as_variable
from staticflow.tensor.building import emit
from staticflow.tensor.creation import widened
from staticflow.tensor.elementwise import converted

Factor = float | Variable
WeightDecay = Factor | WeightDecayRegularizer | None
Dtypes = DTypeLike | Mapping[str, DTypeLike] | None

_SUM = "gradient"
"""In `accumulator_dtype`, the sum of the gradient over micro-batches and replicas."""


class Update(NamedTuple):
    """The op that updates one parameter."""

    op_type: str
    state: Mapping[str, Variable | None]
    """By slot. The op writes each back as its slot + "Out", unless it is `read_only`."""
    attrs: Mapping[str, Any]
    """A Variable among them becomes an input."""
    read_only: Collection[str] = ()


class Regularized(NamedTuple):
    grad: Variable
    """With its penalty."""
    decay: Factor
    """What is left to the op."""
    notes: Mapping[str, Any]
    """Attributes of the op, by which a strategy can take the penalty out again."""


class Optimizer(OptimizerControls):
    """The base of the optimizers.

    `parameters` lists parameters, or groups of them as dicts. A number as `weight_decay` means
    `L2Decay`. The learning rate and the hyper-parameters named in `variable` may change between
    runs. `accumulator_dtype` is one dtype for all accumulators, or a dict by their suffixes.
    With `multi_precision`, a 16-bit parameter has a float32 master copy that takes the updates.
    """

    _ACCUMULATORS: ClassVar[tuple[str, ...]] = ()
    """The suffixes of the state that has the shape of its parameter."""
    _OP_APPLIES_L2: ClassVar[bool] = False
    _SCALAR_SHAPE: ClassVar[tuple[int, ...]] = ()
    """Of the learning rate, and any other variable hyper-parameter, in the scope."""

    _learning_rate = Hyperparameter(RATE)
    _grad_clip = Clip("grad_clip")
    _multi_precision = Option("multi_precision")
    regularization = Regularization(DECAY)

    @builder
    def __init__(
        self,
        learning_rate: Rate,
        parameters: Parameters | None = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        *,
        variable: Collection[str] = (),
        accumulator_dtype: Dtypes = None,
        decoupled_weight_decay: bool = False,
        multi_precision: bool = False,
        **hyperparameters: Factor,
    ) -> None:
        values = {RATE: learning_rate, DECAY: weight_decay, **hyperparameters}
        super().__init__(Hyperparameters(values, parameters, grad_clip, variable))
        self._name, self._decouples = name, bool(decoupled_weight_decay)
        if self._decouples and any(x.penalty is not L2Decay for x in self._hyper.all_groups):
            raise TypeError("a decoupled weight decay must be a number, not L1Decay")
        self._dtypes = _dtypes_by_suffix(accumulator_dtype, self._ACCUMULATORS)
        self._options["multi_precision"] = bool(multi_precision)

    @property
    def _parameter_list(self) -> list[Any] | None:
        """The parameters, or their groups as dicts."""
        groups = [GroupView(self, group) for group in self._hyper.groups]
        return groups or self._hyper.default.members or None

    @_parameter_list.setter
    @builder
    def _parameter_list(self, parameters: Named | None) -> None:
        if self._hyper.groups:
            raise ValueError("this optimizer has groups; assign to the 'params' of one of them")
        self._hyper.set_members(self._hyper.default, parameters or [])

    _param_groups = _parameter_list

    def _global_learning_rate(self, program: Program | None = None) -> Variable | None:
        """Return the Variable that holds the learning rate, once `minimize` has made it."""
        if isinstance(rate := self._hyper.default.values[RATE], Variable):
            return rate
        block = (program or default_main_program()).global_block()
        return block.vars.get(self._hyper.default.scalars.get(RATE, ""))

    @builder
    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameters: Named | None = None,
        no_grad_set: Named | None = None,
    ) -> tuple[list[Operator], ParamsGrads]:
        """Make each run of the loss's program a training step.

        Return the update ops, and each trained parameter with its gradient before clipping.
        In dynamic mode it is a `step`, after `loss.backward()`.
        """
        if isinstance(loss, Tensor) and MODE.journal is None:
            return [], self._minimize_now(parameters, no_grad_set)
        params_grads = self.backward(loss, startup_program, parameters, no_grad_set)
        return self.apply_optimize(loss, startup_program, params_grads), params_grads

    def _minimize_now(self, parameters: Named | None, no_grad_set: Named | None) -> ParamsGrads:
        if pairs := self._present_gradients(parameters, no_grad_set):
            self._stepper.step(self, pairs)
        return list(pairs)

    def _present_gradients(self, parameters: Named | None, no_grad_set: Named | None) -> Any:
        skipped = {x if isinstance(x, str) else x.name for x in no_grad_set or ()}
        members: Any = parameters or dynamic_members(self, "minimize")
        pairs = [(x, x.grad) for x in members if not x.stop_gradient and x.name not in skipped]
        return [(x, grad) for x, grad in pairs if grad is not None]

    @builder
    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameters: Named | None = None,
        no_grad_set: Named | None = None,
        callbacks: None = None,
    ) -> ParamsGrads:
        """The first half of `minimize`: return each parameter with its gradient."""
        if isinstance(loss, Tensor) and MODE.journal is None:
            return list(self._present_gradients(parameters, no_grad_set))
        return append_backward(loss, parameters or self._hyper.members, no_grad_set, callbacks)

    @builder
    def apply_optimize(
        self, loss: Variable, startup_program: Program | None, params_grads: ParamsGrads
    ) -> list[Operator]:
        """Do `apply_gradients`, with the new state initialised by `startup_program`."""
        with program_guard(block_of(loss).program, startup_program):
            return self.apply_gradients(params_grads)

    _apply_optimize = apply_optimize  # Its name in Paddle 2.6.

    @builder
    def apply_gradients(
        self, params_grads: Iterable[tuple[Variable, Variable | None]]
    ) -> list[Operator]:
        """The second half of `minimize`: append the updates and return their ops."""
        pairs: list[tuple[Any, Any]] = [
            (parameter, grad)
            for parameter, grad in params_grads
            if grad is not None and getattr(parameter, "trainable", True)
        ]
        if not pairs:
            return []
        if isinstance(pairs[0][1], Tensor) and not MODE.is_static:
            self._stepper.step(self, pairs)
            return []
        program = block_of(pairs[0][0]).program
        for parameter, grad in pairs:
            types = type_of(parameter), type_of(parameter)._replace(dtype=wide(parameter.dtype))
            fits = isinstance(grad, Variable) and type_of(grad) in types
            if not (parameter.persistable and fits):
                raise ValueError(f"({grad}) cannot be the gradient of a weight ({parameter})")
        self._hyper.follow_regularizers()
        self._survey(program)
        widest = max(wide(parameter.dtype) for parameter, _ in pairs)
        with program_guard(program), role_guard(Role.OPTIMIZE):
            factors = functools.cache(lambda group: self._factors(group, widest))
            updates = [
                self._append_update(parameter, grad, factors(self._hyper.group_of(parameter)))
                for parameter, grad in self._clipped([(p, widened(grad)) for p, grad in pairs])
            ]
        for update, (_, grad) in zip(updates, pairs, strict=True) if _SUM in self._dtypes else ():
            update._set_attr("summed_gradient", grad.name)
            update._set_attr("sum_dtype", dtype_code(self._dtypes[_SUM]))
        if self._stepper.inputs is None:
            self._attach(program)
        return updates

    @builder
    def step(self) -> None:
        """In dynamic mode, update each of the optimizer's parameters that has a `grad`."""
        if pairs := with_gradients(dynamic_members(self, "step")):
            self._stepper.step(self, pairs)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """In dynamic mode, make the `grad` of each parameter zeros, or None."""
        clear_grads(dynamic_members(self, "clear_grad"), set_to_zero)

    clear_gradients = clear_grad

    def _update(self, parameter: Variable, values: Mapping[str, Factor]) -> Update:
        """Describe a parameter's update. Its `weight_decay` is the part that the op must apply."""
        raise NotImplementedError("use one of Optimizer's subclasses")

    def _survey(self, program: Program) -> None:
        """Gather, in one pass, what the coming calls of `_update` need to know of the ops."""

    def _form(self) -> dict[str, object]:
        own = {"decoupled_weight_decay": self._decouples, "accumulator_dtype": self._dtypes}
        return super()._form() | own

    @property
    def _op_decays(self) -> bool:
        return self._decouples or (self._OP_APPLIES_L2 and self._hyper.default.penalty is L2Decay)

    def _clipped(self, pairs: ParamsGrads) -> ParamsGrads:
        """Clip together the gradients whose groups share a clip, so that their norm is one."""
        shares: dict[ClipGradBase | None, ParamsGrads] = {}
        for pair in pairs:
            shares.setdefault(self._hyper.group_of(pair[0]).clip, []).append(pair)
        clipped = {p.name: g for clip, share in shares.items() if clip for p, g in clip(share)}
        return [(parameter, clipped.get(parameter.name, grad)) for parameter, grad in pairs]

    def _factors(self, group: Group, dtype: DType) -> dict[str, Factor]:
        """Return a group's hyper-parameters as numbers and 0-d variables."""
        rate = self._factor(self._hyper.default, RATE, dtype)
        factors = {name: self._factor(group, name, dtype) for name in group.values}
        if group is not self._hyper.default:
            factors[RATE] = rate * factors[RATE]
        return factors

    def _factor(self, group: Group, name: str, dtype: DType) -> Factor:
        value = group.values[name]
        if isinstance(value, Variable):
            return reshape(value, []) if value.ndim else value
        is_variable = name in self._hyper.variable
        if self._stepper.inputs is not None and (is_variable or name in self._stepper.varying):
            return self._stepper.fed(default_main_program().global_block(), group, name, dtype)
        if not is_variable:
            return group.number(name)
        type = TensorType(self._SCALAR_SHAPE, dtype)
        scalar = self._state.declare(name, type, group.number(name), group)
        if name not in group.scalars:
            group.scalars[name] = scalar.name
            on_failure(lambda: group.scalars.pop(name))
        return reshape(scalar, []) if scalar.ndim else scalar

    def _append_update(
        self, parameter: Variable, grad: Variable, factors: Mapping[str, Factor]
    ) -> Operator:
        grad, decay, notes = self._regularized(parameter, grad, factors[DECAY])
        multiplier = getattr(parameter, "optimize_attr", {}).get(RATE, 1)
        rate = as_variable(factors[RATE] if multiplier == 1 else factors[RATE] * multiplier)
        op_type, state, attrs, read_only = self._update(parameter, {**factors, DECAY: decay})
        state = {"Param": parameter, "MasterParam": self._master(parameter), **state}
        attrs = {**attrs, **notes, **({"multi_precision": True} if self._multi_precision else {})}
        tensors = {tensor_slot(name): x for name, x in attrs.items() if isinstance(x, Variable)}
        emit(
            op_type,
            {**state, "Grad": grad, "LearningRate": rate, **tensors},
            {name: x for name, x in attrs.items() if not isinstance(x, Variable)},
            into={f"{k}Out": x for k, x in state.items() if x is not None and k not in read_only},
        )
        return default_main_program().current_block().ops[-1]

    def _regularized(self, parameter: Variable, grad: Variable, decay: Factor) -> Regularized:
        left, coeff = (decay, 0.0) if self._decouples else (0.0, decay)
        penalty = self._hyper.group_of(parameter).penalty
        if own := getattr(parameter, "regularizer", None):
            penalty, coeff = type(own), coefficient_of(own)
        elif added := self._added_penalty:
            left, penalty, coeff = decay, type(added), coefficient_of(added)
        if self._OP_APPLIES_L2 and penalty is L2Decay:
            return Regularized(grad, coeff if is_zero(left) else left + coeff, {})
        if is_zero(coeff):
            return Regularized(grad, left, {})
        coeff = converted(coeff, grad.dtype) if isinstance(coeff, Variable) else coeff
        notes: dict[str, Any] = {"unpenalized_grad": grad.name}
        if penalty is L2Decay:
            notes["l2_penalty"] = coeff.name if isinstance(coeff, Variable) else float(coeff)
        return Regularized(
            add_n([grad, slope_of(penalty, widened(parameter)) * coeff]), left, notes
        )

    def _master(self, parameter: Variable) -> Variable | None:
        if not (self._multi_precision and is_half(parameter.dtype)):
            return None
        return self._state.declare_master(parameter)

    def _accumulator(self, parameter: Variable, suffix: str, start: float = 0) -> Variable:
        """Return a tensor like `parameter` for one of `_ACCUMULATORS`, or else one number."""
        shape = type_of(parameter).shape if suffix in self._ACCUMULATORS else (1,)
        type = TensorType(shape, self._dtypes.get(suffix, wide(parameter.dtype)))
        master = self._master(parameter)
        owner = parameter if master is None else master
        return self._state.declare(
            "_".join(filter(None, [owner.name, self._name, suffix])), type, start
        )


def stepper_of(optimizer: Optimizer) -> Stepper:
    return optimizer._stepper


def dynamic_members(optimizer: Optimizer, caller: str) -> list[Tensor]:
    members = optimizer._hyper.members
    tensors = {id(x): x for x in members if isinstance(x, Tensor)}
    if not tensors and (members or MODE.is_static):
        raise NotImplementedError(
            f"{caller} is for dynamic mode; in a Program, call minimize(loss) once, "
            "and Executor.run for each step"
        )
    if not tensors:
        raise ValueError("in dynamic mode, an optimizer needs parameters=model.parameters()")
    return list(tensors.values())


def is_multi_precision(optimizer: object) -> bool:
    return isinstance(optimizer, Optimizer) and optimizer._multi_precision


def set_multi_precision(optimizer: Optimizer, multi_precision: bool) -> None:
    optimizer._multi_precision = multi_precision


def is_zero(factor: Rate) -> bool:
    return not isinstance(factor, Variable) and factor == 0


def _dtypes_by_suffix(given: Dtypes, suffixes: Collection[str]) -> dict[str, DType]:
    if given is None:
        return {}
    chosen: Any = given if isinstance(given, Mapping) else dict.fromkeys(suffixes, given)
    dtypes = {
        as_choice("an accumulator", x, [*suffixes, _SUM]): as_dtype(chosen[x]) for x in chosen
    }
    if wrong := [dtype for dtype in dtypes.values() if kind_of(dtype) != "f"]:
        raise TypeError(f"an accumulator holds floats, not {wrong[0]}")
    return dtypes
