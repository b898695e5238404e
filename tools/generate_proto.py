"""Regenerate the Python bindings in staticflow/formats/ from the schemas in proto/.

Run `python tools/generate_proto.py` with the `dev` extra installed.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = "staticflow/formats"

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


if __name__ == "__main__":
    for schema in sorted((ROOT / "proto").glob("*.proto")):
        generate(schema, ROOT)
