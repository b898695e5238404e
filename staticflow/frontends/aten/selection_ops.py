"""How each op treats the padding of a selection. One that is not here refuses a selection."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from staticflow.frontends.aten.calls import Call, each_tensor, name_of, tensors_in
from staticflow.frontends.aten.counts import Count
from staticflow.frontends.aten.rules.checks import require
from staticflow.frontends.aten.selections import HANDLERS, REFUSAL, Handler, Padding, Selections
from staticflow.frontends.aten.table import entering
from staticflow.frontends.aten.tensors import untraced

_NONE, _MEAN, _SUM = range(3)


def handles(names: str) -> Callable[[Handler], Handler]:
    return entering(HANDLERS, names)


# Choosing


def _positions_of(is_chosen: torch.Tensor) -> tuple[torch.Tensor, Count]:
    """Return where a vector is true, followed by repeats of the first such position."""
    room = len(is_chosen)
    ranks = is_chosen.cumsum(0)
    size = Count(is_chosen.sum(), room)
    places = torch.where(is_chosen, ranks - 1, room)
    positions = ranks.new_zeros(room + 1).scatter(0, places, torch.arange(room))[:room]
    return torch.where(size.is_live(), positions, positions[:1]), size


def _coordinates(selections: Selections, mask: torch.Tensor) -> list[torch.Tensor]:
    positions, size = _positions_of((selections.filled(mask, 0) != 0).flatten())
    steps = [math.prod(mask.shape[axis + 1 :]) for axis in range(mask.ndim)]
    found = [positions // step % length for step, length in zip(steps, mask.shape, strict=True)]
    return [selections.padded(x, 0, size) for x in ([positions] if mask.ndim == 1 else found)]


@handles("nonzero.default")
def nonzero(selections: Selections, call: Call) -> torch.Tensor:
    (mask,) = call.args
    if not mask.ndim:
        raise NotImplementedError(REFUSAL)
    if not mask.numel():
        return torch.zeros(0, mask.ndim, dtype=torch.int64)
    columns = _coordinates(selections, mask)
    return selections.padded(torch.stack(columns, 1), 0, _first_padding(selections, columns).size)


@handles("nonzero_numpy where.default")
def nonzero_by_axis(selections: Selections, call: Call) -> list[torch.Tensor]:
    return _coordinates(selections, call.args[0])


@handles("cat")
def concatenate(selections: Selections, call: Call) -> torch.Tensor:
    pieces, axis = call.positional()
    pieces, first = [x for x in pieces if x.numel()], _first_padding(selections, pieces)
    if (axis := axis % pieces[0].ndim) != first.axis:
        return selections.padded(
            torch.cat([selections.aligned(x, *first) for x in pieces], axis), *first
        )
    masks = []
    for piece in pieces:
        own = selections.padding_of(piece)
        if own and own.axis != axis:
            raise NotImplementedError(REFUSAL)
        masks.append(own.size.is_live() if own else torch.ones(piece.shape[axis], dtype=torch.bool))
    positions, size = _positions_of(torch.cat(masks))
    return selections.padded(torch.cat(pieces, axis).index_select(axis, positions), axis, size)


# Ops that treat each row by itself


def _first_padding(selections: Selections, values: Any) -> Padding:
    return next(filter(None, map(selections.padding_of, tensors_in(values))))


def _broadcast(selections: Selections, values: Any) -> tuple[Any, int, Count]:
    """Align the tensors at their last axes. Also give the padded axis, counted from the end."""
    first = next(x for x in tensors_in(values) if selections.padding_of(x))
    axis, size = _first_padding(selections, first)
    axis -= first.ndim
    return each_tensor(lambda x: selections.aligned(x, x.ndim + axis, size), values), axis, size


@handles("""pointwise where masked_fill broadcast_tensors copy isin.Tensor_Scalar lerp isclose
    __and__ __or__ __xor__ floor_divide rsub isfinite isinf isnan square clamp clamp_min clamp_max
    max.other min.other gelu silu mish relu6 leaky_relu elu selu celu softplus hardtanh hardswish
    hardsigmoid log_sigmoid nan_to_num""")
def pointwise(selections: Selections, call: Call) -> Any:
    args, axis, size = _broadcast(selections, call.args)
    found = call.op(*args, **call.kwargs)
    for x in tensors_in(found):
        selections.padded(x, x.ndim + axis, size)
    return found


@handles("""to _to_copy type_as clone contiguous detach alias dropout fill zero zeros_like ones_like
    empty_like full_like rand_like randn_like bernoulli.default""")
def like_its_input(selections: Selections, call: Call) -> torch.Tensor:
    padding = selections.padding_of(call.args[0])
    return selections.padded(call.run(), *padding) if padding else call.run()


handles("new_zeros new_ones new_empty new_full result_type")(lambda _, call: call.run())


def _padded_axes(selections: Selections, call: Call, found: Any) -> list[list[int]]:
    """Return each result's axes that grow with the padded ones of the arguments."""

    def grown(x: torch.Tensor) -> torch.Tensor:
        axis = (selections.padding_of(x) or [None])[0]
        sizes = [size + (each == axis) for each, size in enumerate(x.shape)]
        return torch.empty(sizes, dtype=x.dtype, device="meta")

    try:
        with untraced():
            probes = tensors_in(call.op(*each_tensor(grown, call.args), **call.kwargs))
    except RuntimeError:
        raise NotImplementedError(REFUSAL) from None
    return [
        [axis for axis in range(x.ndim) if x.shape[axis] != probe.shape[axis]]
        if x.ndim == probe.ndim
        else [0, 0]
        for x, probe in zip(tensors_in(found), probes, strict=True)
    ]


