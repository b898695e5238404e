"""Turns LLVM IR into machine code, on several threads. LLVM is imported only when it is needed.

llvmlite takes one lock around every call. LLVM itself needs none for modules that share neither a
context nor a target machine, so the one call that takes the time goes around that lock.
"""

from __future__ import annotations

import ctypes
import functools
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from staticflow._engine.llvm.target import Target, host
from staticflow._engine.locks import ForkSafeLock
from staticflow._system.processes import at_fork

MAX_THREADS = 8
"""One thread writes the IR, and it cannot keep more of them busy."""

Label = TypeVar("Label")

llvm_lock = ForkSafeLock()
"""Held around any use of LLVM but that of a `_Job`."""
_running: set[threading.Thread] = set()


def _new_machine(target: Target) -> Any:
    import llvmlite.binding as llvm

    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def machine_for(target: Target) -> Any:
    import llvmlite.binding as llvm

    if target == host():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.initialize_native_asmparser()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return _new_machine(target)


def parse(ir: str, target: Target) -> Any:
    """Return a module that is ready for instruction selection.

    The emitters write vector code directly, so only their variables need a pass.
    """
    import llvmlite.binding as llvm

    machine = machine_for(target)
    module = llvm.parse_assembly(ir, llvm.create_context())  # A shared context would only grow.
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_simplify_cfg_pass()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def compiled(modules: Iterable[tuple[Label, str]], threads: int) -> Iterator[tuple[Label, bytes]]:
    """Yield the object code of each module with its label, as they finish."""
    if threads > 1 and _unlocked_emitter():
        yield from _on_threads(modules, min(threads, MAX_THREADS))
        return
    for label, ir in modules:
        with llvm_lock:
            code = machine_for(host()).emit_object(parse(ir, host()))
        yield label, code


def _unlocked_emitter() -> Callable[..., Any] | None:
    with llvm_lock:
        from llvmlite.binding import ffi

        return getattr(ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)


def _on_threads(modules: Iterable[tuple[Label, str]], count: int) -> Iterator[tuple[Label, bytes]]:
    finished: queue.SimpleQueue[_Job[Label]] = queue.SimpleQueue()
    idle_machines: list[Any] = []
    busy = 0

    def next_result() -> tuple[Label, bytes]:
        job = finished.get()
        idle_machines.append(job.machine)
        return job.result()

    for label, ir in modules:
        with llvm_lock:
            module = parse(ir, host())
        results = [next_result()] if busy == count or not finished.empty() else []
        with llvm_lock:
            machine = idle_machines.pop() if idle_machines else _new_machine(host())
            _Job(label, module, machine, finished.put).begin()
        busy += 1 - len(results)
        yield from results
    for _ in range(busy):
        yield next_result()


class _Job(threading.Thread, Generic[Label]):
    """Compiles one module and ends, so after Ctrl-C or an error there is nothing to shut down."""

    def __init__(
        self, label: Label, module: Any, machine: Any, done: Callable[[_Job[Label]], None]
    ) -> None:
        super().__init__(name="staticflow-compiler", daemon=False)
        self.machine, self._label, self._module, self._done = machine, label, module, done
        self._emit = _unlocked_emitter()
        self._outcome: bytes | BaseException = RuntimeError("a compiler thread has ended early")

    def begin(self) -> None:
        try:
            self.start()
        except RuntimeError:  # The interpreter is shutting down, or may have no more threads.
            self._compile()
        else:
            _running.difference_update([x for x in _running if not x.is_alive()])
            _running.add(self)

    def run(self) -> None:
        self._compile()

    def result(self) -> tuple[Label, bytes]:
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._label, self._outcome

    def _compile(self) -> None:
        try:
            self._outcome = self._object_code()
        except Exception as error:
            self._outcome = error
        finally:
            self._module = None
            self._done(self)

    def _object_code(self) -> bytes:
        from llvmlite.binding import ffi

        assert self._emit
        with ffi.OutputString() as message:
            if not (buffer := self._emit(self.machine, self._module, True, message)):
                raise RuntimeError(str(message))
        try:
            start, nbytes = ffi.lib.LLVMPY_GetBufferStart, ffi.lib.LLVMPY_GetBufferSize
            return ctypes.string_at(start(buffer), nbytes(buffer))
        finally:
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _leave_llvm() -> None:
    """A child would inherit the locks that other threads hold inside LLVM, and never get them."""
    llvm_lock.acquire()
    for thread in list(_running):
        thread.join()


at_fork(before=_leave_llvm, after_in_parent=llvm_lock.release)
