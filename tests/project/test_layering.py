"""Imports only go down the table of packages in docs/architecture.md."""

import ast
import importlib.util
import subprocess
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).parents[2]

PADDLE_API = {"tensor", "nn", "optimizer", "regularizer", "io", "metric", "utils", "incubate"}
PADDLE_API |= {"linalg", "vision"}
TOP = {"__init__", "__main__", "static", "frontends", "testing", "cli", "datasets", "profiler"}
TOP |= {
    "base",
    "device",
    "distributed",
    "framework",
    "jit",
    "version",
    "onnx",
    "popart",
    "poptorch",
}
BUILDS_ON = {
    "_version": set(),
    "_extras": set(),
    "_launcher": set(),
    "graph": set(),
    "ops": {"graph"},
    "program": {"ops", "_launcher"},
    **dict.fromkeys(PADDLE_API, PADDLE_API | {"program"}),
    "compiler": {"program"},
    "codegen": {"graph"},
    "runtime": {"compiler", "codegen", "_extras"},
    "formats": {"runtime"},
    "diagnostics": {"runtime"},
    **dict.fromkeys(TOP, TOP | PADDLE_API | {"formats", "diagnostics", "_version"}),
}


def reachable(layer):
    found = {layer}
    while more := set().union(*(BUILDS_ON[known] for known in found)) - found:
        found |= more
    return found


def layers_imported(source, package):
    """The top-level parts of staticflow that a module imports, inside its functions too."""
    modules = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules += [name.name for name in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            modules += [f"{base}.{name.name}" for name in node.names]
    paths = [[*module.split("."), "__init__"] for module in modules]
    return {p[1] if p[1] in BUILDS_ON else "__init__" for p in paths if p[0] == "staticflow"}


class LayeringTest(unittest.TestCase):
    def test_imports_only_go_down(self):
        for path in sorted((ROOT / "staticflow").rglob("*.py")):
            parts = path.relative_to(ROOT).with_suffix("").parts
            with self.subTest("/".join(parts)):
                self.assertIn(parts[1], BUILDS_ON.keys(), "give this package a place in the table")
                imported = layers_imported(path.read_bytes(), ".".join(parts[:-1]))
                self.assertEqual(imported - reachable(parts[1]), set())

    def test_every_form_of_import_is_seen(self):
        source = (
            "import numpy, staticflow._engine.ops.math\n"
            "from staticflow import nn, seed\n"
            "def late():\n"
            "    from ..runtime import executor\n"
        )
        self.assertEqual(
            layers_imported(source, "staticflow._engine.graph"),
            {"ops", "nn", "__init__", "runtime"},
        )

    def test_importing_staticflow_leaves_the_heavy_libraries_unloaded(self):
        script = "import sys, staticflow; print(*sys.modules)"
        loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
        self.assertEqual({"scipy", "llvmlite", "google.protobuf"} & set(loaded.split()), set())