def _followed(selections: Selections, call: Call, found: Any, size: Count, least: int = 1) -> Any:
    """Mark the results' padding. Each must have at least `least` such axes, and at most one."""
    for x, axes in zip(tensors_in(found), _padded_axes(selections, call, found), strict=True):
        if not least <= len(axes) <= 1 or any(x.shape[axis] != size.capacity for axis in axes):
            raise NotImplementedError(REFUSAL)
        for axis in axes:
            selections.padded(x, axis, size)
    return found


def _with_one_size(selections: Selections, call: Call) -> tuple[Call, Count]:
    size = _first_padding(selections, call.args).size

    def resized(x: torch.Tensor) -> torch.Tensor:
        own = selections.padding_of(x)
        return selections.aligned(x, own.axis, size) if own and own.size is not size else x

    return Call(call.op, tuple(each_tensor(resized, call.args)), call.kwargs), size


@handles("permute t transpose movedim numpy_T mT unsqueeze squeeze stack layer_norm rms_norm")
def by_rows(selections: Selections, call: Call) -> Any:
    call, size = _with_one_size(selections, call)
    return _followed(selections, call, call.run(), size)


@handles("embedding one_hot")
def looked_up(selections: Selections, call: Call) -> torch.Tensor:
    is_table = name_of(call.op) == "embedding" and selections.padding_of(call.args[0])
    if is_table or call.named().get("num_classes", 0) < 0:
        raise NotImplementedError(REFUSAL)
    return selections.padded(call.run(), *_first_padding(selections, call.args))


@handles("linear matmul mm bmm mv dot")
def product(selections: Selections, call: Call) -> Any:
    call, size = _with_one_size(selections, call)
    with untraced():
        is_summed = _padded_axes(selections, call, call.result_types()) == [[]]
    if is_summed:
        return call.op(*each_tensor(lambda x: selections.filled(x, 0), call.args))
    return _followed(selections, call, call.run(), size)


@handles("expand expand_as broadcast_to")
def expand(selections: Selections, call: Call) -> torch.Tensor:
    if name_of(call.op) == "expand_as":
        return pointwise(selections, call)
    x, found = call.args[0], call.run()
    axis, size = _first_padding(selections, x)
    if found.shape[axis - x.ndim] != size.capacity:
        raise NotImplementedError(REFUSAL)
    return selections.padded(found, axis + found.ndim - x.ndim, size)


