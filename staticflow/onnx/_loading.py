"""From a file to a Program, with its weights in a Scope."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import onnx

from staticflow._engine.formats.files import PathLike, as_path, reading
from staticflow._engine.graph import Array
from staticflow._engine.program import Program, Scope, builder, global_scope
from staticflow._engine.program.scope import install_weights
from staticflow._engine.runtime.feeds import ProgramWithDefaults, offer_defaults
from staticflow.frontends.onnx.importer import Options, drop_dead_ops, translate
from staticflow.frontends.onnx.weights import Model, read_apart, taken_apart


class OnnxProgram(ProgramWithDefaults):
    """A Program whose variables have the names of the model's tensors."""

    feed_names: list[str]
    fetch_names: list[str]


def program_of(model: Model, scope: Scope, options: Options) -> OnnxProgram:
    """The scope takes the model's weights over, or shares those that are read-only."""
    program, weights = _translated(model, options)
    if defaults := {x.name for x in model.proto.graph.input}.difference(program.feed_names):
        offer_defaults(program, defaults, partial(_with_defaults_fed, model, options))
    install_weights(scope, weights)
    return program


def _translated(model: Model, options: Options) -> tuple[OnnxProgram, dict[str, Array]]:
    program, options = OnnxProgram(), replace(options, weights=model.weights)
    importer, program.fetch_names = translate(model.proto, program, options)
    if not program.fetch_names:
        raise ValueError("its graph has no outputs")
    program.feed_names = importer.feeds
    drop_dead_ops(program, [*program.fetch_names, *_made_from_feeds(model.proto)])
    return program, importer.weights


def _with_defaults_fed(model: Model, options: Options, fed: frozenset[str]) -> Program:
    """A default may have been folded into sizes and axes, so the model is translated again."""
    return _translated(model, replace(options, overridden=fed))[0]


def _made_from_feeds(model: onnx.ModelProto) -> list[str]:
    """Return the results that a user may want to fetch, which sizes and constants are not."""
    varying = {x.name for x in model.graph.input}
    for node in model.graph.node:
        if node.op_type != "Shape" and not varying.isdisjoint(node.input):
            varying.update(node.output)
    read = {name for node in model.graph.node for name in node.input}
    return sorted(varying & read)


@builder
def load(
    model: PathLike | bytes | onnx.ModelProto,
    scope: Scope | None = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    shard: Callable[[onnx.NodeProto], int | tuple[int, int] | None] | None = None,
    training: bool = False,
) -> OnnxProgram:
    """Return the model as a Program, and put its weights in `scope`, by default the global one.

    `shapes` fixes the sizes of inputs. `shard` gives a node's IPU, or its IPU and its stage. With
    `training`, batch norms in training mode keep their statistics, and an old Dropout drops.
    """
    options = Options(shapes=shapes or {}, shard=shard, training=training, forks=True)
    scope = global_scope() if scope is None else scope
    if isinstance(model, onnx.ModelProto):
        return program_of(taken_apart(model), scope, options)
    return read(model if isinstance(model, bytes) else as_path(model), scope, options)


def read(source: str | bytes, scope: Scope, options: Options | None = None) -> OnnxProgram:
    folder = None if isinstance(source, bytes) else os.path.dirname(source)
    with reading(source) as reader:
        return program_of(read_apart(reader), scope, replace(options or Options(), folder=folder))


def read_for(path: str, scope: Scope, shapes: Mapping[str, Sequence[int]]) -> OnnxProgram:
    """Read a file with the sizes of a feed, which may also hold arrays that are no inputs."""
    with reading(path) as reader:
        model = read_apart(reader)
        own = {x.name: shapes[x.name] for x in model.proto.graph.input if x.name in shapes}
        return program_of(
            model, scope, Options(folder=os.path.dirname(path), shapes=own, forks=True)
        )
