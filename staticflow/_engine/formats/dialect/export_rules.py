"""staticflow's ops, and forms of ops, that Paddle spells in another way or composes."""

from __future__ import annotations

import string

import numpy as np

from staticflow._engine import ops
from staticflow._engine.formats.dialect.rewriting import Rewriter, Rules
from staticflow._engine.graph import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    kind_of,
    placeholder,
    value_range,
)
from staticflow._engine.ops.einsum import parse_equation
from staticflow._engine.program import Operator
from staticflow._engine.program.operator import desc_of

EXPORT_RULES = Rules()
rule = EXPORT_RULES.of


def _stating(op_type: str, **attrs: object) -> None:
    """Have the op say what staticflow's always does."""

    @rule(op_type)
    def stated(out: Rewriter, op: Operator) -> None:
        desc_of(op).attrs |= attrs
        out.keep(op)


_stating("kldiv_loss", reduction="none")
_stating("unique", return_index=True, return_inverse=True, return_counts=True, is_sorted=True)
_stating("unique_consecutive", return_inverse=True, return_counts=True)
_stating("print", tensor_name="")
_stating("assert", tensor_names=())


@rule("require")
def _require(out: Rewriter, op: Operator) -> None:
    del desc_of(op).attrs["reason"]
    out.finish(op, "assert", desc_of(op).inputs)


@rule("cast")
def _cast(out: Rewriter, op: Operator) -> None:
    desc_of(op).attrs["in_dtype"] = ops.dtype_code(out.type_of(*op.input("X")).dtype)
    out.keep(op)


@rule("fill_constant")
def _fill(out: Rewriter, op: Operator) -> None:
    """Only the text holds all digits."""
    value, dtype = op.attr("value"), ops.dtype_from_code(op.attr("dtype"))
    if not op.attr("str_value") and np.isfinite(float(value)) and np.float32(value).item() != value:
        desc_of(op).attrs["str_value"] = repr(float(value) if kind_of(dtype) == "f" else int(value))
    if "ValueTensor" in desc_of(op).inputs:
        desc_of(op).inputs["ValueTensor"] = [out.cast(op.input("ValueTensor")[0], dtype)]
    out.keep(op)


@rule("expand_as_v2")
def _expand_as(out: Rewriter, op: Operator) -> None:
    shape = out.type_of(*op.input("Y")).shape
    desc_of(op).attrs["target_shape"] = list(map(int, shape))
    out.keep(op)


@rule("range")
def _range(out: Rewriter, op: Operator) -> None:
    del desc_of(op).attrs["length"]
    dtype = out.type_of(*op.input("Start")).dtype
    desc_of(op).inputs = {
        slot: [out.cast(name, dtype)] for slot, (name,) in desc_of(op).inputs.items()
    }
    out.keep(op)


@rule("linspace")
def _linspace(out: Rewriter, op: Operator) -> None:
    count = desc_of(op).attrs.pop("num", None)
    given = desc_of(op).inputs.get("Num")
    desc_of(op).inputs["Num"] = [
        out.cast(given[0], INT32) if given else out.full([1], count, INT32)
    ]
    out.keep(op)


@rule("slice", "strided_slice")
def _slice(out: Rewriter, op: Operator) -> None:
    shape, attrs = out.type_of(*op.input("Input")).shape, desc_of(op).attrs
    for name in ("starts", "ends"):
        for axis, bound in zip(attrs["axes"], attrs.get(name, ()), strict=False):
            if 2**31 - 1 <= abs(bound) < shape[axis]:
                raise NotImplementedError(f"with the bound {bound}, which needs more than 32 bits")
    is_fixed = set(desc_of(op).inputs) == {"Input"}
    desc_of(op).attrs["infer_flags"] = [1 if is_fixed else -1] * len(op.attr("axes"))
    out.keep(op)


@rule("set_value")
def _set_value(out: Rewriter, op: Operator) -> None:
    desc_of(op).attrs["dtype"] = ops.dtype_code(out.type_of(*op.input("Input")).dtype)
    out.keep(op)


def _from_the_start(out: Rewriter, op: Operator, x: str, axes: int | range) -> None:
    """Paddle's ops take no index that counts from the end."""
    (index,), span = op.input("Index"), range(axes, axes + 1) if isinstance(axes, int) else axes
    sizes = out.emit(
        "slice",
        {"Input": out.emit("shape", {"Input": x})},
        axes=[0],
        starts=[span.start],
        ends=[span.stop],
        decrease_axis=[0] * isinstance(axes, int),
    )
    dtype = out.type_of(index).dtype
    is_negative = out.cast(out.binary("less_than", index, out.full([], 0, dtype)), dtype)
    shift = out.binary("elementwise_mul", is_negative, out.cast(sizes, dtype))
    desc_of(op).inputs["Index"] = [out.binary("elementwise_add", index, shift)]


