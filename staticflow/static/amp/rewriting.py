"""Gives the variables of a Program 16 bits, and puts a cast wherever two dtypes meet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from staticflow._engine import ops
from staticflow._engine.graph import FLOAT16, FLOAT32, DType
from staticflow._engine.ops.updates import UPDATE_OPS
from staticflow._engine.program import BACKWARD_OP, Block, Operator, Program, Role, Variable
from staticflow._engine.program.block import add_variable, infer, replace_ops, unused_name
from staticflow._engine.program.labels import LABELS
from staticflow._engine.program.operator import desc_of, role_of, sub_blocks_of
from staticflow._engine.program.program import note_change
from staticflow._engine.program.variable import is_tensor_array, set_type, type_of
from staticflow.static.amp.lists import Policy

_NORMS = ("batch_norm", "group_norm", "instance_norm", "layer_norm")
"""They take float32 weights and statistics beside a 16-bit input."""
_OF_ANY_DTYPE = ("assign", "cast", "checkpointoutput", "increment", "shape", "size", *UPDATE_OPS)
_IN_PYTHON = ("assert", "print", "py_func")


def narrow_parameters(program: Program, policy: Policy, with_norms: bool = False) -> set[str]:
    """Return the parameters that no forward op needs in float32."""
    wanted, needed = set[str](), set(_named_by_owners(program))
    for op in _ops_of(program) if policy.level == "O2" else ():
        if role_of(op) is Role.FORWARD and op.type not in _OF_ANY_DTYPE:
            is_narrow = _may_narrow(op, policy) and (with_norms or op.type not in _NORMS)
            (wanted if is_narrow else needed).update(op.input_arg_names)
    return {x.name for x in program.all_parameters() if x.dtype == FLOAT32} & wanted - needed


def rewrite(program: Program, policy: Policy, parameters: Collection[str]) -> set[str]:
    """Edit `program`, in which `parameters` get 16 bits too. Return all the names that got them."""
    for op in _ops_of(program):
        if desc_of(op).attrs.get("multi_precision") and set(op.input("Param")) & set(parameters):
            raise ValueError(
                f"{op.type} ({desc_of(op).source}) was given a float32 parameter, so "
                "multi_precision has made no master weight; cast the model before minimize, or "
                "use amp.decorate"
            )
    rewriter = _Rewriter(program, policy)
    for parameter in program.all_parameters():
        if parameter.name in parameters and parameter.dtype == FLOAT32:
            rewriter.retype(parameter, policy.dtype)
    rewriter.run(program.global_block())
    note_change(program)
    return rewriter.narrowed


def _ops_of(program: Program) -> list[Operator]:
    return [op for block in program.blocks for op in block.ops]


def _may_narrow(op: Operator, policy: Policy) -> bool:
    return ops.lookup(op.type) is not None and op.type not in _IN_PYTHON and policy.admits(op)


def _named_by_owners(program: Program) -> Iterator[str]:
    """What enters or leaves a branch, a loop or a custom op keeps its dtype."""
    for op in _ops_of(program):
        if sub_blocks_of(op):
            yield from op.input_arg_names + op.output_arg_names
            yield from (
                x for value in desc_of(op).attrs.values() if isinstance(value, list) for x in value
            )


class _Rewriter:
    def __init__(self, program: Program, policy: Policy) -> None:
        self._policy = policy
        self.narrowed: set[str] = set()
        writes = Counter(name for op in _ops_of(program) for name in op.output_arg_names)
        self._fixed = {name for name, count in writes.items() if count > 1}
        self._fixed.update(x.name for x in program.list_vars() if x.persistable or x.is_data)
        self._fixed.update(_named_by_owners(program))

    def retype(self, variable: Variable, dtype: DType) -> None:
        set_type(variable, type_of(variable)._replace(dtype=dtype))
        self.narrowed.add(variable.name)

    def run(self, block: Block) -> None:
        original, block.ops = block.ops, []
        for op in original:
            for inner in sub_blocks_of(op):
                self.run(inner)
            self._cast_inputs(op)
            block.ops.append(op)
            self._fit_outputs(op)
        replace_ops(block, block.ops)

    def _cast_inputs(self, op: Operator) -> None:
        for slot, dtypes in self._wanted_dtypes(op).items():
            for i, (x, dtype) in enumerate(zip(_variables(op, slot), dtypes, strict=True)):
                if x.dtype != dtype:
                    converted = _twin(op, x, dtype)
                    _append_cast(op, x, converted)
                    desc_of(op).inputs[slot][i] = converted.name
        if op.type == "cast" and op.has_attr("in_dtype"):
            desc_of(op).attrs["in_dtype"] = ops.dtype_code(_variables(op, "X")[0].dtype)

    def _wanted_dtypes(self, op: Operator) -> dict[str, list[DType]]:
        if op.type in _OF_ANY_DTYPE:
            return {}
        if op.type == BACKWARD_OP:
            targets = zip(_variables(op, "Targets"), desc_of(op).attrs["seeded"], strict=True)
            return {"TargetGrads": [x.dtype for x, is_seeded in targets if is_seeded]}
        inputs = {slot: _variables(op, slot) for slot in desc_of(op).inputs}
        dtypes = {
            slot: [FLOAT32 if x.name in self.narrowed else x.dtype for x in variables]
            for slot, variables in inputs.items()
        }
        definition, half = ops.lookup(op.type), self._policy.dtype
        if not (definition and _may_narrow(op, self._policy)):
            return dtypes
        slots = ["X"] if op.type in _NORMS else [x for x in inputs if x in definition.inputs]
        given = {x.dtype for slot in slots for x in inputs[slot]}
        if FLOAT32 in given and self._policy.yields_to_float32(op):
            return dtypes
        if any(
            x.dtype not in (FLOAT32, half) for s in slots for x in inputs[s] if type_of(x).is_float
        ):
            return dtypes
        narrow = {s: [half if x == FLOAT32 else x for x in dtypes[s]] for s in slots}
        return narrow if op.type in _NORMS else dtypes | narrow

    def _fit_outputs(self, op: Operator) -> None:
        for slot, dtypes in _result_dtypes(op).items():
            for i, (name, dtype) in enumerate(
                zip(desc_of(op).outputs.get(slot, ()), dtypes, strict=False)
            ):
                target = op.block._var_recursive(name)
                if target.dtype != dtype and name in self._fixed:
                    result = _twin(op, target, dtype)
                    desc_of(op).outputs[slot][i] = result.name
                    _append_cast(op, result, target)
                elif target.dtype != dtype:
                    self.retype(target, dtype)


def _variables(op: Operator, slot: str) -> list[Variable]:
    return [op.block._var_recursive(name) for name in desc_of(op).inputs.get(slot, ())]


def _result_dtypes(op: Operator) -> dict[str, list[DType]]:
    if op.type == BACKWARD_OP:
        return {"Grads": [x.dtype for x in _variables(op, "Sources")]}
    inputs = {slot: _variables(op, slot) for slot in desc_of(op).inputs}
    if not ops.lookup(op.type) or any(
        is_tensor_array(x) for given in inputs.values() for x in given
    ):
        return {}
    types = infer(op.type, inputs, desc_of(op).attrs)
    return {slot: [type.dtype for type in types[slot]] for slot in types}


def _twin(op: Operator, x: Variable, dtype: DType) -> Variable:
    suffix = {FLOAT16: "fp16", FLOAT32: "fp32"}.get(dtype, "bf16")
    name, type = unused_name(op.block, f"{x.name}.cast_{suffix}"), type_of(x)._replace(dtype=dtype)
    return add_variable(op.block, Variable(op.block, name, type, stop_gradient=x.stop_gradient))


def _append_cast(beside: Operator, x: Variable, out: Variable) -> None:
    attrs = {name: value for name, value in desc_of(beside).attrs.items() if name in LABELS}
    attrs |= {"in_dtype": ops.dtype_code(x.dtype), "out_dtype": ops.dtype_code(out.dtype)}
    block = beside.block
    block.ops.append(
        Operator(block, "cast", {"X": [x.name]}, {"Out": [out.name]}, attrs, desc_of(beside).source)
    )
