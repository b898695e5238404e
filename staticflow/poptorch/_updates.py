"""Appends a recipe's backward pass and updates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from staticflow._engine.graph import Array
from staticflow._engine.program import Role, Variable, role_guard
from staticflow._engine.program.block import Block, replace_ops
from staticflow._engine.program.transaction import warn_user
from staticflow.frontends.aten.state import Tie
from staticflow.frontends.popart_updates import Clip, Rule, Translation, append_training
from staticflow.poptorch._recipes import Form, Recipe

_METHODS = {"ADAM": "Adam", "ADAMW": "Adam", "LAMB": "Lamb", "RMSPROP": "RMSProp"}
_METHODS |= {"ADAMAX": "AdaMax", "ADAGRAD": "AdaGrad", "ADADELTA": "AdaDelta"}


class Layout(NamedTuple):
    """What a compiled program fixes about its optimizer, besides the recipe's constants."""

    groups: Mapping[str, int]
    """For each weight that is trained."""
    terms: int
    """The number that the engine divides the sum of the gradients by, at the end."""

    def variable_scalars(self, recipe: Recipe) -> dict[str, float]:
        return _translation(recipe, self).variable_scalars()


def append_recipe(
    loss: Variable, groups: Mapping[str, int], recipe: Recipe, terms: int, ties: Sequence[Tie]
) -> tuple[Layout, dict[str, Array]]:
    """Train those of these weights that the loss depends on. Also return the initial state."""
    grads, state = append_training(loss, _translation(recipe, Layout(groups, terms)))
    if not grads:
        warn_user(
            "the loss depends on none of the optimizer's parameters that require a gradient, so "
            "nothing is trained"
        )
    _spread_updates(loss.block, ties)
    return Layout({name: groups[name] for name in grads}, terms), state


def _spread_updates(block: Block, ties: Sequence[Tie]) -> None:
    """Weights that share memory are updated in turn, and each sees what the others have done."""
    tie_of = {name: tie for tie in ties for name in tie.names}
    ordered = []
    for op in list(block.ops) if ties else ():
        ordered.append(op)
        if "ParamOut" in op.output_names and (name := op.output("ParamOut")[0]) in tie_of:
            count = len(block.ops)
            with role_guard(Role.OPTIMIZE):
                tie_of[name].spread(name)
            ordered += block.ops[count:]
    if ties:
        replace_ops(block, ordered)


def _translation(recipe: Recipe, layout: Layout) -> Translation:
    limit = recipe.form.max_grad_norm
    return Translation(
        _rule(recipe.form),
        {weight: recipe.groups[group] for weight, group in layout.groups.items()},
        recipe.overall["lossScaling"],
        [] if limit is None else [Clip(limit)],
        layout.terms,
    )


def _rule(form: Form) -> Rule:
    kind, *variants = form.kind.split("_")
    second, keeps_maximum = np.dtype(form.second_order_type), "AMSGRAD" in variants
    return Rule(
        "CenteredRMSProp" if "CENTERED" in variants else _METHODS.get(kind, kind),
        np.dtype(form.accum_type),
        (np.dtype(form.first_order_type), second, second if keeps_maximum else None),
        decouples=kind in ("ADAMW", "LAMB"),
        debiases="NO_BIAS" not in form.kind,
        is_tensorflow="TF" in variants,
        keeps_maximum=keeps_maximum,
    )