@rule("gather", "gather_nd")
def _gather(out: Rewriter, op: Operator) -> None:
    (x,), index = op.input("X"), out.type_of(*op.input("Index"))
    desc_of(op).attrs.pop("overwrite", None)  # It concerns the gradient.
    if desc_of(op).attrs.pop("from_the_end"):
        rank = len(out.type_of(x).shape)
        axes = op.attr("axis") % rank if op.type == "gather" else range(index.shape[-1])
        _from_the_start(out, op, x, axes)
    out.keep(op)


@rule("repeat_interleave")
def _repeat_interleave(out: Rewriter, op: Operator) -> None:
    """Paddle's needs a count for each entry."""
    counts = desc_of(op).inputs.get("RepeatsTensor")
    if counts and out.type_of(*counts).size == 1:
        axis = op.attr("dim") % len(out.type_of(*op.input("X")).shape)
        shape = out.emit("shape", {"Input": op.input("X")})
        size = out.emit("slice", {"Input": shape}, axes=[0], starts=[axis], ends=[axis + 1])
        counts[0] = out.emit("expand_v2", {"X": counts, "Shape": size}, shape=[-1])
    out.keep(op)


@rule("index_put")
def _index_put(out: Rewriter, op: Operator) -> None:
    """Paddle's needs an index that has an axis."""
    indices = op.input("indices")
    if not any(out.type_of(x).shape for x in indices):
        desc_of(op).inputs["indices"] = [out.emit("reshape2", {"X": x}, shape=[1]) for x in indices]
    out.keep(op)


@rule("take_along_axis", "put_along_axis")
def _along_axis(out: Rewriter, op: Operator) -> None:
    desc_of(op).attrs["Axis"] %= len(out.type_of(*op.input("Input")).shape)
    _from_the_start(out, op, op.input("Input")[0], op.attr("Axis"))
    if op.type == "put_along_axis":
        desc_of(op).inputs["Value"] = out.broadcast(*op.input("Value"), *op.input("Index"))[:1]
    out.keep(op)


@rule("where")
def _where(out: Rewriter, op: Operator) -> None:
    operands = out.broadcast(*[name for (name,) in desc_of(op).inputs.values()])
    desc_of(op).inputs = {
        slot: [name] for slot, name in zip(desc_of(op).inputs, operands, strict=True)
    }
    out.keep(op)


@rule("broadcast_tensors")
def _broadcast(out: Rewriter, op: Operator) -> None:
    for x, result in zip(out.broadcast(*op.input("X")), op.output("Out"), strict=True):
        out.emit("assign", {"X": x}, result)


@rule("multiplex")
def _multiplex(out: Rewriter, op: Operator) -> None:
    ids = out.cast(op.input("Ids")[0], INT32)
    desc_of(op).inputs["Ids"] = [out.emit("reshape2", {"X": ids}, shape=[-1, 1])]
    out.keep(op)


@rule("accuracy")
def _accuracy(out: Rewriter, op: Operator) -> None:
    guesses, label = (out.cast(op.input(slot)[0], INT64) for slot in ("Indices", "Label"))
    label = out.emit("reshape2", {"X": label}, shape=[-1, 1])
    desc_of(op).inputs = {
        "Out": [out.cast(guesses, FLOAT32)],
        "Indices": [guesses],
        "Label": [label],
    }
    out.keep(op)


@rule("clip")
def _clip(out: Rewriter, op: Operator) -> None:
    """Paddle converts its float32 bounds to the operand's dtype, so they must lie inside that."""
    dtype = out.type_of(*op.input("X")).dtype
    lowest, highest = value_range(dtype)
    x, unbounded = op.input("X")[0], {"min": lowest, "max": highest}
    if kind_of(dtype) == "f" and set(desc_of(op).inputs) == {"X"}:
        desc_of(op).attrs |= {
            name: float(np.clip(op.attr(name), lowest, highest)) for name in unbounded
        }
        out.keep(op)
        return
    for name, op_type in ("min", "elementwise_max"), ("max", "elementwise_min"):
        if given := desc_of(op).inputs.get(name.title()):
            bound = out.emit("reshape2", {"X": out.cast(given[0], dtype)}, shape=[])
            x = out.binary(op_type, x, bound)
        elif lowest < op.attr(name) < highest:
            x = out.binary(op_type, x, out.full([], op.attr(name), dtype))
    out.emit("assign", {"X": x}, op.output("Out"))


@rule("reduce_sum")
def _sum(out: Rewriter, op: Operator) -> None:
    """Left to itself, Paddle's adds up int32 as int64."""
    desc_of(op).attrs["out_dtype"] = ops.dtype_code(out.type_of(*op.output("Out")).dtype)
    out.keep(op)


@rule("split")
def _split(out: Rewriter, op: Operator) -> None:
    desc_of(op).attrs["axis"] %= len(out.type_of(*op.input("X")).shape)
    out.keep(op)


