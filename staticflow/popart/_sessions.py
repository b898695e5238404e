"""Sessions: a model, compiled for a device, with a copy of its weights on each side."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx

from staticflow._engine.formats.files import PathLike
from staticflow._engine.graph import Array, TensorType
from staticflow._engine.program import Program, Scope, Variable
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import store_of
from staticflow._engine.program.store import read_only
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime import Executor, IPUPlace
from staticflow._engine.runtime.compiled_program import IpuCompiledProgram
from staticflow._engine.runtime.feeds import suggestion
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of
from staticflow._engine.strategy.settings import Settings
from staticflow.frontends.onnx.importer import drop_dead_ops, translate
from staticflow.popart._anchors import Derived
from staticflow.popart._dataflow import Counts, DataFlow
from staticflow.popart._devices import DeviceInfo
from staticflow.popart._enums import DeviceType
from staticflow.popart._errors import as_popart_errors, popart_exception
from staticflow.popart._external import moved_on
from staticflow.popart._host import HostWeights, as_dtype
from staticflow.popart._io import PyStepIO, PyStepIOCallback, PyWeightsIO, fill
from staticflow.popart._models import (
    Source,
    import_options,
    read_model_apart,
    with_unsigned_values,
)
from staticflow.popart._options import Patterns, SessionOptions, strategy_for
from staticflow.popart._settings import broadcast_inputs, require_shared_weights
from staticflow.popart._tensors import GRADIENT, InputShapeInfo, TensorInfo, is_state
from staticflow.popart._unsigned import Unsigned

_EXECUTABLE = "executable.sfplan"


def _keeping_gradients(model: onnx.ModelProto, watched: Collection[str]) -> onnx.ModelProto:
    """Probabilities have no gradient if their loss is fused with their softmax."""
    for node in model.graph.node:
        if node.op_type == "Nll" and any(id in watched for id in node.input):
            node.attribute.append(onnx.helper.make_attribute("fuses", 0))
    return model


def _executable_in(path: PathLike) -> PathLike:
    is_folder = os.path.isdir(path) or os.fspath(path).endswith(os.sep)
    return os.path.join(path, _EXECUTABLE) if is_folder else path


class Session:
    """What the two kinds share. It copies the options, so later changes do not reach it."""

    def __init__(
        self,
        fnModel: Source,
        dataFlow: DataFlow,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None,
        userOptions: SessionOptions | None,
        training: bool,
    ) -> None:
        options = SessionOptions() if userOptions is None else userOptions
        for given, kind in (
            (dataFlow, DataFlow),
            (deviceInfo, DeviceInfo),
            (options, SessionOptions),
        ):
            if not isinstance(given, kind):
                raise TypeError(f"expected a {kind.__name__}, not {given!r}")
        self.dataFlow, self._device = copy.deepcopy(dataFlow), deviceInfo
        self.accumulationFactor = options.getAccumulationFactor()
        self.replicationFactor = options.replicatedGraphCount
        self._counts = Counts(
            dataFlow.batchesPerStep(), self.accumulationFactor, self.replicationFactor
        )
        self._strategy = strategy_for(options, deviceInfo.numIpus, self._counts.batches, training)
        model = read_model_apart(fnModel)
        require_shared_weights(model.proto, self.replicationFactor)
        self._host, self._broadcast = HostWeights(model), broadcast_inputs(model.proto)
        self._program, self._scope, self._unsigned = Program(), Scope(), Unsigned()
        anchors, infos = dataFlow.anchors(), inputShapeInfo._infos if inputShapeInfo else {}
        self._watched = [id.removeprefix(GRADIENT) for id in anchors if id.startswith(GRADIENT)]
        arrays = self._host.arrays.items()
        settings = import_options(
            shapes={id: x.shape() for id, x in infos.items()},
            weights={id: x for id, x in arrays if x.dtype not in (np.uint16, np.uint32)},
            training=training,
            watched=self._watched,
            strides_groups=options.groupNormStridedChannelGrouping,
        )
        proto = _keeping_gradients(with_unsigned_values(model), self._watched)
        importer, _ = translate(self._unsigned.widened(proto), self._program, settings)
        self._feeds, self._block = importer.feeds, self._program.global_block()
        self._variables = {id: id for id in self._block.vars if not id.startswith("@")}
        """The name of each tensor's variable, by its id."""
        self._types = {id: type_of(self._block.var(id)) for id in self._variables}
        self._derived: dict[str, Derived] = {}
        self._host.resident = {id: id for id in importer.weights}
        self._compiled: IpuProgram | None = None
        self._needs_weights = training or not options.constantWeights
        self._seed = int(np.random.SeedSequence().generate_state(1)[0])
        self._stream = RandomStream(self._seed)
        for id in self._feeds:
            if -1 in self._types[id].shape:
                raise popart_exception(
                    f"the input '{id}' is {self._types[id]}; give its sizes in an InputShapeInfo"
                )

    def _variable(self, id: str, role: str) -> Variable:
        if id not in self._variables:
            raise popart_exception(
                f"the {role} '{id}' is no tensor of the model{suggestion(id, self._types)}"
            )
        return self._block.var(self._variables[id])

    def _check_anchors(self) -> None:
        for id in self.dataFlow.anchors():
            if id not in self._derived:
                self._variable(id, "anchor")

    def _fetches(self) -> list[str]:
        groups = [
            self._derived[id].sources if id in self._derived else [self._variables[id]]
            for id in self.dataFlow.anchors()
        ]
        return list(dict.fromkeys(name for names in groups for name in names))

    # Compiling

    def prepareDevice(self, loadEngine: bool = True) -> None:
        """Compile the model."""
        if self._compiled is None:
            with as_popart_errors():
                compiler = IpuCompiledProgram(self._program, self._scope, self._strategy)
                self._adopt(compiler.compile(self._feeds, self._fetches()))
            self._upload()

    def _adopt(self, compiled: IpuProgram) -> None:
        self._compiled = compiled
        compilation_of(compiled).stream = self._stream

    def _prepared(self, action: str) -> IpuProgram:
        if self._compiled is None:
            raise popart_exception(f"Must call prepareDevice before {action}")
        if self._device.type is DeviceType.OfflineIpu:
            raise popart_exception(f"an offline device only compiles, and cannot serve {action}")
        return self._compiled

    def loadEngineAndConnectStreams(self) -> None:
        """A session that is prepared is always loaded."""
        self._prepared("loadEngineAndConnectStreams")

    def compileAndExport(self, filename: PathLike) -> None:
        """Do `prepareDevice`, and then `saveExecutable`."""
        self.prepareDevice()
        self.saveExecutable(filename)

    @as_popart_errors()
    def saveExecutable(
        self, path: PathLike, savePopartMetadata: bool = True, saveVariables: bool = True
    ) -> None:
        """Write the plan with the device's weights and state, to a file or into a folder."""
        from staticflow._engine.formats.plans.files import write_plan

        if self._compiled is None:
            raise popart_exception("Must call prepareDevice before saveExecutable")
        if not (savePopartMetadata and saveVariables):
            raise popart_exception("a saved executable always holds its metadata and its variables")
        write_plan(self._compiled, _executable_in(path))

    @as_popart_errors()
    def loadExecutable(self, filename: PathLike) -> None:
        """Take a saved plan in place of compiling, and its weights and state as the host's."""
        from staticflow._engine.formats.plans.files import LoadedProgram, read_plan

        contents, store = read_plan(_executable_in(filename)), store_of(self._scope)
        saved, own = Settings.of(contents.strategy), Settings.of(self._strategy)
        kept = {name: self._types[id] for id, name in self._host.resident.items()}
        held = {name: TensorType(x.shape, x.dtype) for name, x in contents.state.items()}
        for what, fits in {
            "inputs": all(self._types.get(id) == type for id, type in contents.feeds.items()),
            "anchors": set(self._fetches()) == set(contents.fetches),
            "weights": all(kept.get(name, type) == type for name, type in held.items()),
            "options": (saved.batches, saved.accumulation, saved.replicas, saved.numerics)
            == (own.batches, own.accumulation, own.replicas, own.numerics),
        }.items():
            if not fits:
                raise popart_exception(f"'{os.fspath(filename)}' was compiled with other {what}")
        scalars = {x: np.array(store.array(x)) for x in held.keys() - kept.keys() if store.has(x)}
        self._upload()
        self._adopt(LoadedProgram(contents, self._scope))
        store.set_all(scalars)  # They are those of this session's optimizer.
        self._download()

    # Running

    def initAnchorArrays(self) -> dict[str, Array]:
        """Return an array of the right shape for each anchor."""
        return {id: np.zeros(*self._anchor_type(id)) for id in self.dataFlow.anchors()}

    def _anchor_type(self, id: str) -> TensorType:
        if -1 in self._types[id].shape:
            self.prepareDevice()
            assert self._compiled is not None
            slots = {x.name: x.type for x in compilation_of(self._compiled).executable.fetches}
            if self._variables[id] not in slots:
                raise popart_exception(f"the shape of the anchor '{id}' depends on data")
            self._types[id] = slots[self._variables[id]]
        shape, dtype = self._types[id]
        leading = self.dataFlow.art(id)._shape(self._counts, shape)
        return TensorType(leading, self._unsigned.dtype_of(id, dtype))

    def run(self, stepio: PyStepIO | PyStepIOCallback, debugName: str = "") -> None:
        """Take batches x accumulation x replicas micro-batches, and fill the anchors."""
        program, anchors, names = self._prepared("run"), self.dataFlow.anchors(), self._fetches()
        if self._needs_weights and self._host.resident:
            raise popart_exception(
                "Must call weightsFromHost before run, as the model has initializers"
            )
        for id in anchors:
            type = self._anchor_type(id)
            stepio._check_output(id, np.broadcast_to(np.zeros((), type.dtype), type.shape))
        feed = {id: self._fed(id, stepio) for id in program.feed_names}
        with as_popart_errors():
            fetched = dict(zip(names, Executor(IPUPlace()).run(program, feed, names), strict=True))
        for id in anchors:
            shape = self._types[id].shape
            chosen = self.dataFlow.art(id)._chosen(self._anchored(id, fetched))
            stepio._output(
                id, chosen.reshape(math.prod(chosen.shape[: chosen.ndim - len(shape)]), *shape)
            )

    def _anchored(self, id: str, fetched: Mapping[str, Array]) -> Array:
        """Return the value in every micro-batch."""
        type, counts = self._types[id], self._counts
        if id not in self._derived:
            return fetched[self._variables[id]].reshape(counts + type.shape)
        _, compute, sources = self._derived[id]
        values = compute(*[fetched[name].reshape(*counts, -1) for name in sources])
        every = np.broadcast_to(np.asarray(values).astype(type.dtype), (*counts, type.size))
        return every.reshape(counts + type.shape)

    def _fed(self, id: str, stepio: PyStepIO | PyStepIOCallback) -> Array:
        type, is_shared = self._types[id], id in self._broadcast
        counts = self._counts._replace(replicas=1) if is_shared else self._counts
        array = stepio._input(id, math.prod(counts), type.size)
        if array.size != type.size * math.prod(counts):
            raise popart_exception(
                f"the input '{id}' needs {type.size * math.prod(counts)} elements, but has shape "
                f"{list(array.shape)}: batchesPerStep {counts.batches} x accumulationFactor "
                f"{counts.accumulation} x replicatedGraphCount {counts.replicas} "
                f"x {list(type.shape)}"
            )
        if is_shared:
            array = np.repeat(array.reshape(*counts, *type.shape), self._counts.replicas, 2)
        return as_dtype(f"the input '{id}'", array, type.dtype)

    def setRandomSeed(self, seedValue: int) -> None:
        self._seed = int(seedValue)
        self._stream.reseed(self._seed)

    def getRandomSeed(self) -> int:
        return self._seed

    def getRNGState(self) -> list[int]:
        """Return the position of the random stream, as two words of 32 bits."""
        return list(divmod(self._stream.position(), 2**32))

    def setRNGState(self, rngValue: Sequence[int]) -> None:
        if len(rngValue) != 2:
            raise popart_exception(f"the state has 2 words, as getRNGState's, not {len(rngValue)}")
        high, low = (int(word) % 2**32 for word in rngValue)
        self._stream.advance((high << 32 | low) - self._stream.position())

    def getInfo(self, id: str) -> TensorInfo:
        if id not in self._types:
            self._variable(id, "id")
        shape, dtype = self._types[id]
        return TensorInfo(self._unsigned.dtype_of(id, dtype), shape)

    def hasInfo(self, id: str) -> bool:
        return id in self._types

    def getAllTensorIds(self) -> set[str]:
        return set(self._types)

    # Weights

    def weightsFromHost(self) -> None:
        """Replace the device's weights and optimizer state by the host's."""
        self._prepared("weightsFromHost")
        self._upload()
        self._needs_weights = False

    def _upload(self) -> None:
        arrays = {}
        for id, name in self._host.resident.items():
            shape, dtype = self._types[id]
            arrays[name] = read_only(self._host[id].astype(dtype, copy=False).reshape(shape))
        store_of(self._scope).take_all(arrays)

    def weightsToHost(self) -> None:
        self._prepared("weightsToHost")
        self._download()

    def _download(self) -> None:
        for id, name in self._host.resident.items():
            old, array = self._host[id], store_of(self._scope).array(name)
            self._host.arrays[id] = np.array(array, old.dtype).reshape(old.shape)

    def readWeights(self, weightsIo: PyWeightsIO) -> None:
        """Fill the arrays from the host's copy, which `weightsToHost` brings up to date."""
        for id, target in weightsIo._arrays.items():
            fill(f"the weight '{id}'", target, self._host[id])

    def writeWeights(self, weightsIo: PyWeightsIO) -> None:
        """Change the host's copy, which `weightsFromHost` sends to the device."""
        self._host.write(weightsIo._arrays)

    @as_popart_errors()
    def resetHostWeights(
        self,
        modelProtoOrFilename: Source,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        """Write the host's copy from the initializers of another model."""
        arrays = read_model_apart(modelProtoOrFilename).weights
        if ignoreWeightsInModelWithoutCorrespondingHostWeight:
            arrays = {id: x for id, x in arrays.items() if id in self._host.arrays or is_state(id)}
        self._restore(arrays)

    def _restore(self, arrays: Mapping[str, Array]) -> None:
        """State that this session has no use for is left out."""
        usable = self._host.resident
        self._host.write({id: x for id, x in arrays.items() if id in usable or not is_state(id)})

    @as_popart_errors()
    def modelToHost(self, fn: PathLike) -> None:
        """Save the model with the device's weights, and the optimizer's state as more of them."""
        self.weightsToHost()
        self._host.save(fn)

    @as_popart_errors()
    def updateExternallySavedTensorLocations(
        self, fromLocation: PathLike, toLocation: PathLike
    ) -> None:
        """Have `modelToHost` update a copy of this file of weights from now on."""
        self._host.places = moved_on(self._host.places, fromLocation, toLocation)


class InferenceSession(Session):
    @as_popart_errors()
    def __init__(
        self,
        fnModel: Source,
        dataFlow: DataFlow,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "inference",
    ) -> None:
        super().__init__(fnModel, dataFlow, deviceInfo, inputShapeInfo, userOptions, False)
        self._check_anchors()
        drop_dead_ops(self._program, dataFlow.anchors())
