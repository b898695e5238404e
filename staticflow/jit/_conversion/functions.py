"""Finds a function's source, and gives its converted code the globals and cells that it had."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import linecache
import logging
import os
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from staticflow.jit._conversion import syntax
from staticflow.jit._conversion.jumps import parsed

LOG = logging.getLogger("staticflow.jit_code")

LEFT_ALONE = "_not_to_static"
"""The attribute that marks a function as not to be converted."""

ignored_modules = {"staticflow", "numpy", "scipy"}

Definition = ast.FunctionDef | ast.Lambda


def is_ignored(module: str) -> bool:
    parts = module.split(".")
    if parts[0] in sys.stdlib_module_names:  # Unless the user has a module of that name.
        file = getattr(sys.modules.get(module), "__file__", None) or os.__file__
        if file.startswith(os.path.dirname(os.__file__)):
            return True
    return any(".".join(parts[: i + 1]) in ignored_modules for i in range(len(parts)))


def converted(function: Any, operators: ModuleType) -> Any:
    """Return the function itself if it is a library's, or has no source."""
    if isinstance(function, MethodType):
        return MethodType(converted(function.__func__, operators), function.__self__)
    if isinstance(function, functools.partial):
        inner = converted(function.func, operators)
        return functools.partial(inner, *function.args, **function.keywords)
    if not isinstance(function, FunctionType):
        call = inspect.getattr_static(type(function), "__call__", None)
        is_own = isinstance(call, FunctionType) and not _is_a_librarys(call)
        return converted(MethodType(call, function), operators) if call and is_own else function
    code = function.__code__
    if hasattr(function, LEFT_ALONE) or syntax.OPERATORS in code.co_freevars:
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    if not _is_a_librarys(function):
        code = _converted_code(code, code.co_filename) or code
        cells[syntax.OPERATORS] = CellType(operators)
    elif _is_a_librarys(inspect.unwrap(function)):
        return function
    else:  # A decorator such as no_grad holds the user's function in a cell.
        inner = vars(function)["__wrapped__"]
        replacement = CellType(converted(inner, operators))
        cells = {name: replacement if _holds(x, inner) else x for name, x in cells.items()}
    closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def _holds(cell: CellType, value: object) -> bool:
    return cell != CellType() and cell.cell_contents is value


def _is_a_librarys(function: Any) -> bool:
    return not isinstance(function, FunctionType) or is_ignored(
        function.__globals__.get("__name__", "")
    )


def converted_source(function: FunctionType) -> str:
    found = _converted_definition(function.__code__)
    if found is None:
        raise OSError(f"the source of {function.__qualname__} cannot be found")
    return ast.unparse(found[0])


@functools.lru_cache(maxsize=4096)
def _converted_code(code: CodeType, filename: str) -> CodeType | None:
    """Code objects can be equal although their files differ."""
    found = _converted_definition(code)
    if found is None:
        return None
    definition, owner = found
    if LOG.isEnabledFor(logging.INFO):
        LOG.info(ast.unparse(definition))
    # The outer function makes the free names free again, and the class mangles private ones.
    free = ", ".join([syntax.OPERATORS, *code.co_freevars])
    outer: Any = parsed(f"def outer({free}):\n class ___{owner}: 0", definition)[0]
    if isinstance(definition, ast.Lambda):
        outer.body[0].body[0].value = definition
    else:
        outer.body[0].body = [definition]
    result = compile(ast.Module([outer], []), filename, "exec")
    for _ in range(3):
        result = [x for x in result.co_consts if isinstance(x, CodeType)][-1]
    return result


def _converted_definition(code: CodeType) -> tuple[Definition, str] | None:
    """Return it with the name of the class around it."""
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return None
    source = "".join(linecache.getlines(code.co_filename))
    matches = _definitions_by_line(source).get((code.co_firstlineno, code.co_name), [])
    if len(matches) != 1:
        return None
    definition, owner = copy.deepcopy(matches[0])
    if isinstance(definition, ast.FunctionDef):
        definition.decorator_list = []
    syntax.convert(definition)
    return definition, owner


@functools.lru_cache(maxsize=16)
def _definitions_by_line(source: str) -> dict[tuple[int, str], list[tuple[Definition, str]]]:
    found: dict[tuple[int, str], list[tuple[Definition, str]]] = {}
    for node, owner in _definitions(ast.parse(source), ""):
        first = min(x.lineno for x in [node, *getattr(node, "decorator_list", ())])
        found.setdefault((first, getattr(node, "name", "<lambda>")), []).append((node, owner))
    return found


def _definitions(node: ast.AST, owner: str) -> Iterator[tuple[Definition, str]]:
    if isinstance(node, Definition):
        yield node, owner
    for part in ast.iter_child_nodes(node):
        yield from _definitions(part, node.name if isinstance(node, ast.ClassDef) else owner)
