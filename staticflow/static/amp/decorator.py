"""An optimizer that casts the model, and scales its loss, when it is asked to minimize."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from staticflow._engine.graph import FLOAT16, FLOAT32
from staticflow._engine.ops import dtype_code
from staticflow._engine.program import (
    Operator,
    Program,
    Role,
    Scope,
    Variable,
    builder,
    program_guard,
    role_guard,
)
from staticflow._engine.program.backward import Named, block_of
from staticflow._engine.program.operator import desc_of
from staticflow.nn.clip import ParamsGrads
from staticflow.optimizer import Optimizer
from staticflow.optimizer.base import is_multi_precision, set_multi_precision
from staticflow.static.amp.casting import as_program, cast_model, cast_parameters_to_fp16
from staticflow.static.amp.lists import AutoMixedPrecisionLists, Policy, as_half, guard_name
from staticflow.static.amp.rewriting import rewrite
from staticflow.static.amp.scaling import DynamicScaling, as_scale, finite_flags, scalar_state
from staticflow.tensor.creation import converted, widened


class OptimizerWithMixedPrecision:
    """What `decorate` returns. Any other attribute is that of the optimizer inside."""

    def __init__(
        self,
        optimizer: Optimizer,
        policy: Policy,
        scale: float = 1.0,
        dynamic: DynamicScaling | None = None,
        master_grad: bool = False,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"expected an Optimizer, not {type(optimizer).__name__}")
        self._optimizer, self._policy, self._master_grad = optimizer, policy, master_grad
        self._first_scale, self._dynamic = as_scale(scale), dynamic
        self._scale: Variable | None = None
        self._scaled_loss: Variable | None = None
        self._narrowed: set[str] = set()
        self._masters: dict[str, Variable] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_optimizer"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_setting = hasattr(getattr(type(vars(self).get("_optimizer")), name, None), "__set__")
        object.__setattr__(self._optimizer if is_setting else self, name, value)

    def get_loss_scaling(self) -> Variable:
        """Return the variable that holds the scale."""
        return _after_backward(self._scale)

    def get_scaled_loss(self) -> Variable:
        """Return the loss times the scale, in float32."""
        return _after_backward(self._scaled_loss)

    @builder
    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Named | None = None,
        no_grad_set: Named | None = None,
    ) -> tuple[list[Operator], ParamsGrads]:
        """Cast the loss's program and make it train. The gradients that it returns are scaled."""
        params_grads = self.backward(loss, startup_program, parameter_list, no_grad_set)
        return self.apply_optimize(loss, startup_program, params_grads), params_grads

    @builder
    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Named | None = None,
        no_grad_set: Named | None = None,
        callbacks: None = None,
    ) -> ParamsGrads:
        """The first half of `minimize`: cast, scale the loss, and differentiate."""
        program = block_of(loss).program
        self._narrowed |= cast_model(program, self._policy)
        with program_guard(program, startup_program), role_guard(Role.BACKWARD):
            self._scale = scalar_state("loss_scaling", self._first_scale, "float32")
            wide_loss = widened(loss)
            self._scaled_loss = wide_loss * converted(self._scale.reshape([]), wide_loss.dtype)
        return self._optimizer.backward(
            self._scaled_loss, startup_program, parameter_list, no_grad_set, callbacks
        )

    @builder
    def apply_optimize(
        self, loss: Variable, startup_program: Program | None, params_grads: ParamsGrads
    ) -> list[Operator]:
        """Do `apply_gradients`, with the new state initialised by `startup_program`."""
        with program_guard(block_of(loss).program, startup_program):
            return self.apply_gradients(params_grads)

    @builder
    def apply_gradients(self, params_grads: ParamsGrads) -> list[Operator]:
        """The second half of `minimize`: unscale, update, and move the scale."""
        scale = self.get_loss_scaling()
        scaled = {p.name: grad for p, grad in params_grads if grad is not None}
        if not scaled:
            return []
        with program_guard(scale.block.program), role_guard(Role.OPTIMIZE):
            divisor = scale.reshape([])
            pairs = [(p, _divided(grad, divisor)) for p, grad in params_grads if grad is not None]
            finite = finite_flags([grad for _, grad in pairs]) if self._dynamic else None
            overflows = None if finite is None else ~finite.all()
            updates = self._optimizer.apply_gradients(pairs)
            if self._dynamic and finite is not None:
                self._dynamic.append_update(scale, finite, [x.name for x in scaled.values()])
        for update in updates:
            self._adapt(update, scaled[update.input("Param")[0]], overflows)
        return updates

    def _adapt(self, update: Operator, grad: Variable, overflows: Variable | None) -> None:
        if overflows is not None:
            desc_of(update).inputs["SkipUpdate"] = [overflows.name]
        if self._master_grad and grad.dtype == self._policy.dtype:
            update._set_attr("sum_dtype", dtype_code(FLOAT32))
        if update.has_attr("sum_dtype"):
            update._set_attr("summed_gradient", grad.name)
        for master in desc_of(update).inputs.get("MasterParam", ()):
            self._masters[update.input("Param")[0]] = update.block._var_recursive(master)

    @builder
    def amp_init(
        self,
        place: object,
        scope: Scope | None = None,
        test_program: Program | None = None,
        use_fp16_test: bool = False,
        rewrite_master_weight: bool = False,
    ) -> None:
        """After the startup program, round the 16-bit parameters, also for `test_program`.

        That computes in float32, or with `use_fp16_test` as the training does.
        """
        program, policy = self.get_loss_scaling().block.program, self._policy
        if test_program is not None:
            for_test = policy if use_fp16_test else replace(policy, level="O0")
            rewrite(as_program(test_program), for_test, self._narrowed)
        cast_parameters_to_fp16(
            place,
            program,
            scope,
            self._narrowed,
            policy.dtype,
            rewrite_master_weight,
            self._masters,
        )


