"""What packages may know of each other. import-linter holds the order of their imports."""

import ast
import re
import subprocess
import sys
import unittest
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]

PADDLES_OWN = {"_var_recursive", "_set_attr", "_grad_clip", "_parameter_list"}
PADDLES_OWN |= {"_exclude_from_weight_decay_fn"}
"""Programs written for Paddle call these, so they are as good as public."""
PYTORCHS_OWN = {"_buffers"}
"""`torch.nn.Module` spells these as `Layer` does."""
SYSTEM_CALLS = re.compile(
    r"os\.(\w*fork\w*|get\w?[ug]id|sched_\w+|sysconf|\w*cpu_count|replace|rename|fsync|kill|name)"
    r"|sys\.platform|platform\.\w+|signal\.SIG(?!INT|TERM|_)\w+|time\.CLOCK_\w+"
    r"|mmap\.(MA[DP]|PROT)\w+|ctypes\.\w+DLL\(None\)|multiprocessing\.get_context|shlex\.\w+"
    r"|(fcntl|msvcrt|pwd|resource)\.\w+|'/(proc|sys|dev)\b.*"
)
"""What one of Linux, Windows and macOS lacks, or does in another way."""


def system_calls(tree):
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module, names):
                texts = [f"{module}.{x.name}" for x in names]
            case (
                ast.Attribute(ast.Name()) | ast.Constant(str()) | ast.Call(_, [ast.Constant(None)])
            ):
                texts = [ast.unparse(node)]
            case _:
                texts = []
        yield from filter(SYSTEM_CALLS.fullmatch, texts)


def package_of(path):
    parts = path.relative_to(ROOT / "staticflow").with_suffix("").parts
    return parts[1] if parts[0] == "_engine" else parts[0]


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def is_own(owner):
    return ast.unparse(owner) in ("self", "cls", "super()")


def defined(tree):
    """The attributes that the classes of a module have."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(owner, name, ast.Store()) if is_own(owner):
                yield name
            case ast.ClassDef(body=members):
                for member in members:
                    if isinstance(member, ast.FunctionDef):
                        yield member.name
                    elif isinstance(member, ast.Assign | ast.AnnAssign):
                        names = [x for x in ast.walk(member) if isinstance(x, ast.Name)]
                        yield from (x.id for x in names if isinstance(x.ctx, ast.Store))


def touched(tree):
    """The attributes that a module reads or writes on other objects."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(owner, name) if not is_own(owner):
                yield name
            case ast.Call(ast.Name("getattr" | "setattr" | "hasattr"), [_, ast.Constant(name), *_]):
                yield name


def trespasses(modules):
    """Pairs of a package and a private attribute that it touches, but only others define."""
    owners = defaultdict(set)
    for package, tree in modules:
        for name in defined(tree):
            owners[name].add(package)
    return {
        (package, name)
        for package, tree in modules
        for name in touched(tree)
        if is_private(name) and owners[name] and package not in owners[name]
    }


class LayeringTest(unittest.TestCase):
    def test_no_package_touches_the_private_attributes_of_another(self):
        paths = (ROOT / "staticflow").rglob("*.py")
        found = trespasses([(package_of(x), ast.parse(x.read_bytes())) for x in paths])
        self.assertEqual({x for x in found if x[1] not in PADDLES_OWN | PYTORCHS_OWN}, set())

    def test_every_way_to_touch_one_is_seen(self):
        owner = "class A:\n _a = 1\n def _b(self, other): self._c = other._c"
        other = "x._a; x._b(); setattr(x, '_c', 1); x._of_a_library; self._a"
        self.assertEqual(
            trespasses([("owner", ast.parse(owner)), ("other", ast.parse(other))]),
            {("other", "_a"), ("other", "_b"), ("other", "_c")},
        )

    def test_only_one_package_knows_the_operating_system(self):
        paths = [x for x in (ROOT / "staticflow").rglob("*.py") if package_of(x) != "_system"]
        found = {(x.name, call) for x in paths for call in system_calls(ast.parse(x.read_bytes()))}
        self.assertEqual(found, set())

    def test_every_way_to_ask_the_system_is_seen(self):
        source = "from os import fsync, getpid; os.fork(); ctypes.CDLL(None); open('/proc/stat')"
        self.assertEqual(
            set(system_calls(ast.parse(source))),
            {"os.fsync", "os.fork", "ctypes.CDLL(None)", "'/proc/stat'"},
        )

    def test_importing_staticflow_leaves_the_heavy_libraries_unloaded(self):
        script = "import sys, staticflow; print(*sys.modules)"
        loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
        self.assertEqual(
            {"scipy", "llvmlite", "google.protobuf", "PIL"} & set(loaded.split()), set()
        )