@rule("unstack")
def _unstack(out: Rewriter, op: Operator) -> None:
    desc_of(op).attrs["num"] = len(op.output("Y"))
    out.keep(op)


@rule("einsum")
def _einsum(out: Rewriter, op: Operator) -> None:
    """Paddle's takes two operands at most, small letters and a result. It does not broadcast."""
    operands = op.input("Operands")
    values = [placeholder(out.type_of(name)) for name in operands]
    labels, result = parse_equation(op.attr("equation"), values)
    letters = dict(zip(dict.fromkeys("".join(labels)), string.ascii_lowercase, strict=False))
    if not letters.keys() >= set("".join(labels)):
        raise NotImplementedError("with more than 26 labels")
    result, *labels = ("".join(map(letters.__getitem__, term)) for term in (result, *labels))
    sizes = [list(zip(term, x.shape, strict=True)) for term, x in zip(labels, values, strict=True)]
    long = {letter for pairs in sizes for letter, size in pairs if size != 1}
    for i, pairs in enumerate(sizes):
        if axes := [axis for axis, (x, size) in enumerate(pairs) if size == 1 and x in long]:
            operands[i] = out.emit("squeeze2", {"X": operands[i]}, axes=axes)
            labels[i] = "".join(x for axis, x in enumerate(labels[i]) if axis not in axes)
    if len(operands) > 2:
        needed = set(result).union(*labels[2:])
        kept = "".join(x for x in dict.fromkeys(labels[0] + labels[1]) if x in needed)
        equation = f"{labels[0]},{labels[1]}->{kept}"
        first = out.emit("einsum", {"Operands": operands[:2]}, equation=equation)
        equation = f"{','.join([kept, *labels[2:]])}->{result}"
        out.emit(
            "einsum", {"Operands": [first, *operands[2:]]}, op.output("Out"), equation=equation
        )
        return
    desc_of(op).inputs["Operands"], desc_of(op).attrs["equation"] = (
        operands,
        f"{','.join(labels)}->{result}",
    )
    for slot in "InnerCache", "XShape":
        desc_of(op).outputs[slot] = [out.variable(slot, x.type) for x in values]
    out.keep(op)


@rule("checkpointoutput")
def _checkpoint(out: Rewriter, op: Operator) -> None:
    out.finish(op, "assign", {"X": op.input("X")})


@rule("addmv", "baddbmm")
def _scaled_sum(out: Rewriter, op: Operator) -> None:
    product = out.emit("matmul_v2", {slot: op.input(slot) for slot in "XY"})
    terms = [
        out.emit("scale", {"X": x}, scale=factor) if factor else out.emit("fill_any_like", {"X": x})
        for x, factor in ((product, op.attr("Alpha")), (op.input("Input")[0], op.attr("Beta")))
    ]
    out.binary("elementwise_add", terms[0], terms[1], op.output("Out"))


@rule("reduce_all", "reduce_any", "reduce_amax", "reduce_amin")
def _reduction(out: Rewriter, op: Operator) -> None:
    desc_of(op).inputs = {
        slot.replace("Axes", "Axis"): names for slot, names in desc_of(op).inputs.items()
    }
    out.keep(op)


@rule("write_to_array")
def _write_to_array(out: Rewriter, op: Operator) -> None:
    del desc_of(op).inputs["Array"]
    out.keep(op)


def _centred(out: Rewriter, op: Operator, slot: str) -> str:
    """Paddle multiplies no bytes, but float64 holds their sums exactly."""
    x, zero = out.cast(op.input(slot)[0], FLOAT64), desc_of(op).inputs.get(f"{slot}Zero")
    return out.binary("elementwise_sub", x, out.cast(zero[0], FLOAT64)) if zero else x


@rule("integer_matmul")
def _integer_matmul(out: Rewriter, op: Operator) -> None:
    product = out.binary("matmul_v2", _centred(out, op, "X"), _centred(out, op, "Y"))
    out.cast(product, INT32, op.output("Out"))


@rule("integer_conv")
def _integer_conv(out: Rewriter, op: Operator) -> None:
    inputs = {slot: _centred(out, op, slot) for slot in ("Input", "Filter")}
    row = [1] * (len(op.attr("strides")) == 1)
    if row:
        inputs = {slot: out.emit("unsqueeze2", {"X": x}, axes=[2]) for slot, x in inputs.items()}
    steps = {name: row + list(op.attr(name)) for name in ("strides", "dilations")}
    rank = len(steps["strides"])
    attrs = {"paddings": [0] * rank, "groups": op.attr("groups"), **steps}
    sums = out.emit(f"conv{rank}d", inputs, (), **attrs)
    sums = out.emit("squeeze2", {"X": sums}, axes=[2]) if row else sums
    out.cast(sums, INT32, op.output("Output"))
