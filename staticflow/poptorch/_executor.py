"""The wrappers that compile a model on its first call, and run it on virtual IPUs."""

from __future__ import annotations

import functools
import inspect
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch

from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import lock_of
from staticflow._engine.program.transaction import warn_user
from staticflow._engine.runtime.executable import state_in
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow._launcher import get_rank, get_world_size
from staticflow.frontends.aten.torch_internals import without_functions
from staticflow.poptorch import _files, optim
from staticflow.poptorch import _ownership as ownership
from staticflow.poptorch._compile_hooks import between_hooks
from staticflow.poptorch._compiling import Compiled, compile_model, tensor_names
from staticflow.poptorch._enums import ConnectionType
from staticflow.poptorch._errors import Error, FloatingPointFailure, instance
from staticflow.poptorch._hook_watch import HookWatch
from staticflow.poptorch._ir import popart_ir
from staticflow.poptorch._options import Options
from staticflow.poptorch._signature import Call, FlatCalls, layout_of
from staticflow.poptorch._training import Trainer
from staticflow.poptorch._weights import Weights, refresh, tensors_of

_Path = str | os.PathLike[str]

_RUN_THE_MODEL = "forward", "generate"


class _FailedCheck(Error, ValueError):
    """The data breaks a condition of the model's."""