def _after_backward(variable: Variable | None) -> Variable:
    if variable is None:
        raise RuntimeError("the loss is not scaled yet; call minimize or backward first")
    return variable


def _divided(grad: Variable, divisor: Variable) -> Variable:
    grad = widened(grad)
    return grad / converted(divisor, grad.dtype)


@builder
def decorate(
    optimizer: Optimizer,
    amp_lists: AutoMixedPrecisionLists | None = None,
    *args: Any,
    **kwargs: Any,
) -> OptimizerWithMixedPrecision:
    """Return an optimizer whose `minimize` also casts the model and scales the loss.

    Paddle has two signatures, with other defaults. The newer has a `level`. The older applies if a
    keyword is only its own, or if the third argument is a scale.
    """
    has_switch = {"use_pure_fp16", "use_fp16_guard", "use_bf16"} & kwargs.keys()
    variant = _by_switches if has_switch or (args and not isinstance(args[0], str)) else _by_level
    return variant(optimizer, amp_lists or AutoMixedPrecisionLists(), *args, **kwargs)


def _by_level(
    optimizer: Optimizer,
    amp_lists: AutoMixedPrecisionLists,
    level: str = "O1",
    dtype: str = "float16",
    master_weight: bool | None = None,
    master_grad: bool = False,
    init_loss_scaling: float = 2**16,
    incr_every_n_steps: int = 2000,
    decr_every_n_nan_or_inf: int = 1,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.5,
    use_dynamic_loss_scaling: bool | None = None,
    use_amp_guard: bool = False,
    use_promote: bool = False,
) -> OptimizerWithMixedPrecision:
    half = as_half(dtype)
    guards = {guard_name(FLOAT16), guard_name(half)} if use_amp_guard else ()
    policy = Policy(half, amp_lists, str(level).upper(), guards, use_promote)
    rule = DynamicScaling(incr_every_n_steps, decr_every_n_nan_or_inf, incr_ratio, decr_ratio)
    needs_scale = half == FLOAT16 and policy.level != "O0"
    is_dynamic = needs_scale if use_dynamic_loss_scaling is None else use_dynamic_loss_scaling
    scale = init_loss_scaling if needs_scale or is_dynamic else 1.0
    result = OptimizerWithMixedPrecision(
        optimizer, policy, scale, rule if is_dynamic else None, master_grad
    )
    set_multi_precision(optimizer, master_weight is None or bool(master_weight))
    return result


def _by_switches(
    optimizer: Optimizer,
    amp_lists: AutoMixedPrecisionLists,
    init_loss_scaling: float = 2**15,
    incr_every_n_steps: int = 1000,
    decr_every_n_nan_or_inf: int = 2,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.8,
    use_dynamic_loss_scaling: bool = True,
    use_pure_fp16: bool = False,
    use_fp16_guard: bool | None = None,
    use_bf16: bool = False,
    use_promote: bool = False,
) -> OptimizerWithMixedPrecision:
    return _by_level(
        optimizer,
        amp_lists,
        level="O2" if use_pure_fp16 else "O1",
        dtype="bfloat16" if use_bf16 else "float16",
        master_weight=is_multi_precision(optimizer),
        init_loss_scaling=init_loss_scaling,
        incr_every_n_steps=incr_every_n_steps,
        decr_every_n_nan_or_inf=decr_every_n_nan_or_inf,
        incr_ratio=incr_ratio,
        decr_ratio=decr_ratio,
        use_dynamic_loss_scaling=use_dynamic_loss_scaling and not use_bf16,
        use_amp_guard=use_pure_fp16 if use_fp16_guard is None else use_fp16_guard,
        use_promote=use_promote,
    )
