"""Runs ops on symbolic values. A variable that is written again gets a new version."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import staticflow._engine.graph as g
from staticflow._engine import ops as op_definitions
from staticflow._engine.compiler.tracing.attention import with_attention_fused
from staticflow._engine.compiler.tracing.folding import Folder
from staticflow._engine.compiler.tracing.patches import Patch
from staticflow._engine.graph import Array, Origin, Phase, Provenance, Site, TensorType, Value
from staticflow._engine.ops.stand_ins import Slots
from staticflow._engine.plan.slots import LOSS_SCALE, Slot, SlotKind
from staticflow._engine.program import BACKWARD_OP, Block, Operator, Program, Role
from staticflow._engine.program.marks import marked_traits
from staticflow._engine.program.operator import ALIAS_OP, FED_SIZES, REKEY_OP, desc_of, role_of
from staticflow._engine.program.scaling_state import FACTOR, name_of
from staticflow._engine.program.variable import is_tensor_array, type_of
from staticflow._engine.strategy.numerics import LARGEST_FLOAT16
from staticflow._engine.strategy.settings import Settings

Rule = Callable[["Tracer", Operator], None]

_ASKS_FOR_ITS_OWN = g.Trait.CHECKPOINT | g.Trait.HALF_PARTIALS | g.Trait.KEPT
"""The traits that would be lost inside fused attention, so that their ops are not fused."""

RULES: dict[str, Rule] = {}
"""How to trace each op that is more than a function of its inputs, by the op's type."""


def rule(op_type: str) -> Callable[[Rule], Rule]:
    return lambda function: RULES.setdefault(op_type, function)


class NeedsUnrolling(Exception):
    """A loop or a branch has sizes that depend on how it runs, so it cannot be a subgraph."""


