"""Sessions: a model, compiled for a device, with a copy of its weights on each side."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection, Mapping

import numpy as np
import onnx

from staticflow._engine.formats.files import PathLike
from staticflow._engine.graph import FLOAT32, Array, DType, TensorType
from staticflow._engine.plan.slots import LOSS_SCALE
from staticflow._engine.program import Program, Scope, Variable, names, scaling_state
from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import store_of
from staticflow._engine.program.store import read_only
from staticflow._engine.program.variable import type_of
from staticflow._engine.runtime import Executor, IPUPlace
from staticflow._engine.runtime.compiled_program import IpuCompiledProgram
from staticflow._engine.runtime.feeds import suggestion
from staticflow._engine.runtime.ipu_program import IpuProgram, compilation_of
from staticflow.frontends.onnx.importer import drop_dead_ops, translate
from staticflow.frontends.popart_updates import LOSS_SCALING
from staticflow.popart._dataflow import Counts, DataFlow
from staticflow.popart._devices import DeviceInfo
from staticflow.popart._enums import DeviceType
from staticflow.popart._errors import as_popart_errors, popart_exception
from staticflow.popart._io import PyStepIO, PyStepIOCallback, PyWeightsIO, fill
from staticflow.popart._models import (
    Source,
    copied,
    import_options,
    make_signed,
    read_model_apart,
    write_model,
)
from staticflow.popart._optimizers import Optimizer
from staticflow.popart._options import Patterns, SessionOptions, strategy_for
from staticflow.popart._tensors import (
    GRADIENT,
    STATE_PREFIXES,
    UPDATED,
    InputShapeInfo,
    TensorInfo,
)
from staticflow.popart._training import Training

SCALE_FACTOR = "lossScaleUpdateFactor"


def _is_state(id: str) -> bool:
    return id.startswith(STATE_PREFIXES) or id == SCALE_FACTOR


def _without_state(model: onnx.ModelProto) -> onnx.ModelProto:
    for entries in model.graph.initializer, model.graph.input:
        for position in reversed(range(len(entries))):
            if _is_state(entries[position].name):
                del entries[position]
    return model


def _keeping_gradients(model: onnx.ModelProto, anchors: Collection[str]) -> onnx.ModelProto:
    """Probabilities have no gradient if their loss is fused with their softmax."""
    for node in model.graph.node:
        if node.op_type == "Nll" and any(GRADIENT + id in anchors for id in node.input):
            node.attribute.append(onnx.helper.make_attribute("fuses", 0))
    return model


def _compact(array: Array) -> Array:
    """Return a copy. That of one number everywhere, as state starts out, takes no memory."""
    first = array.reshape(-1)[:1].copy()
    if array.size > 1 and array.min() == array.max():
        return np.broadcast_to(first, array.shape)
    return array.copy()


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
        self._model, weights = read_model_apart(fnModel)
        self._saved = {id: x for id, x in weights.items() if _is_state(id)}
        self._host = {id: x for id, x in weights.items() if not _is_state(id)}
        """Its arrays are replaced and never edited, so the device shares them until it trains."""
        self._program, self._scope = Program(), Scope()
        infos = inputShapeInfo._infos if inputShapeInfo else {}
        settings = import_options(
            shapes={id: x.shape() for id, x in infos.items()},
            weights={
                id: x for id, x in self._host.items() if x.dtype not in (np.uint16, np.uint32)
            },
            training=training,
        )
        model = _keeping_gradients(copied(_without_state(self._model)), dataFlow.anchors())
        importer, _ = translate(make_signed(model), self._program, settings)
        self._feeds, self._block = importer.feeds, self._program.global_block()
        self._variables = {id: id for id in self._block.vars if not id.startswith("@")}
        """The name of each tensor's variable, by its id."""
        self._types = {id: type_of(self._block.var(id)) for id in self._variables}
        self._resident = {id: id for id in importer.weights}
        """Of the host's tensors, those that the scope holds too. The rest are compiled in."""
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
                f"the {role} '{id}' is no tensor of the model{suggestion(id, self._variables)}"
            )
        return self._block.var(self._variables[id])

    def _offer(self, id: str, name: str) -> None:
        """Let `id` be anchored."""
        self._variables[id], self._types[id] = name, type_of(self._block.var(name))

    def _check_anchors(self) -> None:
        for id in self.dataFlow.anchors():
            if id not in self._variables:
                self._variable(id, "anchor")

    # Compiling and running

    def prepareDevice(self, loadEngine: bool = True) -> None:
        """Compile the model."""
        if self._compiled is not None:
            return
        fetches = [self._variables[id] for id in self.dataFlow.anchors()]
        with as_popart_errors():
            compiler = IpuCompiledProgram(self._program, self._scope, self._strategy)
            self._compiled = compiler.compile(self._feeds, fetches)
        compilation_of(self._compiled).stream = self._stream
        self._upload()

    def _prepared(self, action: str) -> IpuProgram:
        if self._compiled is None:
            raise popart_exception(f"Must call prepareDevice before {action}")
        if self._device.type is DeviceType.OfflineIpu:
            raise popart_exception(f"an offline device only compiles, and cannot serve {action}")
        return self._compiled

    def initAnchorArrays(self) -> dict[str, Array]:
        """Return an array of the right shape for each anchor."""
        return {id: np.zeros(*self._anchor_type(id)) for id in self.dataFlow.anchors()}

    def _anchor_type(self, id: str) -> TensorType:
        type = self._types[id]
        if -1 in type.shape:
            self.prepareDevice()
            assert self._compiled is not None
            slots = {x.name: x.type for x in compilation_of(self._compiled).executable.fetches}
            if self._variables[id] not in slots:
                raise popart_exception(f"the shape of the anchor '{id}' depends on data")
            type = self._types[id] = slots[self._variables[id]]
        return type.with_shape(self.dataFlow.art(id)._shape(self._counts, type.shape))

    def run(self, stepio: PyStepIO | PyStepIOCallback, debugName: str = "") -> None:
        """Take batches x accumulation x replicas micro-batches, and fill the anchors."""
        program, anchors = self._prepared("run"), self.dataFlow.anchors()
        if self._needs_weights and self._resident:
            raise popart_exception(
                "Must call weightsFromHost before run, as the model has initializers"
            )
        for id in anchors:
            type = self._anchor_type(id)
            stepio._check_output(id, np.broadcast_to(np.zeros((), type.dtype), type.shape))
        feed = {
            id: self._fed(id, stepio._input(id, math.prod(self._counts)))
            for id in program.feed_names
        }
        with as_popart_errors():
            arrays = Executor(IPUPlace()).run(
                program, feed, [self._variables[id] for id in anchors]
            )
        for id, array in zip(anchors, arrays, strict=True):
            shape = self._types[id].shape
            chosen = self.dataFlow.art(id)._chosen(
                self._anchored(id, array).reshape(self._counts + shape)
            )
            stepio._output(
                id, chosen.reshape(math.prod(chosen.shape[: chosen.ndim - len(shape)]), *shape)
            )

    def _anchored(self, id: str, fetched: Array) -> Array:
        return fetched

    def _fed(self, id: str, array: Array) -> Array:
        type, counts = self._types[id], self._counts
        if array.size != type.size * math.prod(counts):
            raise popart_exception(
                f"the input '{id}' needs {type.size * math.prod(counts)} elements, but has shape "
                f"{list(array.shape)}: batchesPerStep {counts.batches} x accumulationFactor "
                f"{counts.accumulation} x replicatedGraphCount {counts.replicas} "
                f"x {list(type.shape)}"
            )
        return _as_dtype(f"the input '{id}'", array, type.dtype)

    def setRandomSeed(self, seedValue: int) -> None:
        self._seed = int(seedValue)
        self._stream.reseed(self._seed)

    def getRandomSeed(self) -> int:
        return self._seed

    def getInfo(self, id: str) -> TensorInfo:
        if id not in self._types:
            self._variable(id, "id")
        return TensorInfo._of(self._types[id].dtype, self._types[id].shape)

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
        for id, name in self._resident.items():
            type = self._types[id]
            array = self._host[id].astype(type.dtype, copy=False).reshape(type.shape)
            arrays[name] = read_only(array)
        store_of(self._scope).take_all(arrays)

    def weightsToHost(self) -> None:
        self._prepared("weightsToHost")
        for id, name in self._resident.items():
            old = self._host[id]
            self._host[id] = np.array(store_of(self._scope).array(name), old.dtype).reshape(
                old.shape
            )

    def _on_host(self, id: str) -> Array:
        if id not in self._host:
            raise popart_exception(f"'{id}' is no weight of the model{suggestion(id, self._host)}")
        return self._host[id]

    def readWeights(self, weightsIo: PyWeightsIO) -> None:
        """Fill the arrays from the host's copy, which `weightsToHost` brings up to date."""
        for id, target in weightsIo._arrays.items():
            fill(f"the weight '{id}'", target, self._on_host(id))

    def writeWeights(self, weightsIo: PyWeightsIO) -> None:
        """Change the host's copy, which `weightsFromHost` sends to the device."""
        self._write(weightsIo._arrays)

    def _write(self, arrays: Mapping[str, Array]) -> None:
        new = {}
        for id, given in arrays.items():
            old, array = self._on_host(id), np.array(given)
            if array.size != old.size:
                raise popart_exception(
                    f"the weight '{id}' has shape {list(old.shape)}, not {list(array.shape)}"
                )
            new[id] = _as_dtype(f"the weight '{id}'", array, old.dtype).reshape(old.shape)
            if id not in self._resident and not np.array_equal(new[id], old):
                raise popart_exception(
                    f"'{id}' is a small tensor of integers, which is compiled in and cannot change"
                )
        self._host |= new

    def resetHostWeights(
        self,
        modelProtoOrFilename: Source,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        """Write the host's copy from the initializers of another model."""
        with as_popart_errors():
            arrays = read_model_apart(modelProtoOrFilename).weights
        ignores = ignoreWeightsInModelWithoutCorrespondingHostWeight
        self._write(
            {
                id: x
                for id, x in arrays.items()
                if id in self._host or not (ignores or _is_state(id))
            }
        )

    def modelToHost(self, fn: PathLike) -> None:
        """Save the model with the device's weights, and the optimizer's state as more of them."""
        self.weightsToHost()
        model = copied(self._model)
        del model.graph.initializer[:]
        for id, array in self._host.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, id))
            if _is_state(id):
                model.graph.input.append(TensorInfo(array)._port(id))
        with as_popart_errors():
            write_model(model, fn)


