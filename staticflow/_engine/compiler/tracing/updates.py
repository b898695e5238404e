"""Traces the optimizer ops as the strategy wants them."""

from __future__ import annotations

from collections.abc import Iterable

import staticflow._engine.graph as g
from staticflow._engine.compiler.tracing.tracer import RULES, Tracer
from staticflow._engine.graph import Value
from staticflow._engine.graph.primitives.subgraphs import inline
from staticflow._engine.ops import lookup
from staticflow._engine.ops.stand_ins import Slots
from staticflow._engine.ops.update_rules import may_be_nonzero
from staticflow._engine.ops.updates import UPDATE_OPS, precise_weight, tensor_slot
from staticflow._engine.program import Operator
from staticflow._engine.program.operator import desc_of
from staticflow._engine.strategy.numerics import Numerics

_MOMENTS = ("Moment1", "Moment2")
_ACCUMULATORS = {
    **dict.fromkeys(["adam", "adamw", "lamb"], _MOMENTS),
    "adamax": ("Moment", "InfNorm"),
    "adagrad": ("Moment", "", "Velocity"),
    "adadelta": ("AvgSquaredGrad", "AvgSquaredUpdate", "Velocity"),
    "rmsprop": ("MeanSquare", "MeanGrad", "Moment"),
}
"""The slots that `accl1_type` to `accl3_type` speak of, in the ops that have a decay mode too."""


def half_state(ops: Iterable[Operator], numerics: Numerics) -> set[str]:
    """Return the names of the optimizer state that is to be kept in float16."""
    return {
        name
        for op in ops
        for slot, is_half in zip(_ACCUMULATORS.get(op.type, ()), numerics.half_state, strict=False)
        for name in (desc_of(op).inputs.get(slot, ()) if is_half else ())
    }


def _flat(slots: Slots) -> tuple[Value, ...]:
    return tuple(x for values in slots.values() for x in values)


class _Update:
    def __init__(self, tracer: Tracer, op: Operator) -> None:
        self._tracer, self._op, self._numerics = tracer, op, tracer.settings.numerics
        self._inputs = {slot: tracer.inputs(op, slot) for slot in desc_of(op).inputs}
        self._attrs = dict(desc_of(op).attrs)
        self._dtype = g.wide(self._inputs["Param"][0].dtype)
        self._grad = self._bare_grad = tracer.gradient(desc_of(op).inputs["Grad"][0])
        if op.has_attr("unpenalized_grad"):
            self._bare_grad = tracer.gradient(op.attr("unpenalized_grad"))

    def trace(self) -> None:
        numerics, op = self._numerics, self._op
        if numerics.weight_decay_mode and op.type in _ACCUMULATORS:
            self._move_decay(into_gradient=numerics.weight_decay_mode != "decay")
        if numerics.may_evaluate:
            self._pause()
        if _ACCUMULATORS.get(op.type) == _MOMENTS:
            self._attrs["strategy_max_weight_norm"] = numerics.max_weight_norm
            if not numerics.corrects_bias:
                self._attrs["bias_correction"] = False
            if numerics.scales_state:
                self._grad = self._grad * numerics.loss_scale
                self._set("epsilon", self._get("epsilon") * numerics.loss_scale)
        results = self._results(self._inputs | {"Grad": [self._grad]})
        for slot in ("Param", "MasterParam") if numerics.may_evaluate else ():
            pairs = zip(results[f"{slot}Out"], self._inputs.get(slot, ()), strict=True)
            results[f"{slot}Out"] = [g.where(self._tracer.trains, *pair) for pair in pairs]
        self._tracer.write_results(op, results)

    def _results(self, inputs: Slots) -> Slots:
        """Apply the update rule. It is traced once for each type of weight, and then copied."""
        definition, known = lookup(self._op.type), self._tracer.update_rules
        assert definition
        attrs = {name: self._attrs[name] for name in definition.attributes if name in self._attrs}
        key = self._op.type, repr(attrs), *[(slot, x.type) for slot in inputs for x in inputs[slot]]
        if key not in known:
            stand_ins = {slot: [g.placeholder(x.type) for x in inputs[slot]] for slot in inputs}
            results = self._tracer.results(self._op, stand_ins, self._attrs)
            counts = {slot: len(values) for slot, values in results.items()}
            known[key] = g.Graph(_flat(stand_ins), _flat(results)), counts
        rule, counts = known[key]
        outputs = iter(inline(rule, _flat(inputs), self._tracer.provenance))
        return {slot: [next(outputs) for _ in range(count)] for slot, count in counts.items()}

    def _is_set(self, name: str) -> bool:
        return tensor_slot(name) in self._inputs or may_be_nonzero(self._attrs.get(name, 0))

    def _get(self, name: str) -> Value:
        if tensors := self._inputs.get(tensor_slot(name)):
            return self._scalar(tensors[0])
        return g.full((), self._attrs.get(name, 0), self._dtype)

    def _scalar(self, x: Value) -> Value:
        return g.cast(g.reshape(x, ()), self._dtype)

    def _set(self, name: str, value: Value) -> None:
        self._inputs[tensor_slot(name)] = [value]

    def _move_decay(self, into_gradient: bool) -> None:
        attrs = self._attrs
        is_adam = self._op.type in ("adam", "adamw")
        name = "coeff" if is_adam else "weight_decay"
        decays = self._is_set(name) and attrs.get("with_decay", not is_adam)
        if into_gradient and decays:
            master = next(iter(self._inputs.get("MasterParam", ())), None)
            self._grad += precise_weight(self._inputs["Param"][0], master) * self._get(name)
            self._inputs.pop(tensor_slot(name), None)
            attrs |= {name: 0, "always_adapt": True}
        elif not into_gradient and (penalty := attrs.get("l2_penalty")):
            is_tensor = isinstance(penalty, str)
            given = self._tracer.read(penalty) if is_tensor else g.full((), penalty, self._dtype)
            self._set(name, self._scalar(given) + (self._get(name) if decays else 0))
            self._grad, attrs["with_decay"] = self._bare_grad, True

    def _pause(self) -> None:
        """Make the rate and the penalty vanish from the state in runs that only evaluate."""
        trains = self._tracer.trains
        if self._grad is not self._bare_grad:
            self._grad = g.where(trains, self._grad, self._bare_grad)
        if self._is_set("regularization_coeff"):
            self._set("regularization_coeff", g.where(trains, self._get("regularization_coeff"), 0))
        if self._attrs.get("rate_early", self._op.type == "rmsprop"):
            self._inputs["LearningRate"] = [g.where(trains, self._inputs["LearningRate"][0], 0)]


RULES.update(dict.fromkeys(UPDATE_OPS, lambda tracer, op: _Update(tracer, op).trace()))
