"""Compiles LLVM IR, through the cache, and loads it. LLVM is imported only when it is needed."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from staticflow._engine.llvm import cache
from staticflow._engine.llvm.elf import LoadedObject
from staticflow._engine.llvm.target import Target, host, toolchain
from staticflow._engine.locks import ForkSafeLock


class IRModule(NamedTuple):
    ir: str
    scratch_bytes: int = 0


@dataclass(frozen=True, eq=False)
class Library:
    """Loaded code, which stays in memory as long as this object lives."""

    symbols: Any
    scratch_bytes: int


_loaded: weakref.WeakValueDictionary[str, Library] = weakref.WeakValueDictionary()
_library_numbers = itertools.count()
_lock = ForkSafeLock()
"""A target machine and the linker serve one thread at a time."""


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
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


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


@functools.cache
def _linker() -> Any:
    import llvmlite.binding as llvm

    machine_for(host())
    return llvm.create_lljit_compiler()


def load(description: str, generate: Callable[[], IRModule], symbols: Sequence[str]) -> Library:
    """Return the code that `generate` writes, which `description` must determine."""
    if library := _loaded.get(description):
        return library
    with _lock:
        return _loaded.setdefault(description, _linked(description, generate, symbols))


def _linked(description: str, generate: Callable[[], IRModule], symbols: Sequence[str]) -> Library:
    name = cache.name_for(description, toolchain())
    payload = cache.read(name)
    if payload is None:
        source = generate()
        code = machine_for(host()).emit_object(parse(source.ir, host()))
        payload = source.scratch_bytes.to_bytes(8, "little") + code
        cache.write(name, payload)
    code, scratch_bytes = payload[8:], int.from_bytes(payload[:8], "little")
    try:
        return Library(LoadedObject(code, symbols), scratch_bytes)
    except NotImplementedError:
        return Library(_linked_by_llvm(code, symbols), scratch_bytes)


def _linked_by_llvm(code: bytes, symbols: Sequence[str]) -> Any:
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    return builder.link(_linker(), f"library{next(_library_numbers)}")
