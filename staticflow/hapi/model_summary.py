"""A table of a network's layers, with their shapes and parameters."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from staticflow import nn, tensor
from staticflow._engine.program import Variable, program_guard
from staticflow._engine.program.mode import MODE
from staticflow.autograd import no_grad
from staticflow.hapi.steps import as_list, keeping_modes, scratch_program
from staticflow.nn.layer import Layer, require_layer
from staticflow.static import InputSpec
from staticflow.utils.nests import flatten


class Call(NamedTuple):
    layer: Layer
    inputs: tuple[Any, ...]
    outputs: Any


def calls_in(net: Layer, inputs: Sequence[Any]) -> list[Call]:
    """Call the network for inference, on zeros for any InputSpec, and list each layer's calls."""
    calls: list[Call] = []
    with ExitStack() as stack:
        stack.enter_context(keeping_modes(require_layer("net", net)))
        stack.enter_context(program_guard(scratch_program()) if MODE.is_static else no_grad())
        for layer in net.sublayers(include_self=True):
            hook = layer.register_forward_post_hook(lambda *call: calls.append(Call(*call)))
            stack.callback(hook.remove)
        net.eval()
        net(*[_zeros(x) if isinstance(x, InputSpec) else x for x in inputs])
    return calls


def _zeros(spec: InputSpec) -> Variable:
    return tensor.zeros([1 if x is None or x < 0 else x for x in spec.shape], spec.dtype)


def elements(tensors: Iterable[Any]) -> int:
    return sum(abs(math.prod(x.shape)) for x in tensors if isinstance(x, Variable))


def shapes(nest: Any) -> list[Any]:
    if isinstance(nest, list | tuple | dict):
        return [shapes(x) for x in (nest.values() if isinstance(nest, dict) else nest)]
    return list(getattr(nest, "shape", ()))


def print_table(*sections: Sequence[Sequence[object]], notes: Sequence[str] = ()) -> None:
    cells = [[[str(x) for x in row] for row in rows] for rows in sections]
    columns = zip(*(row for rows in cells for row in rows), strict=True)
    widths = [max(map(len, column)) + 4 for column in columns]
    print("-" * sum(widths))
    for rows in cells:
        for row in rows:
            print("".join(map(str.center, row, widths)).rstrip())
        print("=" * sum(widths))
    for note in notes:
        print(note)


def _specs(sizes: Any, dtypes: Any) -> list[InputSpec]:
    entries = as_list(sizes)
    if all(x is None or isinstance(x, numbers.Integral) for x in entries):
        entries = [entries]
    kinds = as_list(dtypes) or [getattr(x, "dtype", "float32") for x in entries]
    kinds *= len(entries) if len(kinds) == 1 else 1
    if len(kinds) != len(entries):
        raise ValueError(f"there are {len(entries)} inputs, but {len(kinds)} dtypes")
    return [InputSpec(getattr(x, "shape", x), y) for x, y in zip(entries, kinds, strict=True)]


def _label(layer: Layer) -> str:
    number = layer.full_name().rpartition("_")[2]
    return f"{type(layer).__name__}-{int(number) + 1}"


def summary(
    net: Layer, input_size: Any = None, dtypes: Any = None, input: Any = None
) -> dict[str, int]:
    """Print each layer's shapes and parameters, and return "total_params" and "trainable_params".

    `input_size` is a shape or an InputSpec, or a list of them. `input` is a value for `net` itself.
    """
    if input_size is None and input is None:
        raise ValueError("summary needs input_size or input")
    *inner, whole = calls_in(net, _specs(input_size, dtypes) if input is None else [input])
    calls = [x for x in inner if not isinstance(x.layer, nn.Sequential)] or [whole]
    rows = [
        (_label(x), shapes(inputs), shapes(outputs), f"{elements(x.parameters(False)):,}")
        for x, inputs, outputs in calls
    ]
    total = elements(net.parameters())
    trainable = elements(x for x in net.parameters() if x.trainable and not x.stop_gradient)
    floats = {
        "Input size": elements(flatten(whole.inputs)),
        "Forward/backward pass size": 2 * elements(flatten([x.outputs for x in calls])),
        "Params size": total,
    }
    floats["Estimated Total Size"] = sum(floats.values())
    counts = {"Total": total, "Trainable": trainable, "Non-trainable": total - trainable}
    notes = [f"{name} params: {count:,}" for name, count in counts.items()]
    notes += [f"{name} (MB): {4 * count / 2**20:.2f}" for name, count in floats.items()]
    print_table([("Layer (type)", "Input Shape", "Output Shape", "Param #")], rows, notes=notes)
    return {"total_params": total, "trainable_params": trainable}
