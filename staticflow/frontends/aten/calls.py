"""One call of an ATen op, and what its schema says about it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch

from staticflow.frontends.aten.tensors import without_values
from staticflow.frontends.aten.torch_internals import OpOverload, is_composite, schema_of

_IN_THE_RESULT_TYPE = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_META = torch.device("meta")
_PLAIN = int | float | str | None | torch.dtype | torch.device | torch.layout | torch.memory_format


@dataclass(frozen=True)
class Traits:
    is_composite: bool
    """PyTorch defines it by other ops, and differentiates those."""
    is_random: bool
    is_view: bool
    is_in_place: bool
    outs: tuple[str, ...]
    """The names of its `out=` arguments."""
    is_mutating: bool


@functools.cache
def traits_of(op: OpOverload) -> Traits:
    schema = schema_of(op)
    written = [x for x in schema.arguments if x.alias_info and x.alias_info.is_write]
    return Traits(
        is_composite=is_composite(op),
        is_random=torch.Tag.nondeterministic_seeded in op.tags,
        is_view=not written and any(x.alias_info for x in schema.returns),
        is_in_place=len(written) == 1 and written[0].name == schema.arguments[0].name,
        outs=tuple(x.name for x in written if x.kwarg_only),
        is_mutating=bool(written),
    )


@functools.cache
def name_of(op: OpOverload) -> str:
    """Return "add" for any overload of ATen's, and "space::name" for another's."""
    name: str = schema_of(op).name.removeprefix("aten::")
    return name


def each_tensor(function: Callable[[torch.Tensor], Any], given: Any) -> Any:
    """Map the tensors of an argument or a result, which holds them at most in lists."""
    if isinstance(given, list | tuple):
        return [each_tensor(function, item) for item in given]
    return function(given) if isinstance(given, torch.Tensor) else given


def tensors_in(given: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    each_tensor(found.append, given)
    return found


def _without_elements(given: Any) -> Hashable:
    if isinstance(given, torch.Tensor):
        return given.shape, given.stride(), given.dtype
    if isinstance(given, list | tuple):
        return tuple(map(_without_elements, given))
    # 1, 1.0 and True are equal, but promote differently.
    return (type(given), given) if isinstance(given, _PLAIN) else object()


@dataclass(frozen=True)
class Call:
    op: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def tensors(self) -> list[torch.Tensor]:
        return tensors_in([self.args, list(self.kwargs.values())])

    def run(self) -> Any:
        return self.op(*self.args, **self.kwargs)

    def outline(self) -> Hashable:
        """Calls with equal outlines have the same `result_types`."""
        arguments = _without_elements([self.args, list(self.kwargs.items())])
        return self.op, arguments, torch.get_default_dtype()

    def result_types(self, op: Callable[..., Any] | None = None) -> Any:
        """Return the results as meta tensors. PyTorch so checks the arguments, too."""
        args = each_tensor(without_values, self.args)
        kwargs = {name: each_tensor(without_values, x) for name, x in self.kwargs.items()}
        if any(x.name == "device" and x.kwarg_only for x in schema_of(self.op).arguments):
            kwargs["device"] = _META
        return (op or self.op)(*args, **kwargs)

    def view_type(self) -> torch.Tensor:
        """The strides are a guess at what CPU kernels give, so they must not fail a view."""
        try:
            return self.result_types()
        except RuntimeError:
            return self.result_types(
                lambda x, *args, **kwargs: self.op(x.contiguous(), *args, **kwargs)
            )

    def positional(self) -> list[Any]:
        """Return the positional arguments, with the defaults that PyTorch leaves out."""
        declared = [x for x in schema_of(self.op).arguments if not x.kwarg_only]
        return [*self.args, *(x.default_value for x in declared[len(self.args) :])]

    def named(self) -> dict[str, Any]:
        """Return every argument by its name in the schema, with the defaults."""
        declared = schema_of(self.op).arguments
        given = dict(zip((x.name for x in declared), self.args, strict=False)) | self.kwargs
        return {x.name: given.get(x.name, x.default_value) for x in declared}

    def replacing(self, /, **changes: Any) -> Call:
        """Return the call with other values for the arguments of these names."""
        names = [x.name for x in schema_of(self.op).arguments if not x.kwarg_only]
        args = [changes.pop(name, x) for name, x in zip(names, self.positional(), strict=True)]
        return Call(self.op, tuple(args), self.kwargs | changes)

    def arguments(self, convert: Callable[[torch.Tensor], Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return every positional argument, and the keywords that say more than the result does."""
        return each_tensor(convert, self.positional()), {
            name: each_tensor(convert, x)
            for name, x in self.kwargs.items()
            if name not in _IN_THE_RESULT_TYPE
        }

    def without_mutation(self) -> Callable[[], Any] | None:
        """Return the call that computes what this in-place or `out=` call stores."""
        traits, name = traits_of(self.op), schema_of(self.op).name.partition("::")[2]
        if traits.is_in_place and name.endswith("_"):
            name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
        elif not traits.outs:
            return None
        if not hasattr(namespace := getattr(torch.ops, self.op.namespace), name):
            return None
        kwargs = {name: x for name, x in self.kwargs.items() if name not in traits.outs}
        return functools.partial(getattr(namespace, name), *self.args, **kwargs)