def _as_dtype(what: str, array: Array, dtype: DType) -> Array:
    """Integers may have any width, as long as their values fit."""
    if array.dtype == dtype:
        return array
    if (
        array.dtype.kind in "iu"
        and dtype.kind in "iu"
        and np.array_equal(array.astype(dtype), array)
    ):
        return array.astype(dtype)
    raise popart_exception(f"{what} must be {dtype}, but is {array.dtype}; convert it with astype")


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


class TrainingSession(Session):
    @as_popart_errors()
    def __init__(
        self,
        fnModel: Source,
        dataFlow: DataFlow,
        loss: str,
        optimizer: Optimizer,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "training",
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"expected one of PopART's optimizers, not {optimizer!r}")
        super().__init__(fnModel, dataFlow, deviceInfo, inputShapeInfo, userOptions, True)
        target, anchors = self._variable(loss, "loss"), dataFlow.anchors()
        tracked = self._strategy.get_option("automatic_loss_scaling_settings.to_track_tensors")
        wanted = [id.removeprefix(GRADIENT) for id in anchors if id.startswith(GRADIENT)]
        watched = [self._variable(id, "tensor") for id in [*wanted, *tracked]]
        drop_dead_ops(self._program, [loss, *anchors, *wanted, *tracked])
        with names.guard():
            self._training = Training(target, optimizer, watched, self._scope)
        state = {id: id for id in self._training.state}
        for id, name in (self._training.gradients | state).items():
            self._offer(id, name)
        for id in list(self._resident):
            self._offer(UPDATED + id, id)
        self._keep(state)
        self._add_scaling(loss)
        if missing := [id for id in wanted if GRADIENT + id not in self._variables]:
            raise popart_exception(
                f"'{missing[0]}' has no gradient to anchor: the loss does not depend on it"
            )
        self._check_anchors()

    def _keep(self, state: Mapping[str, str]) -> None:
        """Give the optimizer's state a copy on the host, which starts as the model has it."""
        for id, name in state.items():
            array = _compact(np.asarray(store_of(self._scope).array(name)))
            self._resident[id], self._host[id] = name, array
        self._write({id: self._saved.pop(id) for id in state if id in self._saved})

    def _add_scaling(self, loss: str) -> None:
        scalar = TensorType((), FLOAT32)
        self._variables[LOSS_SCALE], self._types[LOSS_SCALE] = LOSS_SCALE, scalar
        if self._block.has_var(LOSS_SCALING):
            self._offer(LOSS_SCALING, LOSS_SCALING)
        if not self._strategy.get_option("automatic_loss_scaling_settings.enabled"):
            return
        optimizer = self._training.optimizer
        if optimizer.lossScaling().isConst():
            raise popart_exception(
                'automatic loss scaling needs a variable scale: "lossScaling": (value, False)'
            )
        if optimizer._form.get("scaled_optimizer_state"):
            raise popart_exception("scaled_optimizer_state excludes automatic loss scaling")
        name = scaling_state.name_of(loss, scaling_state.FACTOR)
        store_of(self._scope).set_all({name: scaling_state.start_of(name)})
        self._types[SCALE_FACTOR] = scalar
        self._keep({SCALE_FACTOR: name})

    def _anchored(self, id: str, fetched: Array) -> Array:
        """The engine knows only the automatic factor of the scale."""
        return (
            fetched * self._training.optimizer.getLossScalingVal() if id == LOSS_SCALE else fetched
        )

    def updateOptimizerFromHost(self, optimizer: Optimizer) -> None:
        """Take new variable values from the next run on. The state stays, and nothing compiles."""
        with as_popart_errors():
            self._training.follow(optimizer)
