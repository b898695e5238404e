"""ONNX's standard backend interface, on `CPUPlace`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from staticflow._engine.compiler.tracing.selection import needed_by
from staticflow._engine.graph import Array
from staticflow._engine.program import Scope, Variable
from staticflow._engine.program.block import enclosing_blocks
from staticflow._engine.program.store import read_only
from staticflow._engine.runtime import CPUPlace, Executor
from staticflow.frontends.onnx.catalogue import Catalogue
from staticflow.frontends.onnx.constants import NotConstant
from staticflow.frontends.onnx.files import code_of
from staticflow.frontends.onnx.importer import Options
from staticflow.frontends.onnx.weights import Model, taken_apart
from staticflow.onnx._loading import OnnxProgram, program_of

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_KEPT_PROGRAMS = 8


class BackendRep(base.BackendRep):
    """A model that is ready to run.

    If a feed decides a rank or an axis, the model is translated for each value of that feed.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        Catalogue(model).check()
        graph, weights = model.graph, {x.name for x in model.graph.initializer}
        proto, arrays, _ = taken_apart(model)  # Its translations share these, and `model` can go.
        self._model = Model(proto, {name: read_only(x) for name, x in arrays.items()})
        self._inputs = [x.name for x in graph.input if x.name not in weights]
        self._executor = Executor(CPUPlace())
        self._replaceable = weights.intersection(x.name for x in graph.input)
        self._results = base.namedtupledict("Outputs", [x.name for x in graph.output])
        self._programs: dict[object, tuple[OnnxProgram, Scope]] = {}
        self._decisive: set[str] = set()
        """The inputs whose values the translation depends on."""
        self._is_general = False
        if all(x.type.tensor_type.HasField("shape") for x in graph.input):
            with contextlib.suppress(NotConstant):
                self._translated({}, {})
                self._is_general = True

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the order of the model's inputs, a dict by name, or one array."""
        _refuse(kwargs)
        feed = self._named(inputs)
        program, scope = self._program_for(feed)
        fed = {name: feed[name] for name in program.feed_names}
        arrays = self._executor.run(program, fed, program.fetch_names, scope=scope)
        results: tuple[Any, ...] = self._results(*arrays)
        return results

    def _named(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(self._inputs):
                raise ValueError(f"the model takes the inputs {self._inputs}, but got {len(given)}")
            inputs = dict(zip(self._inputs, given, strict=True))
        if inputs.keys() - self._replaceable != set(self._inputs):
            raise ValueError(f"the model takes the inputs {self._inputs}, but got {list(inputs)}")
        return {name: np.asarray(x) for name, x in inputs.items()}

    def _program_for(self, feed: Mapping[str, Array]) -> tuple[OnnxProgram, Scope]:
        shapes = {} if self._is_general else {name: feed[name].shape for name in self._inputs}
        while True:
            bound = sorted(self._decisive | (feed.keys() & self._replaceable))
            try:
                return self._translated(shapes, {name: feed[name] for name in bound})
            except NotConstant as error:
                if (sources := _sources(error.variable)) <= self._decisive:
                    raise
                self._decisive |= sources

    def _translated(
        self, shapes: Mapping[str, Sequence[int]], bound: Mapping[str, Array]
    ) -> tuple[OnnxProgram, Scope]:
        key = *shapes.values(), *[(name, x.dtype, x.tobytes()) for name, x in bound.items()]
        if key not in self._programs:
            scope, copies = Scope(), {name: x.copy() for name, x in bound.items()}
            program = program_of(self._model, scope, Options(shapes=shapes, bound=copies))
            if len(self._programs) == _KEPT_PROGRAMS:
                del self._programs[next(iter(self._programs))]
            self._programs[key] = program, scope
        return self._programs[key]


def _sources(x: Variable) -> set[str]:
    """Return the feeds that `x` is computed from."""
    blocks = reversed(enclosing_blocks(x.block))
    ops = needed_by([op for block in blocks for op in block.ops], [x.name])
    read = {x.name}.union(*(op.input_arg_names for op in ops))
    return {name for name, y in x.block.program.global_block().vars.items() if y.is_data} & read


def _refuse(options: Mapping[str, Any]) -> None:
    if options:
        raise TypeError(f"the backend has no option '{next(iter(options))}'")


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether staticflow has all the ops and dtypes of the model."""
        try:
            cls.prepare(model, device, **kwargs)
        except NotImplementedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        # ONNX's test runner passes its own tolerances along.
        _refuse({name: x for name, x in kwargs.items() if name not in ("rtol", "atol")})
        if not cls.supports_device(device):
            raise NotImplementedError(f"the backend runs on the device 'CPU', not {device!r}")
        return BackendRep(model)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one node, in the newest opset unless `opset_version` names another."""
        names = [name for name in node.input if name]
        feed = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(x) for name, x in feed.items()}
        ports = [
            onnx.helper.make_tensor_value_info(name, code_of(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "node", ports, results),
            opset_imports=[onnx.helper.make_opsetid("", version)],
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