class PoplarExecutor:
    """A wrapped model. Attributes that it lacks are the model's."""

    def __init__(
        self, model: Any, options: Options | None, training: bool, optimizer: Any = None
    ) -> None:
        model = model.model if isinstance(model, PoplarExecutor) else model
        self._model = instance("the model", model, torch.nn.Module)
        given = Options() if options is None else instance("options", options, Options)
        if not training and (count := given.Training.gradient_accumulation) != 1:
            raise Error(
                f"Training.gradientAccumulation is {count}, but must be 1 for inference; "
                "use deviceIterations"
            )
        self._options, self._forward = given._for_model(training), _signature_of(model)
        self._defaults = _tensor_defaults(self._forward)
        self._modes = {model: model.training}
        """Those that modules are compiled in, whatever becomes of their own."""
        self._modes_at_wrapping = [x.training for x in model.modules()]
        self._trainer: Trainer | None = None
        if training:
            chosen = optim.SGD(model.parameters(), lr=0.01) if optimizer is None else optimizer
            self._start_training(chosen)
        given._freeze()
        self._is_destroyed = False
        self._forget_program()

    def _forget_program(self) -> None:
        self._compiled: Compiled | None = None
        self._variants: dict[tuple[str, ...], Compiled] = {}
        """For arguments with other strides, if those count. They share the scope."""
        self._modes = {self._model: self._modes[self._model]}
        self._weights: Weights | None = None
        self._is_attached = False
        self._anchored: dict[str, torch.Tensor] = {}
        self._seconds: float | None = None
        self._compilation_time: timedelta | None = None

    def __getattr__(self, name: str) -> Any:
        if name == "_model" or name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self._model, name)
        return _announcing(found) if name in _RUN_THE_MODEL and callable(found) else found

    def __reduce__(self) -> tuple[Any, ...]:
        if self._compiled is not None:
            raise TypeError(
                "a compiled model cannot be copied or pickled; use its .model, or its save()"
            )
        trainer = self._trainer
        modes = {"_modes": self._modes, "_modes_at_wrapping": self._modes_at_wrapping}
        given = self._model, self._options, bool(trainer), trainer and trainer.optimizer
        return PoplarExecutor, given, modes

    def __repr__(self) -> str:
        return repr(self._model)

    @property
    def model(self) -> torch.nn.Module:
        """The module that is wrapped."""
        return self._model

    _user_model = model

    @property
    def _executable(self) -> Compiled | None:
        """Programs ask this in place of `isCompiled()`."""
        return self._compiled

    @property
    def options(self) -> Options:
        """A frozen copy of the Options."""
        return self._options

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run all micro-batches of one call. The first call compiles."""
        kwargs = self._with_defaults(args, kwargs) if self._defaults else kwargs
        if not self._is_attached:
            self._require_device()
        if self._compiled is None:
            self._compile(Call.of(self._forward, args, kwargs))
        compiled, weights = self._parts("it is run")
        tensors, stream = self._calls.tensors(args, kwargs), compilation_of(compiled.program).stream
        if compiled.signature.layouts:
            compiled = self._for_layouts(tuple(map(layout_of, tensors)), args, kwargs)
            compilation_of(compiled.program).stream = stream
        signature, compilation = compiled.signature, compilation_of(compiled.program)
        started = time.perf_counter()
        if not self._is_attached:
            self.attachToDevice()
        if signature.mutated:
            with without_functions():  # A trained parameter would fetch its values.
                signature.check_sharing(tensors, weights.tensors)
        feed = signature.feed(tensors)
        with lock_of(compilation.scope):
            if self._trainer:
                self._hooks.check(self._trainer.optimizer)
                self._upload_optimizer_state()
            weights.before_step()
            if self._trainer:
                self._trainer.note_step()
            try:
                fetched = compilation.run_on(compilation.inputs.needed_of(feed))
            except ValueError as error:
                raise _FailedCheck(str(error)) from error
            except FloatingPointError as error:
                raise FloatingPointFailure(str(error)) from error
            finally:
                if compilation.settings.replicas > compilation.own_replicas:
                    weights.follow_device()
        axes, replicas = len(compilation.leading_axes), compilation.own_replicas
        if signature.mutated or signature.reshapes:
            signature.write_back(tensors, fetched, axes)
        if signature.anchors:
            self._anchored = {
                name: x.collect(fetched[x.name], axes, replicas)
                for name, x in signature.anchors.items()
            }
        call = Call.of(self._forward, args, kwargs) if signature.objects else None
        result = signature.returned(fetched, axes, replicas, call)
        self._seconds = time.perf_counter() - started
        return result

    def _for_layouts(self, layouts: tuple[str, ...], args: Any, kwargs: Any) -> Compiled:
        """Whether `reshape` copies goes by strides, and with it what a later write reaches."""
        first, _ = self._parts("it is run")
        if list(layouts) == first.signature.layouts:
            return first
        if layouts not in self._variants:
            call, scope = Call.of(self._forward, args, kwargs), compilation_of(first.program).scope
            with self._in_its_modes():
                variant = compile_model(
                    self._model, call, self._forward, self._options, self._trainer, scope
                )
            was, now = first.signature, variant.signature
            if (first.trained, was.structure) != (variant.trained, now.structure):
                raise Error("arguments with these strides need another wrapper; pass clones")
            self._variants[layouts] = variant
        return self._variants[layouts]

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile for arguments like these, and run nothing."""
        call = Call.of(self._forward, args, self._with_defaults(args, kwargs))
        if self._compiled is None:
            self._compile(call)
        else:
            self._compiled.signature.tensors(call, self._forward)
            if self._is_attached:
                self._upload_optimizer_state()

    def isCompiled(self) -> bool:
        """Return whether there is an executable."""
        return self._compiled is not None

    def train(self, mode: bool = True) -> PoplarExecutor:
        """Set the model's mode. An executable keeps the one that it was compiled in."""
        self._model.train(mode)
        if self._compiled is None:
            self._modes[self._model] = self._model.training
        return self

    def eval(self) -> PoplarExecutor:
        """Do `train(False)`."""
        return self.train(False)

    def setOptimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Send an optimizer's current settings to the device, which keeps its state."""
        self._revive()
        if self._trainer is None:
            raise Error("an inference model has no optimizer; wrap the model with trainingModel")
        self._trainer.follow(instance("the optimizer", optimizer, torch.optim.Optimizer))

    def copyWeightsToHost(self) -> None:
        """Write the device's parameters and buffers into the model's."""
        self._attached("copyWeightsToHost()").to_host()

    def copyWeightsToHostIfNeeded(self) -> bool:
        """Fetch what training has changed since the last time, and return whether it had."""
        return self._weights is not None and self._weights.fetch_trained()

    def copyWeightsToDevice(self) -> None:
        """Write the model's parameters and buffers to the device."""
        self._parts("copyWeightsToDevice()")[1].to_device()

    def copyNamedBuffersToDevice(self) -> None:
        """Write the buffers that `Options.updatableNamedBuffers` lists to the device."""
        names = self._options.updatable_named_buffers
        if not names:
            raise Error("no buffer is listed in Options.updatableNamedBuffers")
        self._attached("copyNamedBuffersToDevice()").to_device(names)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Load into the model, and from there into the device."""
        refresh(tensors_of(self._model).values())
        result = self._model.load_state_dict(state_dict, *args, **kwargs)
        if self._weights:
            self._weights.to_device()
        return result

    def isAttachedToDevice(self) -> bool:
        """Return whether the device's weights and state are those that count."""
        return self._is_attached

    def detachFromDevice(self) -> None:
        """Bring the weights and the optimizer's state to the host."""
        self._attached("detachFromDevice()").fetch_trained()
        if self._trainer:
            self._trainer.put_state_aside()
        self._is_attached = False

    def attachToDevice(self) -> None:
        """Upload the host's weights, and the optimizer's state."""
        self._require_device()
        _, weights = self._parts("attachToDevice()")
        if self._is_attached:
            raise Error("the model is already attached to its device")
        weights.to_device()
        self._upload_optimizer_state()
        self._is_attached = True

    def destroy(self) -> None:
        """Bring weights and optimizer state to the host, and free the device and the model.

        Another call compiles again, for any arguments.
        """
        if self._is_destroyed:
            return
        self.copyWeightsToHostIfNeeded()
        if self._trainer:
            self._trainer.release()
            ownership.release(self._model)
        self._is_destroyed = True
        self._forget_program()

    def save(self, filename: _Path, export_model: bool = True, save_rng_state: bool = True) -> None:
        """Write the executable with its state and, for `poptorch.load`, the pickled model."""
        compiled, weights = self._parts("save()")
        if os.path.isdir(filename):
            filename = os.path.join(filename, "model.poptorch")
        if self._is_attached:
            weights.take_over_trained()
        else:
            weights.to_device()
        self._upload_optimizer_state()
        refresh(tensors_of(self._model).values())
        objects = self._model, self._options, self._trainer and self._trainer.optimizer
        _files.write(filename, compiled, objects if export_model else None, save_rng_state)

    def compileAndExport(
        self, filename: _Path, *args: Any, export_model: bool = True, **kwargs: Any
    ) -> None:
        """Do `compile`, and then `save`."""
        self.compile(*args, **kwargs)
        self.save(filename, export_model)

    def loadExecutable(self, filename: _Path) -> None:
        """Take a saved executable in place of compiling. The weights are this model's."""
        self._revive()
        if self._compiled is not None:
            raise Error("the model is already compiled")
        compiled = _files.read_executable(filename)
        if bool(compiled.optimizer) != bool(self._trainer):
            kind = "trainingModel" if compiled.optimizer else "inferenceModel"
            raise Error(f"{os.fspath(filename)} holds the executable of a {kind}")
        saved, wanted = compilation_of(compiled.program), self._options.Distributed.numProcesses
        if self._trainer and (ranks := saved.settings.replicas // saved.own_replicas) != wanted:
            raise Error(
                f"{os.fspath(filename)} trains in {ranks} process(es), but the Options are for "
                f"{wanted}; compile the model anew"
            )
        if self._trainer and compiled.optimizer:
            layout, recipe = compiled.optimizer
            compiled = compiled._replace(
                optimizer=(layout, self._trainer.check_fit(layout, recipe))
            )
        self._adopt(compiled)

    def getTensorNames(self) -> list[str]:
        """Return the names that `Options.anchorTensor` takes."""
        return list(tensor_names(self._parts("getTensorNames()")[0].program))

    def getAnchoredTensor(self, short_name: str) -> torch.Tensor:
        """Return the latest call's value of what `Options.anchorTensor` gave this name."""
        if short_name not in self._anchored:
            raise Error(f"no call has given '{short_name}'; there are {list(self._anchored)}")
        return self._anchored[short_name]

    def getLatency(self) -> tuple[float, float, float]:
        """Return the least, greatest and mean seconds to a result: all come as the call ends."""
        if self._seconds is None:
            raise Error("the model must be run before getLatency()")
        return self._seconds, self._seconds, self._seconds

    def getComputeLatency(self) -> tuple[float, float, float]:
        """Return `getLatency()`, since a virtual IPU works in the host's memory."""
        return self.getLatency()

    def getHostIpuLatency(self) -> tuple[float, float, float]:
        """Return zeros: nothing is transferred."""
        return 0.0, 0.0, 0.0

    getIpuHostLatency = getHostIpuLatency

    def compilationTime(self) -> timedelta:
        """Return how long it took to trace and compile the model."""
        if self._compilation_time is None:
            raise Error("this wrapper has not compiled; call it, or its compile()")
        return self._compilation_time

    @property
    def rng_state(self) -> list[int]:
        """The position of the model's random stream. Assign it to go back there."""
        return [compilation_of(self._parts("its rng_state is used")[0].program).stream.position()]

    @rng_state.setter
    def rng_state(self, state: list[int]) -> None:
        (position,) = state
        compilation_of(self._parts("its rng_state is used")[0].program).stream = RandomStream.at(
            position % 2**64
        )

    def _debugGetPopartIR(self) -> str:
        return popart_ir(self._parts("its IR is shown")[0].program)

    def _compile(self, call: Call) -> None:
        self._revive()
        modes, is_training = [x.training for x in self._model.modules()], self._modes[self._model]
        if modes[0] != is_training and modes[1:] != self._modes_at_wrapping[1:]:
            wrapped, now = ("train", "eval") if is_training else ("eval", "train")
            warn_user(
                f"the model was wrapped in {wrapped}() mode, which its top module keeps, but the "
                f"modules inside are compiled in the {now}() mode that they have now; set the "
                "mode before wrapping, or on the wrapper"
            )
        started = time.perf_counter()
        with between_hooks(), self._in_its_modes():
            compiled = compile_model(self._model, call, self._forward, self._options, self._trainer)
            self._modes = {x: x.training for x in self._model.modules()}
            self._adopt(compiled)
            self._compilation_time = timedelta(seconds=time.perf_counter() - started)

    @contextmanager
    def _in_its_modes(self) -> Iterator[None]:
        own = {x: x.training for x in self._modes}
        try:
            for module, mode in self._modes.items():
                module.training = mode
            yield
        finally:
            for module, mode in own.items():
                module.training = mode

    def _adopt(self, compiled: Compiled) -> None:
        scope = compilation_of(compiled.program).scope
        weights = Weights(self._model, scope, compiled.weights, compiled.trained)
        weights.to_device()
        if self._trainer and compiled.optimizer:
            self._trainer.bind(scope, set(compiled.weights), *compiled.optimizer)
        plan = compilation_of(compiled.program).executable.plan
        state_in(scope, plan)  # Starts that of automatic loss scaling.
        self._compiled, self._weights = compiled, weights
        self._hooks = HookWatch(self._model)
        self._calls = FlatCalls(compiled.signature, self._forward)
        self._is_attached = not self._options._is_offline
        if self._is_attached:
            self._upload_optimizer_state()

    def _upload_optimizer_state(self) -> None:
        if self._trainer and self._trainer.has_host_state:
            self._trainer.upload_host_state()
        if self._trainer and self._trainer.has_saved_state:
            self.copyWeightsToHostIfNeeded()
            self._trainer.upload_saved_state()

    def _start_training(self, optimizer: Any) -> None:
        ownership.require_free(self._model)
        self._trainer = Trainer(self._model, optimizer, self._options)
        ownership.claim(self._model, self.destroy)

    def _revive(self) -> None:
        if self._is_destroyed and self._trainer:
            self._start_training(self._trainer.optimizer)
        self._is_destroyed = False

    def _with_defaults(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """A tensor that is a default value is an input, and each micro-batch gets all of it."""
        count = self._options._micro_batches
        return {
            name: x if count == 1 else torch.cat([x] * count)
            for position, name, x in self._defaults
            if position >= len(args) and (x.ndim or count == 1)
            if self._compiled is None or name in self._compiled.signature.arguments
        } | kwargs

    def _require_device(self) -> None:
        if self._options._is_offline:
            raise Error("a model for an offline target can be compiled and saved, but not run")

    def _parts(self, purpose: str) -> tuple[Compiled, Weights]:
        if self._compiled is None or self._weights is None:
            raise Error(f"the model must be compiled before {purpose}; call it, or its compile()")
        return self._compiled, self._weights

    def _attached(self, purpose: str) -> Weights:
        _, weights = self._parts(purpose)
        if not self._is_attached:
            raise Error(f"the model must be attached to its device for {purpose}")
        return weights


def _signature_of(model: torch.nn.Module) -> inspect.Signature:
    is_scripted = isinstance(model, torch.jit.ScriptModule)  # Its `forward` claims a `self`.
    return inspect.signature((lambda *args, **kwargs: None) if is_scripted else model.forward)


def _tensor_defaults(forward: inspect.Signature) -> list[tuple[float, str, torch.Tensor]]:
    """Return each with its position, which for a keyword no call reaches."""
    return [
        (math.inf if x.kind is x.KEYWORD_ONLY else position, name, x.default)
        for position, (name, x) in enumerate(forward.parameters.items())
        if isinstance(x.default, torch.Tensor) and x.kind is not x.POSITIONAL_ONLY
    ]


def _announcing(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def announced(*args: Any, **kwargs: Any) -> Any:
        warn_user(
            f"{method.__name__}() is the wrapped model's own, and runs it in eager PyTorch; only "
            "a call of the wrapper itself is compiled. torch.compile(backend='staticflow') serves "
            "code that calls the model"
        )
        return method(*args, **kwargs)

    return announced


def inferenceModel(model: Any, options: Options | None = None) -> PoplarExecutor:
    """Wrap a module, so that a call runs its forward pass on virtual IPUs."""
    return PoplarExecutor(model, options, training=False)


def trainingModel(
    model: Any, options: Options | None = None, optimizer: torch.optim.Optimizer | None = None
) -> PoplarExecutor:
    """Wrap a module whose `forward` computes a loss, so that a call also trains it."""
    return PoplarExecutor(model, options, training=True, optimizer=optimizer)


def load(filename: _Path, edit_opts_fn: Callable[[Options], None] | None = None) -> PoplarExecutor:
    """Return the executor that `save` wrote. This unpickles the model, so trust the file."""
    model, options, optimizer = _files.read_objects(filename)
    if options._is_offline:
        options.connectionType(ConnectionType.Always)
    if options.Distributed.numProcesses == get_world_size():  # Another rank may have saved it.
        options.Distributed.configureProcessId(get_rank(), get_world_size())
    if edit_opts_fn:
        before = options._micro_batches, options.replication_factor, options.output_mode
        edit_opts_fn(options)
        if before != (options._micro_batches, options.replication_factor, options.output_mode):
            raise Error("edit_opts_fn cannot change the batching or the outputs of an executable")
    executor = PoplarExecutor(model, options, optimizer is not None, optimizer)
    if executor._trainer:
        executor._trainer.has_host_state = False  # The plan has what came of it.
    executor.loadExecutable(filename)
    return executor
