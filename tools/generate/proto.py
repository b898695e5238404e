"""Regenerate the bindings in staticflow/_engine/formats/ from proto/, and proto/primitives.txt.

Run `python tools/generate/proto.py` with the `dev` extra installed.
"""

import re
import subprocess
import sys
import types
import typing
from pathlib import Path

from staticflow._engine.formats.plans.vocabulary import attributes_of, primitives
from staticflow._engine.graph import Primitive

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = "staticflow/_engine/formats"

VOCABULARY_HEADER = """\
# The primitives that a plan file may name, with their attributes in the order in which it stores
# them. Written by tools/generate/proto.py. Stored plans rely on each line: add lines, but change or
# remove one only together with a new format version and a migration.
"""

# protoc makes its output refuse every protobuf runtime older than itself. The bindings only hand a
# serialized descriptor to `builder`, which the oldest runtime that setup.cfg admits can do too.
VERSION_PIN = re.compile(
    r"^from google\.protobuf import runtime_version .*?\n"
    r"|^_runtime_version\.ValidateProtobufRuntimeVersion\(.*?^\)\n",
    re.MULTILINE | re.DOTALL,
)


def generate(schema: Path, root: Path) -> None:
    """Write the bindings of one schema into the package under `root`."""
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={PACKAGE}={schema.parent}"]
    outputs = [f"--python_out={root}", f"--pyi_out={root}"]
    subprocess.run([*protoc, *outputs, f"{PACKAGE}/{schema.name}"], check=True)
    bindings = root / PACKAGE / f"{schema.stem}_pb2.py"
    bindings.write_text(VERSION_PIN.sub("", bindings.read_text()))


def describe(hint: object) -> str:
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is tuple:
        return f"({', '.join(map(describe, arguments))})"
    if kind in (typing.Literal, typing.Union, types.UnionType):
        return " | ".join(map(describe, arguments))
    if not isinstance(kind, type):
        return "..." if kind is ... else repr(kind)
    if issubclass(kind, tuple | Primitive):
        fields = ", ".join(f"{name}: {describe(x)}" for name, x in attributes_of(kind).items())
        return f"{kind.__name__}({fields})"
    return kind.__name__


def vocabulary() -> str:
    return VOCABULARY_HEADER + "".join(f"{describe(x)}\n" for _, x in sorted(primitives().items()))


if __name__ == "__main__":
    for schema in sorted((ROOT / "proto").glob("*.proto")):
        generate(schema, ROOT)
    (ROOT / "proto/primitives.txt").write_text(vocabulary())
