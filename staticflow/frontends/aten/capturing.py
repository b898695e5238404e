"""From a module and example arguments to the inputs, state, outputs and loss of a Program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import torch

from staticflow import tensor as sf
from staticflow._engine.program import Variable
from staticflow.frontends.aten import marks, selection_ops, structures  # noqa: F401  (A table.)
from staticflow.frontends.aten.aliasing import unshared
from staticflow.frontends.aten.arguments import Arguments, Changes
from staticflow.frontends.aten.attributes import Attributes
from staticflow.frontends.aten.branches import Draws
from staticflow.frontends.aten.complex_numbers import ComplexNumbers
from staticflow.frontends.aten.hooks import Hooks
from staticflow.frontends.aten.model_functions import tracing_model
from staticflow.frontends.aten.objective import only_loss, warn_of_arithmetic_after
from staticflow.frontends.aten.selections import Selections
from staticflow.frontends.aten.state import State, Tie
from staticflow.frontends.aten.torch_internals import pytree, without_functions
from staticflow.frontends.aten.tracer import Tracer
from staticflow.frontends.aten.wrapper_rules import WrapperRules


@dataclass(frozen=True)
class Capture:
    inputs: list[Variable]
    """One for each tensor among the arguments, in the order of `structures.flatten_arguments`."""
    leaves: list[Any]
    """Those of the model's result, with Variables in place of tensors."""
    structure: pytree.TreeSpec
    """The result's. If `changes` has objects, it is a pair: the result, and a list of those."""
    loss: Variable | None
    """A scalar: the sum of what was marked."""
    state: dict[str, Variable]
    """Parameters and buffers by qualified name. One under several names has one Variable."""
    ties: list[Tie]
    changes: Changes
    blocks: list[object]
    """The tags that were entered, each once, in order."""
    depends_on_strides: bool
    returns_selections: bool
    has_hooks: bool
    hooked_after_accumulation: list[str]

    @property
    def outputs(self) -> Any:
        """The model's result, with Variables in place of real tensors."""
        return self.structure.unflatten(self.leaves)


def capture(
    model: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    wants_loss: bool,
    shard_of: Callable[[object], tuple[int, int]],
    moves_statistics: bool = True,
) -> Capture:
    """Append one forward pass to the default Program. The model and arguments stay as they are.

    `shard_of` gives the IPU and the stage for a block's tag. Without `moves_statistics`, batch
    norms leave their running ones alone.
    """
    tracer = Tracer(shard_of)
    with without_functions():
        state, arguments = State(model, tracer, wants_loss), Arguments(args, kwargs, tracer)
    hooks, selections = Hooks(tracer, wants_loss), Selections(tracer)
    tracer.add_layer(WrapperRules(tracer, moves_statistics))
    for layer in selections, ComplexNumbers(tracer, state.complex), arguments, Draws(tracer):
        tracer.add_layer(layer)

    with marks.collecting() as marked, closing(Attributes(model, tracer)) as attributes:
        try:
            hooks.follow_model(model)
            with tracing_model(tracer, hooks, selections):
                args, kwargs = arguments.for_forward()
                result = model(*args, **kwargs)
                if objects := arguments.changed_objects():
                    result = result, objects
                leaves, structure = structures.flatten_results(result, selections.as_result)
                terms = [(selections.filled(x, 0), line) for x, line in marked.losses]
            assigned = attributes.assigned_buffers(state.tensors.values())
            tracer.check_support()

            with without_functions(), tracer.placed(marked.block):
                leaves = [unshared(tracer.read(x)) if torch.is_tensor(x) else x for x in leaves]
                arguments.note_values()
                losses = [(tracer.read(x), line) for x, line in terms if wants_loss]
                unchanging = [] if moves_statistics else _batch_counters(model)
                state.write_back(assigned, arguments.examples, unchanging)
            if hooks.are_wanted:
                with tracing_model(tracer, hooks, selections):
                    hooks.finish()
        except Exception:
            tracer.check_support()  # The zeros that stood in for a result may be the cause.
            raise
    tracer.check_support()

    loss = None
    if wants_loss:
        loss, line = only_loss(losses)
        warn_of_arithmetic_after(loss, line, [x for x in leaves if isinstance(x, Variable)])
        with tracer.placed(marked.block):
            loss = sf.sum(loss)
    return Capture(
        arguments.inputs,
        leaves,
        structure,
        loss,
        state.variables,
        state.ties,
        arguments.changes,
        marked.blocks,
        tracer.depends_on_strides,
        selections.are_returned,
        hooks.are_wanted,
        hooks.after_accumulation,
    )


def _batch_counters(model: torch.nn.Module) -> list[str]:
    return [name for name, _ in model.named_buffers() if name.endswith("num_batches_tracked")]