class Tracer:
    def __init__(
        self,
        block: Block,
        feeds: Mapping[str, TensorType],
        settings: Settings,
        answers: Sequence[Array],
        trained: Sequence[Operator],
        half_state: Collection[str],
        fetches: Collection[str],
    ) -> None:
        """`trained` lists the backward ops whose gradients go to an optimizer."""
        self.trained, self._half_state = trained, half_state
        self._feeds, self.settings = feeds, settings
        self._variables = {x.name: x for x in block.program.list_vars()}
        backward_ops = [op for x in block.program.blocks for op in x.ops if op.type == BACKWARD_OP]
        self._stopped = {name for op in backward_ops for name in desc_of(op).attrs["no_grad"]}
        self._sources = _sources_that_matter(block.program, fetches, settings)
        self._watched: set[Value] = set()
        numerics = settings.numerics
        self._fuses_attention = (
            numerics.rewrites.enable_fused_attention and not numerics.half_matmuls
        )
        self._names: set[Value] = set()
        self._random_ops = 0
        self.folder = Folder(answers)
        self.versions: ChainMap[str, tuple[Value, ...]] = ChainMap()
        """Every version of each variable, with a layer for each block that is open."""
        self.reads: dict[Value, Slot] = {}
        self.gradients: dict[Value, str] = {}
        """The gradients, with their names. They may still be multiplied by the loss scale."""
        self.raw_gradients: dict[Value, tuple[Value, Value | None]] = {}
        """For the value of a gradient's variable, one of `gradients` and its scale."""
        self.tracked: dict[str, Value] = {}
        self.effects: list[Value] = []
        """Bools that nobody reads, but whose computation the user can see."""
        self.key = self._input(Slot(SlotKind.KEY, "key", g.KEY))
        self.provenance = Provenance()
        self.in_branch = False
        self.update_rules: dict[Hashable, tuple[g.Graph, dict[str, int]]] = {}
        """The update rules traced so far, each with the number of its results in each slot."""
        self.assumptions: list[Value] | None = None
        """Bools that must hold in each turn of the open loop. None if nothing may be assumed."""
        self.regions: dict[Operator, g.Region] = {}
        """What each slice selected when its bounds were last known."""
        self.patches: dict[Value, Patch | None] = {}
        """The results of branches that differ from an older table in some rows only."""

    def _input(self, slot: Slot) -> Value:
        value = g.placeholder(slot.type, slot.name)
        self.reads[value] = slot
        return value

    @cached_property
    def trains(self) -> Value:
        return self._input(Slot(SlotKind.SWITCH, "trains", TensorType((), g.BOOL)))

    @cached_property
    def loss_scale(self) -> Value:
        numerics = self.settings.numerics
        if not (numerics.automatic and self.trained):
            return g.full((), numerics.loss_scale, g.FLOAT32)
        backward = desc_of(self.trained[0])
        name = name_of(backward.attrs.get("loss", backward.inputs["Targets"][0]), FACTOR)
        return (
            self._input(Slot(SlotKind.STATE, name, TensorType((), g.FLOAT32))) * numerics.loss_scale
        )

    def read(self, name: str) -> Value:
        if name not in self.versions:
            variable = self._variables[name]
            if name == LOSS_SCALE and not (variable.persistable or variable.is_data):
                return self.loss_scale
            if is_tensor_array(variable):
                return g.pack()
            kind = SlotKind.FEED if name in self._feeds else SlotKind.STATE
            slot = Slot(kind, name, self._feeds.get(name) or type_of(variable))
            if name in self._half_state:
                slot = Slot(kind, name, slot.type._replace(dtype=g.FLOAT16), variable.dtype)
            value = g.cast(self._input(slot), slot.declared or slot.type.dtype)
            self._names.add(value)
            self.versions.maps[-1][name] = (value,)
        return self.versions[name][-1]

    def inputs(self, op: Operator, slot: str) -> list[Value]:
        names = desc_of(op).inputs.get(slot, ())
        if role_of(op) is Role.OPTIMIZE:
            return [self._for_update(x, x.dtype) for x in map(self.read, names)]
        return [self.read(name) for name in names]

    def gradient(self, name: str) -> Value:
        """Return a variable for an update, with no rounding to 16 bits since the backward pass."""
        value = self.read(name)
        return self._for_update(value, g.wide(value.dtype))

    def _for_update(self, value: Value, dtype: g.DType) -> Value:
        """Return `value` in `dtype`, divided by the loss scale if it is a gradient.

        Each op unscales for itself, after any accumulation, so that no wide copy is kept.
        """
        return g.cast(_unscaled(*self.raw_gradients.get(value, (value, None)), dtype), dtype)

    def write(self, name: str, value: Value) -> Value:
        """Give the variable a new version, and return the value that stands for it.

        Gradients are asked for, and stopped, by name, so no two names share a value.
        """
        if len(self.versions.maps) > 1 and name in self._stopped and value.type.is_float:
            value = g.stop_gradient(value)  # The backward op cannot see into a sub-block.
        elif value in self._names and value.type is not g.BUNDLE:
            value = g.identity(value)
        self._names.add(value)
        self.versions[name] = (*self.versions.get(name, ()), value)
        return value

    def next_key(self) -> Value:
        self._random_ops += 1
        return g.fold_in(self.key, self._random_ops - 1)

    def value_of(self, x: Value) -> Array:
        constant = self.folder.constant(x)
        if constant is not None:
            return constant
        if len(self.versions.maps) > 1:
            sources = [y for y in g.ancestors([x]) if isinstance(y.primitive, g.Placeholder)]
            if self.in_branch or not all(y in self.reads for y in sources):
                raise NeedsUnrolling
        if not self.may_probe:
            raise NotImplementedError(
                f"{self.origin}: a size depends on data, so it could differ between "
                "micro-batches. Use a fixed size with a mask, or one micro-batch for each run"
            )
        return self.folder.probed(x)

    @property
    def may_probe(self) -> bool:
        return self.settings.batches * self.settings.accumulation * self.settings.replicas == 1

    @property
    def origin(self) -> Origin:
        return self.provenance.origin

    def run(self, op: Operator, site: Site) -> None:
        """Trace one op. If that fails, `self.origin` is left at the op at fault."""
        outer = self.provenance
        self.provenance = Provenance(Origin(op.type, desc_of(op).source), site, marked_traits(op))
        with g.originating(self.provenance):
            RULES.get(op.type, Tracer._apply)(self, op)
        self.provenance = outer

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget the writes made inside."""
        self.versions.maps.insert(0, {})
        try:
            yield
        finally:
            del self.versions.maps[0]

    @contextmanager
    def letting_through(self, names: Sequence[str]) -> Iterator[None]:
        """Stop no gradient at these variables inside."""
        outer, self._stopped = self._stopped, self._stopped.difference(names)
        try:
            yield
        finally:
            self._stopped = outer

    def run_block(self, block: Block) -> None:
        """Trace a sub-block. Its ops get the site of the op that owns it."""
        settings, (owner, site, _) = self.settings, self.provenance
        for op in block.ops:
            if role_of(op) is Role.OPTIMIZE and not settings.training:
                continue
            is_early = role_of(op) is Role.OPTIMIZE and site.phase is not Phase.UPDATE
            if is_early and settings.accumulation * settings.replicas > 1:
                raise NotImplementedError(
                    f"{owner} holds an optimizer, whose gradients cannot be accumulated or "
                    "replicated there; compute the loss inside it, and minimize outside"
                )
            self.run(op, site)

    def _apply(self, op: Operator) -> None:
        if op.type == "assign" and (x := self.inputs(op, "X")[0]).type is g.BUNDLE:
            self.write(desc_of(op).outputs["Out"][0], x)
            return
        inputs = {slot: self.inputs(op, slot) for slot in desc_of(op).inputs}
        attrs = {**desc_of(op).attrs, **self.settings.numerics.attr_overrides.get(op.type, {})}
        self.write_results(op, self.results(op, inputs, attrs))

    def results(self, op: Operator, inputs: Slots, attrs: Mapping[str, Any]) -> Slots:
        definition = op_definitions.lookup(op.type)
        assert definition
        key = self.next_key() if definition.is_random(attrs) else None
        return definition.apply(inputs, self._with_fed_sizes(attrs), key)

    def _with_fed_sizes(self, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
        for name, entry, feed, is_negated in attrs.get(FED_SIZES, ()):
            length = self._feeds[feed].shape[0]
            size, given = -length if is_negated else length, attrs[name]
            changed = size if entry is None else [*given[:entry], size, *given[entry + 1 :]]
            attrs = {**attrs, name: changed}
        return attrs

    def write_results(self, op: Operator, results: Slots) -> None:
        self.effects += results.get(op_definitions.EFFECT, ())
        is_sliced = desc_of(op).attrs.get("serialize_factor", 1) != 1
        for slot, names in desc_of(op).outputs.items():
            for name, value in zip(names, results.get(slot, ()), strict=True):
                is_watched = self._is_watched(op, name)
                if self._fuses_attention and not is_sliced:
                    value = with_attention_fused(value, self._may_bypass)
                if is_watched and isinstance(value.primitive, g.Reshape):
                    value = g.identity(value)  # An op may look through a reshape.
                value = self.write(name, value)
                if is_watched or is_sliced:
                    self._watched.add(value)

    def _is_watched(self, op: Operator, name: str) -> bool:
        """Whether a gradient is asked for at this result of `op`, or stopped at it first."""
        is_stop = name in self._stopped and not self._stopped.issuperset(op.input_arg_names)
        return is_stop or name in self._sources

    def _may_bypass(self, value: Value) -> bool:
        is_elsewhere = value.site.stage != self.provenance.site.stage
        return not (value in self._watched or is_elsewhere or value.traits & _ASKS_FOR_ITS_OWN)


def _sources_that_matter(
    program: Program, fetches: Collection[str], settings: Settings
) -> set[str]:
    """Return the variables whose gradient something reads. `append_backward` offers them all."""
    ops = [op for block in program.blocks for op in block.ops]
    read = {*fetches, *(name for op in ops for name in op.input_arg_names)}
    read.update(x.name for x in program.list_vars() if x.persistable)
    automatic = settings.numerics.automatic
    sources = set(automatic.tracked if automatic else ())
    for desc in (desc_of(op) for op in ops if op.type == BACKWARD_OP):
        pairs = zip(desc.inputs["Sources"], desc.outputs["Grads"], strict=True)
        sources.update(source for source, grad in pairs if grad in read)
    return sources


def _unscaled(raw: Value, scale: Value | None, dtype: g.DType) -> Value:
    if scale is None and dtype == raw.dtype:
        return raw
    return g.widened(raw) if scale is None else g.widened(raw) / g.cast(scale, g.wide(raw.dtype))


@rule(ALIAS_OP)
def _alias(tracer: Tracer, op: Operator) -> None:
    """Give a value a second name without a new node, so that passes still recognize it."""
    (source,), (name,) = desc_of(op).inputs["X"], desc_of(op).outputs["Out"]
    tracer.versions[name] = (tracer.read(source),)


@rule(REKEY_OP)
def _rekey(tracer: Tracer, op: Operator) -> None:
    (tracer.key,), tracer._random_ops = tracer.inputs(op, "X"), 0


@rule("cast")
def _cast(tracer: Tracer, op: Operator) -> None:
    """Trace a cast, and remember that a widened gradient is still that gradient."""
    source = tracer.read(desc_of(op).inputs["X"][0])
    tracer._apply(op)
    result = tracer.read(desc_of(op).outputs["Out"][0])
    if source in tracer.raw_gradients and result.dtype == g.wide(source.dtype):
        tracer.raw_gradients[result] = tracer.raw_gradients[source]


@rule(BACKWARD_OP)
def _differentiate(tracer: Tracer, op: Operator) -> None:
    targets, given = tracer.inputs(op, "Targets"), iter(tracer.inputs(op, "TargetGrads"))
    seeds = [
        g.broadcast_to(next(given), target.shape) if seeded else g.full_like(target, 1)
        for target, seeded in zip(targets, desc_of(op).attrs["seeded"], strict=True)
    ]
    scale = _scale_for(tracer, op, targets)
    if scale is not None:
        seeds = [g.cast(g.widened(x) * g.cast(scale, g.wide(x.dtype)), x.dtype) for x in seeds]
    used = set(g.ancestors(targets))
    latest = zip(desc_of(op).inputs["Sources"], tracer.inputs(op, "Sources"), strict=True)
    sources = [_source([x for x in tracer.versions[name] if x in used]) or x for name, x in latest]
    constants = {
        value for name in desc_of(op).attrs["no_grad"] for value in tracer.versions.get(name, ())
    }
    ends = set(sources) if op.has_attr("ends_at_sources") else ()
    grads = g.gradients(targets, seeds, sources, constants, ends)
    automatic = tracer.settings.numerics.automatic
    names = zip(desc_of(op).inputs["Sources"], desc_of(op).outputs["Grads"], strict=True)
    for (source_name, name), source, grad in zip(names, sources, grads, strict=True):
        raw = grad or g.full_like(source, 0)
        if scale is None:
            value = raw = tracer.write(name, raw)
        else:
            raw = g.identity(raw) if raw in tracer.gradients else raw
            value = tracer.write(name, g.cast(_unscaled(raw, scale, raw.dtype), raw.dtype))
        tracer.gradients[raw], tracer.raw_gradients[value] = name, (raw, scale)
        if scale is not None and automatic and source_name in automatic.tracked:
            tracer.tracked[source_name] = raw


def _scale_for(tracer: Tracer, op: Operator, targets: Sequence[Value]) -> Value | None:
    numerics = tracer.settings.numerics
    if op not in tracer.trained or (numerics.loss_scale == 1 and not numerics.automatic):
        return None
    if numerics.automatic and len(tracer.versions.maps) > 1:
        raise NotImplementedError(
            f"{tracer.origin}: automatic loss scaling cannot watch gradients inside a branch or a "
            "loop; compute the loss there, and minimize outside"
        )
    overflows = numerics.loss_scale > LARGEST_FLOAT16 and not numerics.automatic
    if overflows and any(target.dtype == g.FLOAT16 for target in targets):
        raise ValueError(
            f"loss_scaling is {numerics.loss_scale}, which the gradient of a float16 loss cannot "
            f"hold; use at most {LARGEST_FLOAT16}, or compute the loss in float32"
        )
    return tracer.loss_scale


def _source(versions: Sequence[Value]) -> Value | None:
    """Choose the version that a variable's gradient belongs to: its first since any update."""
    updated = [x for x in versions if x.site.phase is Phase.UPDATE and x.operands]
    return updated[-1] if updated else next(iter(versions), None)