@handles("view _unsafe_view reshape flatten unflatten ravel view_as reshape_as")
def reshape(selections: Selections, call: Call) -> torch.Tensor:
    """The chosen elements stay first if their axis is the outermost of those that merge."""
    x, found = call.args[0], call.run()
    if not (padding := selections.padding_of(x)):
        raise NotImplementedError(REFUSAL)
    before, size = math.prod(x.shape[: padding.axis]), padding.size
    axes = [axis for axis in range(found.ndim) if math.prod(found.shape[:axis]) == before]
    if not axes:
        raise NotImplementedError(REFUSAL)
    axis = next((axis for axis in axes if found.shape[axis] == size.capacity), axes[-1])
    if (room := found.shape[axis]) % size.capacity == 0:
        return selections.padded(found, axis, size.times(room // size.capacity))
    given = call.args[1] if isinstance(call.args[1], list) else []
    if size.capacity % room or given[axis : axis + 1] != [-1]:
        raise NotImplementedError(REFUSAL)
    require(size.value % (width := size.capacity // room) == 0)
    return selections.padded(found, axis, Count(size.value // width, room))


# Ops along axes


def _lowest(x: torch.Tensor) -> Any:
    if x.dtype == torch.bool:
        return False
    return -math.inf if x.is_floating_point() else torch.iinfo(x.dtype).min


def _highest(x: torch.Tensor) -> Any:
    if x.dtype == torch.bool:
        return True
    return math.inf if x.is_floating_point() else torch.iinfo(x.dtype).max


_NEUTRAL: dict[str, Callable[[torch.Tensor], Any]] = {
    **dict.fromkeys(["sum", "any", "cumsum", "count_nonzero", "mean"], lambda x: 0),
    **dict.fromkeys(["linalg_vector_norm", "norm"], lambda x: 0),
    **dict.fromkeys(["prod", "all", "cumprod"], lambda x: 1),
    **dict.fromkeys(["max", "amax", "argmax", "logsumexp", "softmax", "log_softmax"], _lowest),
    **dict.fromkeys(["min", "amin", "argmin"], _highest),
}
"""The padding that changes no result."""
_NEED_AN_ELEMENT = "max", "amax", "argmax", "min", "amin", "argmin"


def _crosses(call: Call, x: torch.Tensor, axis: int) -> bool:
    named = call.named().get("dim")
    axes = [named] if isinstance(named, int) else named or range(x.ndim)
    return axis in [each % x.ndim for each in axes]


@handles(" ".join(_NEUTRAL))
@handles("""select slice narrow split split_with_sizes chunk unbind sort argsort topk glu
    cosine_similarity var std""")
def along_axes(selections: Selections, call: Call) -> Any:
    x, name, named = call.args[0], name_of(call.op), call.named()
    if not (padding := selections.padding_of(x)):
        raise NotImplementedError(REFUSAL)
    is_all = name == "slice" and not named["start"] and named["step"] == 1
    is_all = is_all and (named["end"] is None or named["end"] >= padding.size.capacity)
    if is_all or not _crosses(call, x, padding.axis):
        return by_rows(selections, call)
    if name in ("var", "std"):
        variance = _variance(selections, x, padding.size, named)
        return variance.sqrt() if name == "std" else variance
    power = named.get("ord", named.get("p"))
    if name not in _NEUTRAL or (power is not None and power < 0):
        raise NotImplementedError(REFUSAL)
    if name in _NEED_AN_ELEMENT:
        require(padding.size.value > 0)
    found = call.op(selections.filled(x, _NEUTRAL[name](x)), *call.args[1:], **call.kwargs)
    if name == "mean":
        return _per_element(found, padding.size)
    is_running = name in ("cumsum", "cumprod", "softmax", "log_softmax")
    return selections.padded(found, *padding) if is_running else found


def _per_element(mean: torch.Tensor, size: Count) -> torch.Tensor:
    """Turn a mean over the whole room into one over the chosen elements."""
    wide = torch.promote_types(mean.dtype, torch.float32)
    return (mean.to(wide) * size.capacity / size.value.to(wide)).to(mean.dtype)


def _variance(selections: Selections, x: torch.Tensor, size: Count, named: Any) -> torch.Tensor:
    axes, correction = named.get("dim"), named.get("correction", named.get("unbiased"))
    mean = _per_element(selections.filled(x, 0).mean(axes, keepdim=True), size)
    deviations = selections.padded(x - mean, *_first_padding(selections, x))
    total = selections.filled(deviations, 0).square().sum(axes, named.get("keepdim", False))
    count = size.value * (x.numel() // total.numel() // size.capacity)
    return total / (count - float(1 if correction is None else correction)).clamp(min=0)


# Losses


def _reduced(selections: Selections, losses: torch.Tensor, reduction: int) -> torch.Tensor:
    if reduction == _NONE:
        return losses
    filled, size = selections.filled(losses, 0), _first_padding(selections, losses).size
    return _per_element(filled.mean(), size) if reduction == _MEAN else filled.sum()


@handles("""mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss kl_div poisson_nll_loss
    binary_cross_entropy binary_cross_entropy_with_logits""")
def loss_of_each(selections: Selections, call: Call) -> torch.Tensor:
    losses = pointwise(selections, call.replacing(reduction=_NONE))
    return _reduced(selections, losses, call.named()["reduction"])


@handles("cross_entropy_loss nll_loss_nd nll_loss")
def loss_of_classes(selections: Selections, call: Call) -> torch.Tensor:
    named, (axis, size) = call.named(), _first_padding(selections, call.args[:2])
    if axis or named["self"].ndim < 2:
        raise NotImplementedError(REFUSAL)
    x, target = (selections.aligned(each, 0, size) for each in call.args[:2])
    if target.is_floating_point():
        losses = call.replacing(self=x, target=target, reduction=_NONE).run()
        return _reduced(selections, selections.padded(losses, 0, size), named["reduction"])
    ignored = selections.filled(target.long(), 0).masked_fill(
        ~size.is_live(0, target.ndim), named["ignore_index"]
    )
    found = call.replacing(self=x, target=ignored).run()
    return selections.padded(found, 0, size) if named["reduction"] == _NONE else found


@handles("ctc_loss")
def loss_of_sequences(selections: Selections, call: Call) -> torch.Tensor:
    """The samples' labels may be joined by a mask. Their lengths then keep off the padding."""
    named = call.named()
    padded = [x for x in call.tensors() if selections.padding_of(x)]
    if len(padded) > 1 or padded[0] is not named["targets"] or padded[0].ndim != 1:
        raise NotImplementedError(REFUSAL)
    total = torch.as_tensor(named["target_lengths"]).sum()
    require(total == _first_padding(selections, padded).size.value)
    return call.run()


# Reading and writing at chosen positions


def _checked(selections: Selections, x: torch.Tensor, axis: int, index: torch.Tensor) -> Any:
    """An index into a selection must stay out of its padding."""
    own = selections.padding_of(x)
    if own and own.axis == axis:
        is_inside = (index >= 0) & (index < own.size.value)
        padding = selections.padding_of(index)
        require(
            is_inside | ~padding.size.is_live(padding.axis, index.ndim) if padding else is_inside
        )
    return own if own and own.axis != axis else None


def _harmless(found: torch.Tensor, size: Count) -> torch.Tensor:
    """If nothing is chosen, the padding was read from a row that may hold anything."""
    return found.masked_fill(size.value == 0, int(found.is_floating_point()))


def _as_positions(selections: Selections, indices: list[Any]) -> list[Any]:
    is_mask = [x is not None and x.dtype in (torch.bool, torch.uint8) for x in indices]
    pairs = zip(indices, is_mask, strict=True)
    found = [y for x, masks in pairs for y in (_coordinates(selections, x) if masks else [x])]
    return _broadcast(selections, found)[0] if any(map(selections.padding_of, found)) else found


@handles("index.Tensor _unsafe_index")
def index(selections: Selections, call: Call) -> torch.Tensor:
    x, indices = call.args[0], _as_positions(selections, call.args[1])
    for axis, each in enumerate(indices):
        if each is not None:
            _checked(selections, x, axis, each)
    call, own = Call(call.op, (x, indices), {}), selections.padding_of(x)
    if not any(map(selections.padding_of, indices)):
        assert own
        return _followed(selections, call, call.run(), own.size, least=0)
    size = _first_padding(selections, indices).size
    return _followed(selections, call, _harmless(call.run(), size), size)


@handles("masked_select")
def masked_select(selections: Selections, call: Call) -> torch.Tensor:
    x, mask = pointwise(
        selections, Call(torch.ops.aten.broadcast_tensors.default, (call.args,), {})
    )
    return index(selections, Call(torch.ops.aten.index.Tensor, (x, [mask]), {}))


@handles("index_select gather")
def gather(selections: Selections, call: Call) -> torch.Tensor:
    x, axis, positions = call.args
    axis, is_gather = axis % x.ndim, name_of(call.op) == "gather"
    other, padding = _checked(selections, x, axis, positions), selections.padding_of(positions)
    if other and not is_gather and not padding:
        return by_rows(selections, call)
    if other and not is_gather:
        raise NotImplementedError(REFUSAL)
    if other:
        return selections.padded(x.gather(axis, selections.aligned(positions, *other)), *other)
    if not padding:
        return call.run()
    found = _harmless(call.run(), padding.size)
    return selections.padded(found, padding.axis if is_gather else axis, padding.size)


def _with_spare(x: torch.Tensor, axis: int) -> torch.Tensor:
    """Add a slice, which takes what the padding writes."""
    return torch.cat([x, torch.ones_like(x.narrow(axis, 0, 1))], axis)


def _sent_to_spare(selections: Selections, positions: torch.Tensor, length: int) -> torch.Tensor:
    require(selections.filled(positions, 0) < length)
    return selections.filled(positions, length)


@handles("scatter scatter_add scatter_reduce index_add index_copy index_fill index_reduce")
def scatter(selections: Selections, call: Call) -> torch.Tensor:
    x, axis, positions, source, *rest = call.args
    axis, is_scatter = axis % x.ndim, name_of(call.op).startswith("scatter")
    if own := selections.padding_of(x):
        if own.axis == axis or not is_scatter:
            raise NotImplementedError(REFUSAL)
        args = each_tensor(lambda each: selections.aligned(each, *own), call.args)
        return selections.padded(call.op(*args, **call.kwargs), *own)
    if not (padding := selections.padding_of(positions)):
        raise NotImplementedError(REFUSAL)
    if torch.is_tensor(source) and source.ndim:
        source = selections.aligned(source, padding.axis if is_scatter else axis, padding.size)
        source = selections.filled(source, 1)
    positions = _sent_to_spare(selections, positions, x.shape[axis])
    found = call.op(_with_spare(x, axis), axis, positions, source, *rest, **call.kwargs)
    return found.narrow(axis, 0, x.shape[axis]).contiguous()


@handles("index_put _unsafe_index_put")
def index_put(selections: Selections, call: Call) -> torch.Tensor:
    x, indices, value, adds = call.positional()
    if own := selections.padding_of(x):
        (mask, *others) = indices
        if others or mask.dtype != torch.bool or value.numel() != 1 or own.axis >= mask.ndim:
            raise NotImplementedError(REFUSAL)
        return selections.padded(x.index_put([selections.aligned(mask, *own)], value, adds), *own)
    indices = _as_positions(selections, indices)
    if not (axes := [axis for axis, each in enumerate(indices) if selections.padding_of(each)]):
        raise NotImplementedError(REFUSAL)
    read = index(selections, Call(torch.ops.aten.index.Tensor, (x.detach(), indices), {}))
    place, size = _first_padding(selections, read)
    value = selections.aligned(value, place - read.ndim + value.ndim, size)
    axis, length = axes[0], x.shape[axes[0]]
    require(selections.filled(indices[axis], 0) >= -length)
    wrapped = torch.where(indices[axis] < 0, indices[axis] + length, indices[axis])
    wrapped = selections.padded(wrapped, *_first_padding(selections, indices[axis]))
    indices[axis] = _sent_to_spare(selections, wrapped, length)
    found = torch.ops.aten.index_put(_with_spare(x, axis), indices, value, adds)
    return found.narrow(axis, 0, length).contiguous()
