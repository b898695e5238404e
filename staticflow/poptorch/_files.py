"""A saved executor: a zip of a plan file, its signature as JSON, and perhaps the pickled model."""

from __future__ import annotations

import io
import json
import os
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO, cast

import torch

from staticflow._engine.program.random_stream import RandomStream
from staticflow._engine.program.scope import Scope, lock_of
from staticflow._engine.runtime.ipu_program import compilation_of
from staticflow.frontends.aten.torch_internals import pytree
from staticflow.frontends.popart_updates import Setting, Settings
from staticflow.poptorch._compiling import Compiled
from staticflow.poptorch._enums import OutputMode
from staticflow.poptorch._errors import Error
from staticflow.poptorch._recipes import Form, Recipe
from staticflow.poptorch._signature import Fetch, Signature
from staticflow.poptorch._updates import Layout

_Path = str | os.PathLike[str]

_PLAN, _DESCRIPTION, _OBJECTS = "program.sfplan", "executor.json", "model.pt"
_VERSION = 1
_ENCRYPTED = 0x1
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, UnicodeDecodeError, OverflowError),
    *(KeyError, TypeError, NotImplementedError),
)


def write(path: _Path, compiled: Compiled, objects: object, keeps_random_state: bool) -> None:
    from staticflow._engine.formats.files import replacing
    from staticflow._engine.formats.plans import container
    from staticflow._engine.formats.plans.files import contents_of, encoded

    description = _described(compiled, keeps_random_state)
    with (
        lock_of(compilation_of(compiled.program).scope),
        replacing(path) as stream,
        zipfile.ZipFile(stream, "w") as archive,
    ):
        archive.writestr(_DESCRIPTION, description)
        with archive.open(_PLAN, "w", force_zip64=True) as member:
            container.write(cast(BinaryIO, member), *encoded(contents_of(compiled.program)))
        if objects is not None:
            with archive.open(_OBJECTS, "w", force_zip64=True) as member:
                _pickle(objects, member)


def read_executable(path: _Path) -> Compiled:
    """Run no code of the file's."""
    from staticflow._engine.formats.plans import container
    from staticflow._engine.formats.plans.files import LoadedProgram, decoded

    with _opened(path) as archive:
        described = json.loads(archive.read(_DESCRIPTION))
        if described["version"] != _VERSION:
            raise ValueError(f"it has version {described['version']}, and not {_VERSION}")
        with archive.open(_PLAN) as member:
            contents = decoded(*container.read(cast(BinaryIO, member)))
        program = LoadedProgram(contents, Scope())
        if not described["keeps_random_state"]:
            compilation_of(program).stream = RandomStream(torch.initial_seed())
        optimizer = described["optimizer"] and _optimizer(*described["optimizer"])
        signature = _signature(**described["signature"])
        return Compiled(program, signature, described["weights"], described["trained"], optimizer)


def read_objects(path: _Path) -> Any:
    with _opened(path) as archive:
        if _OBJECTS not in archive.namelist():
            raise ValueError("it holds no model; wrap the model, and call its loadExecutable")
        pickled = archive.read(_OBJECTS)
    return torch.load(io.BytesIO(pickled), weights_only=False)


@contextmanager
def _opened(path: _Path) -> Iterator[zipfile.ZipFile]:
    with open(path, "rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                # A zip is read from its end, so a cut may expose the one that torch.save made.
                if set(archive.namelist()) - {_OBJECTS} != {_DESCRIPTION, _PLAN}:
                    raise zipfile.BadZipFile("its list of parts is missing or wrong")
                # A comment would be the entries that follow, taken in by a damaged length.
                if any(x.flag_bits & _ENCRYPTED or x.comment for x in archive.infolist()):
                    raise zipfile.BadZipFile("an entry in its list of parts is wrong")
                yield archive
        except _DAMAGE as error:
            reason = f"it is cut short or damaged, or not from an executor's save() ({error})"
            raise Error(f"cannot load {os.fspath(path)}: {reason}") from None
        except ValueError as error:
            raise Error(f"cannot load {os.fspath(path)}: {error}") from None


def _pickle(objects: object, stream: IO[bytes]) -> None:
    try:
        torch.save(objects, stream)
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise Error(
            f"the model cannot be pickled ({error}); define its classes at the top of a module, "
            "or save with export_model=False"
        ) from error


def _described(compiled: Compiled, keeps_random_state: bool) -> str:
    signature = compiled.signature
    try:
        outputs = [{"fetch" if isinstance(x, Fetch) else "value": x} for x in signature.outputs]
        changed = {"results": pytree.treespec_dumps(signature.results), "outputs": outputs}
        return json.dumps(
            {
                "version": _VERSION,
                "signature": vars(signature) | changed,
                "weights": compiled.weights,
                "trained": compiled.trained,
                "optimizer": compiled.optimizer,
                "keeps_random_state": keeps_random_state,
            }
        )
    except (NotImplementedError, TypeError) as error:
        raise Error(
            f"the form of the model's result cannot be saved ({error}); "
            "return tensors in plain tuples, lists or dicts"
        ) from error


def _signature(
    results: str, outputs: list[Any], anchors: dict[str, Any], **plain: Any
) -> Signature:
    def fetch(name: str, mode: int, period: int) -> Fetch:
        return Fetch(name, OutputMode(mode), period)

    return Signature(
        results=pytree.treespec_loads(results),
        outputs=[fetch(*x["fetch"]) if "fetch" in x else x["value"] for x in outputs],
        anchors={name: fetch(*x) for name, x in anchors.items()},
        **plain,
    )


def _optimizer(layout: list[Any], recipe: list[Any]) -> tuple[Layout, Recipe]:
    def settings(values: dict[str, Any]) -> Settings:
        return {name: Setting(*x) for name, x in values.items()}

    form, overall, groups = recipe
    return Layout(*layout), Recipe(Form(*form), settings(overall), [settings(x) for x in groups])
