"""Walks an ONNX graph and appends a Program's ops. Its tensors keep their names."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx

from staticflow._engine.compiler.tracing.selection import needed_by
from staticflow._engine.formats.dialect.pruning import drop_unused
from staticflow._engine.graph import UNKNOWN, Array, TensorType, shapes_agree
from staticflow._engine.ops import as_dtype
from staticflow._engine.program import (
    Parameter,
    Program,
    Variable,
    ipu_shard_guard,
    names,
    program_guard,
)
from staticflow._engine.program.block import add_variable, is_name_taken, rename_result, replace_ops
from staticflow._engine.program.operator import desc_of, sub_blocks_of, with_nested
from staticflow._engine.program.transaction import unblamed, unrecorded
from staticflow._engine.program.variable import type_of
from staticflow.frontends.onnx import files
from staticflow.frontends.onnx.annotations import IPU, STAGE, mark_ops
from staticflow.frontends.onnx.catalogue import (
    Catalogue,
    Opsets,
    every_node,
    label,
    opsets_of,
    schema_of,
)
from staticflow.frontends.onnx.choices import MISFITS, Undecided, both_sides, take_back
from staticflow.frontends.onnx.constants import Constants, NotConstant, following
from staticflow.frontends.onnx.nodes import attributes_of, rule_for, type_proto
from staticflow.frontends.onnx.popart_files import LINE
from staticflow.frontends.onnx.registry import GRAPHCORE, Item, Node, Subgraph
from staticflow.frontends.onnx.sizes import constant, shape_of
from staticflow.tensor.building import emit

_MISTAKES = *MISFITS, onnx.shape_inference.InferenceError
_MOST_TRANSLATIONS = 32
"""How often each node may be translated on average, for the ranks that its inputs may have."""
_DEEPEST_CALL = 32
_LARGEST_EMBEDDED = 1024


def _has_axes(array: Array) -> bool:
    return array.ndim > 0 and array.size > 0


@dataclass
class Options:
    folder: str | None = None
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    bound: Mapping[str, Array] = field(default_factory=dict)
    """Inputs that become constants."""
    overridden: Collection[str] = ()
    """Inputs whose defaults are not used, as with those in `shapes`."""
    weights: Mapping[str, Array] = field(default_factory=dict)
    """The values of initializers, in place of what the model holds."""
    training: bool = False
    shard: Callable[[onnx.NodeProto], int | tuple[int, int] | None] | None = None
    is_weight: Callable[[Array], bool] = _has_axes
    """Asked of each float initializer."""
    inputs_have_gradients: bool = False
    watched: Collection[str] = ()
    """Tensors whose gradients will be asked for, even if they are constant."""
    strides_groups: bool = False
    forks: bool = False
    """Whether to translate the rest of a graph for each rank that a result may have."""


class _TooManyForks(Exception):
    """It passes the handlers that take a failure to rule out one side of a choice."""


class _Names(names.UniqueNameGenerator):
    """Marks the temporaries, since a model that came from Paddle has names like theirs."""

    def __call__(self, key: str) -> str:
        return "@" + super().__call__(key.removeprefix("@"))


class _Frame(NamedTuple):
    """What the names of a graph or a function stand for."""

    items: ChainMap[str, Item | None]
    opsets: Opsets
    attributes: Mapping[str, onnx.AttributeProto]
    depth: int


_Adder = Callable[[onnx.NodeProto, _Frame], None]


class Importer:
    """Appends to `program`. The values of its state gather in `weights`."""

    def __init__(self, model: onnx.ModelProto, program: Program, options: Options) -> None:
        self.program, self._graph, self._options = program, model.graph, options
        self.feeds: list[str] = []
        self.weights: dict[str, Array] = {}
        self._catalogue, self._constants = Catalogue(model), Constants(program)
        self._catalogue.check()
        self._constants.weights = self.weights
        self._frame = _Frame(ChainMap(), self._catalogue.opsets, {}, 0)
        self._block, self._names = program.global_block(), _Names()
        self.overwritten = overwritten_by(model.graph.node)
        """Initializers that must be state, whatever their type."""
        self._translations = 0
        self._allowance = _MOST_TRANSLATIONS * sum(1 for _ in every_node(model.graph.node))

    def run(self) -> list[str]:
        """Translate the whole graph, and return the names of its outputs."""
        given = {x.name for x in self._graph.input}
        if strays := sorted(self._options.shapes.keys() - given):
            raise ValueError(f"the model has no input '{strays[0]}', only {sorted(given)}")
        for name, array in self._initializers(self._graph, self._options.weights).items():
            if name not in self._options.shapes and name not in self._options.overridden:
                self.add_initializer(name, self._options.bound.get(name, array))
        for port in self._graph.input:
            if port.name not in self._frame.items:
                self.add_input(port)
        outputs = [port.name for port in self._graph.output]
        try:
            with self._building():
                results = self._run_nodes(self._graph.node, self._frame, outputs, self._add_node)
        except _TooManyForks as error:
            raise error.args[0] from None
        for name, x in zip(outputs, results, strict=True):
            if name not in self._frame.items:  # A fork has made it.
                with self._building():
                    self._frame.items[name] = self._named(x, name, len(self._block.ops))
        return [self.tensor(name).name for name in outputs]

    def tensor(self, name: str) -> Variable:
        item = _read(self._frame, name)
        if not isinstance(item, Variable):
            raise NotImplementedError(f"'{name}' is a sequence, and only a tensor can be fetched")
        return item

    def add_input(self, port: onnx.ValueInfoProto) -> None:
        if port.name in self._options.bound:
            return self._add_constant(port.name, self._options.bound[port.name])
        declared = port.type.tensor_type
        fixed = [x.dim_value if x.HasField("dim_value") else -1 for x in declared.shape.dim]
        shape = _with_unknowns(self._options.shapes.get(port.name, fixed))
        if not declared.HasField("shape") and port.name not in self._options.shapes:
            raise ValueError(
                f"the input '{port.name}' has no rank; give it in `shapes`, or with --shape"
            )
        if declared.HasField("shape") and not shapes_agree(shape, _with_unknowns(fixed)):
            raise ValueError(f"the input '{port.name}' has shape {fixed}, not {list(shape)}")
        type = TensorType(shape, files.dtype_of(declared.elem_type))
        stops = not (self._options.inputs_have_gradients and type.is_float)
        self._declare(
            Variable(self._block, _text(port.name), type, stop_gradient=stops, is_data=True)
        )
        self.feeds.append(port.name)

    def add_initializer(self, name: str, array: Array) -> None:
        type = TensorType(array.shape, as_dtype(array.dtype))
        is_weight = type.is_float and self._options.is_weight(array)
        if name in self.overwritten:
            is_weight = False
        elif not is_weight and array.size <= _LARGEST_EMBEDDED:
            return self._add_constant(name, array)
        self._declare(Parameter(self._block, _text(name), type, trainable=is_weight))
        self.weights[name] = array

    @contextmanager
    def _building(self) -> Iterator[None]:
        with (
            program_guard(self.program),
            names.guard(self._names),
            following(self._constants),
            unrecorded(),
            unblamed(),
        ):
            yield

    def _declare(self, variable: Variable) -> None:
        self._frame.items[variable.name] = add_variable(self._block, variable)

    def _add_constant(self, name: str, array: Array) -> None:
        first = len(self._block.ops)
        with self._building():
            self._frame.items[name] = self._named(constant(array), name, first)

    def add_node(self, node: onnx.NodeProto) -> None:
        with self._building():
            self._add_node(node, self._frame)

    def _add_node(self, node: onnx.NodeProto, frame: _Frame) -> None:
        """Add a node of the main graph. Its results keep their names, unless it lies in a fork."""
        block, line = self.program.current_block(), str(node.doc_string)
        first, line = len(block.ops), line.removeprefix(LINE) if line.startswith(LINE) else ""
        place = f"{label(node)} ({line})" if line else label(node)
        try:
            with self._shard(node):
                for name, item in self._results(node, frame).items():
                    if name in frame.items:
                        raise ValueError(f"its output '{name}' is made twice")
                    is_named = isinstance(item, Variable) and block is self._block
                    frame.items[name] = self._named(item, name, first) if is_named else item
        except _MISTAKES as error:
            raise ValueError(f"{place}: {error}") from error
        except NotImplementedError as error:
            error.args = (f"{place}: {error}",)
            raise
        for op in (x for outer in block.ops[first:] for x in with_nested(outer)):
            desc_of(op).source = line or place

    def _shard(self, node: onnx.NodeProto) -> Any:
        own = {x.name: x.i for x in node.attribute if x.name in (IPU, STAGE)}
        chosen = self._options.shard(node) if self._options.shard else None
        if chosen is not None:
            return ipu_shard_guard(*(chosen if isinstance(chosen, tuple) else [chosen]))
        return ipu_shard_guard(own.get(IPU, -1), own.get(STAGE, -1)) if own else nullcontext()

    def _named(self, x: Variable, name: str, first_op: int) -> Variable:
        """Give `name` to a result of the ops from `first_op` on, or to a copy of another."""
        block, ops = self._block, self._block.ops[first_op:]
        if is_name_taken(block, _text(name)):
            raise ValueError(f"the name '{name}' is taken")
        is_own = any(x.name in op.output_arg_names for op in ops)
        if not is_own or x.persistable or x.name in self._frame.items or _has_blocks(ops):
            x = emit("assign", {"X": x})
            ops = block.ops[-1:]
        self._constants.rename(x.name, name)
        for slots in (side for op in ops for side in (desc_of(op).inputs, desc_of(op).outputs)):
            slots.update({k: [name if y == x.name else y for y in v] for k, v in slots.items()})
        rename_result(x, name)
        if name in self._options.watched and type_of(x).is_float:
            x.stop_gradient = False
        return x

    def _initializers(self, graph: onnx.GraphProto, given: Mapping[str, Array]) -> dict[str, Array]:
        folder = self._options.folder
        sparse = {x.values.name: files.dense(x, folder) for x in graph.sparse_initializer}
        return {
            x.name: given[x.name] if x.name in given else files.array_of(x, folder)
            for x in graph.initializer
        } | sparse

    def _results(self, node: onnx.NodeProto, frame: _Frame) -> dict[str, Any]:
        inputs = [_read(frame, name) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes, block = (
            attributes_of(node, frame.opsets, frame.attributes),
            self.program.current_block(),
        )
        first = len(block.ops)
        self._translations += not frame.depth
        if self._catalogue.own_function(node) is None and self._catalogue.has_rule(
            node, frame.opsets
        ):
            results = self._by_rule(node, inputs, attributes, frame)
        else:
            results = self._by_function(node, inputs, attributes, frame)
        mark_ops(node, block.ops[first:])
        if any(node.output[len(results) :]):
            raise ValueError(f"it has {len(results)} outputs here, not {len(node.output)}")
        return {name: x for name, x in zip(node.output, results, strict=False) if name}

    def _by_rule(
        self,
        node: onnx.NodeProto,
        inputs: Sequence[Item | None],
        attributes: Mapping[str, onnx.AttributeProto],
        frame: _Frame,
    ) -> Sequence[Item | None]:
        schema = schema_of(node, frame.opsets)
        values = {name: self._value(x, frame) for name, x in attributes.items()}
        version, options = schema.since_version if schema else 1, self._options
        context = Node(version, len(node.output), options.training, options.strides_groups)
        results = rule_for(node).apply(context, inputs, values)
        return results if isinstance(results, tuple) else [results]

    def _by_function(
        self,
        node: onnx.NodeProto,
        inputs: Sequence[Item | None],
        attributes: Mapping[str, onnx.AttributeProto],
        frame: _Frame,
    ) -> Sequence[Item | None]:
        if frame.depth == _DEEPEST_CALL:
            raise ValueError(f"the function {node.op_type} calls itself")
        padded = [*inputs, *[None] * (len(node.input) - len(inputs))]
        call = onnx.NodeProto(
            op_type=node.op_type,
            domain=node.domain,
            overload=node.overload,
            input=["" if x is None else name for name, x in zip(node.input, padded, strict=True)],
            output=node.output,
            attribute=attributes.values(),
        )
        function = self._catalogue.function(call, frame.opsets, [*map(type_proto, padded)])
        if function is None:
            for x in inputs:
                if isinstance(x, Variable) and -1 in x.shape:
                    raise NotConstant(f"the shape of '{x.name}'", shape_of(x))
            raise NotImplementedError(
                f"staticflow does not have the op {node.op_type} in this form"
            )
        schema = schema_of(node, frame.opsets)
        defaults = [x.default_value for x in schema.attributes.values()] if schema else []
        inner = _Frame(
            ChainMap(
                dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
            ),
            {**frame.opsets, **opsets_of(function)},
            {x.name: x for x in (*defaults, *function.attribute_proto) if x.type}
            | dict(attributes),
            frame.depth + 1,
        )
        wanted = [name for name, outer in zip(function.output, node.output, strict=False) if outer]
        results = iter(self._run_nodes(function.node, inner, wanted, self._add_inner_node))
        return [next(results) if outer else None for outer in node.output[: len(function.output)]]

    def _add_inner_node(self, node: onnx.NodeProto, frame: _Frame) -> None:
        frame.items.update(self._results(node, frame))

    def _run_nodes(
        self, nodes: Sequence[onnx.NodeProto], frame: _Frame, outputs: Sequence[str], add: _Adder
    ) -> list[Any]:
        position = 0
        while position < len(nodes):
            first = len(self.program.current_block().ops)
            try:
                add(nodes[position], frame)
                position += 1
            except Undecided as question:
                if not self._options.forks:
                    raise
                take_back(first)
                if results := self._forked(question, nodes[position:], frame, outputs, add):
                    return results
        return [_read(frame, name) for name in outputs]

    def _forked(
        self,
        question: Undecided,
        nodes: Sequence[onnx.NodeProto],
        frame: _Frame,
        outputs: Sequence[str],
        add: _Adder,
    ) -> list[Any] | None:
        """Translate the nodes for each answer. Return None if one is ruled out, and none is done.

        The unlikely answer goes first, because it most often fails within a few nodes.
        """
        block = self.program.current_block()
        first, refusal = len(block.ops), NotImplementedError(*question.args)

        def rest() -> list[Any]:
            inner = frame._replace(items=frame.items.new_child())
            return self._run_nodes(nodes, inner, outputs, add)

        if self._translations > self._allowance:
            raise _TooManyForks(refusal)
        with self._shard(nodes[0]):
            flag = question.ask()
        misfits = *_MISTAKES, NotImplementedError
        both = both_sides(flag, question.key, (rest, rest), not question.likely, misfits)
        for op in block.ops[first:]:
            desc_of(op).source = label(nodes[0])
        if both and both[1][True] != both[1][False] and add != self._add_node:
            raise refusal  # The ops of another graph would need its results' ranks.
        return both and both[0]

    def _call_graph(
        self, graph: onnx.GraphProto, frame: _Frame, inputs: Sequence[Item]
    ) -> list[Any]:
        if len(inputs) != len(graph.input):
            raise ValueError(f"its graph takes {len(graph.input)} inputs, not {len(inputs)}")
        inner = frame._replace(items=frame.items.new_child())
        inner.items.update({name: constant(x) for name, x in self._initializers(graph, {}).items()})
        inner.items.update(zip([x.name for x in graph.input], inputs, strict=True))
        outputs = [x.name for x in graph.output]
        return self._run_nodes(graph.node, inner, outputs, self._add_inner_node)

    def _value(self, attribute: onnx.AttributeProto, frame: _Frame) -> Any:
        match value := onnx.helper.get_attribute_value(attribute):
            case bytes():
                return value.decode()
            case [bytes(), *_]:
                return [x.decode() for x in value]
            case onnx.TensorProto():
                return files.array_of(value, self._options.folder)
            case onnx.SparseTensorProto():
                return files.dense(value, self._options.folder)
            case onnx.GraphProto():
                return Subgraph(value, functools.partial(self._call_graph, value, frame))
        return value


def overwritten_by(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    """Return the initializers that these nodes write."""
    writers = [
        x for x in every_node(nodes) if (x.domain, x.op_type) == (GRAPHCORE, "CopyVarUpdate")
    ]
    return {name for node in writers for name in node.input[:1]}


def _text(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise ValueError(f"{name!r} is no name for a tensor")
    return name


def _has_blocks(ops: Sequence[Any]) -> bool:
    return any(sub_blocks_of(op) for op in ops)


def _with_unknowns(sizes: Sequence[int | None]) -> tuple[int, ...]:
    return tuple(UNKNOWN if n is None or n < 0 else int(n) for n in sizes)


def _read(frame: _Frame, name: str) -> Item | None:
    if name not in frame.items:
        raise ValueError(f"'{name}' is read before anything makes it")
    return frame.items[name]


def translate(
    model: onnx.ModelProto, program: Program, options: Options
) -> tuple[Importer, list[str]]:
    """Fill `program`, and return the importer with the names of the outputs."""
    importer = Importer(model, program, options)
    return importer, importer.run()


def drop_dead_ops(program: Program, kept: Sequence[str]) -> None:
    """Keep the inputs, the state, and what these variables or the state need."""
    block = program.global_block()
    kept = [*kept, *(x.name for x in block.vars.values() if x.is_data or x.persistable)]
    aborts = {
        op for op in block.ops if any(x.type in ("assert", "require") for x in with_nested(op))
    }
    replace_ops(block, needed_by(block.ops, kept, aborts))
    drop_unused(program, kept)
