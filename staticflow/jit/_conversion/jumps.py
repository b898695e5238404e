"""Replaces `break`, `continue` and `return` by flags, since a block of ops has one way out."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

RESULT, RETURNED = "_sf_result", "_sf_returned"
SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)

Loop = ast.For | ast.While
Node = TypeVar("Node", bound=ast.AST)


class _Flags(NamedTuple):
    stop: str
    """Ends the loop."""
    skip: str
    """Ends the turn."""


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walk the nodes, but not into the functions and classes that they define."""
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            yield from in_scope(ast.iter_child_nodes(node))


def placed(node: Node, at: ast.AST) -> Node:
    """Put new syntax on the first line of `at`, for tracebacks and for the sources of ops."""
    line = getattr(at, "lineno", 1)
    for part in ast.walk(node):
        vars(part).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return node


def parsed(source: str, at: ast.AST) -> list[ast.stmt]:
    return placed(ast.parse(source), at).body


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    if isinstance(statement, SCOPES):
        return []
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = [getattr(statement, field, []) for field in ("body", "orelse", "finalbody")]
    return [block for block in own + [clause.body for clause in clauses] if block]


def _jumps(block: Sequence[ast.stmt]) -> set[type[ast.stmt]]:
    """Return the kinds of the jumps that lead out of the block."""
    found: set[type[ast.stmt]] = set()
    for statement in block:
        if isinstance(statement, ast.Return | ast.Break | ast.Continue):
            found.add(type(statement))
        for inner in blocks_of(statement):
            is_turn = isinstance(statement, Loop) and inner is statement.body
            found |= _jumps(inner) & {ast.Return} if is_turn else _jumps(inner)
    return found


def _never_ends(block: Sequence[ast.stmt]) -> bool:
    match block[-1] if block else None:
        case ast.Return() | ast.Break() | ast.Continue() | ast.Raise():
            return True
        case ast.If(body=body, orelse=orelse):
            return _never_ends(body) and _never_ends(orelse)
        case ast.While(test=ast.Constant(value=value), body=body) if value:
            return ast.Break not in _jumps(body)
        case ast.While(body=body, orelse=orelse) | ast.For(body=body, orelse=orelse):
            return ast.Break not in _jumps(body) and _never_ends(orelse)
    return False


class Jumps:
    """Lowers the body of one function."""

    def __init__(self) -> None:
        self.stops: dict[ast.AST, str] = {}
        """For each loop that can end early, the flag that says so."""
        self._loops: list[_Flags] = []
        self._serials = itertools.count()

    def lowered(self, function: ast.FunctionDef) -> list[ast.stmt]:
        body, last = function.body, function.body[-1]
        if isinstance(last, ast.Return) and not _jumps(body[:-1]):
            return [*self._block(body[:-1]), last]
        if not _never_ends(body):
            body = [*body, placed(ast.Return(None), last)]
        start = parsed(f"{RETURNED} = False", function)
        return [*start, *self._block(body), *parsed(f"return {RESULT}", last)]

    def _block(self, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for i, statement in enumerate(block):
            may_jump, rest = bool(_jumps([statement])), block[i + 1 :]
            if may_jump and isinstance(statement, ast.If):
                # What follows an early exit is the other branch, and so needs no flag.
                if _never_ends(statement.body):
                    statement.orelse, rest = [*statement.orelse, *rest], []
                elif _never_ends(statement.orelse):
                    statement.body, rest = [*statement.body, *rest], []
            lowered += self._statement(statement)
            if may_jump:
                return lowered + self._unless(self._has_jumped, rest)
        return lowered

    @property
    def _has_jumped(self) -> str:
        return self._loops[-1].skip if self._loops else RETURNED

    def _unless(self, flag: str, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        if not block:
            return []
        (guard,) = parsed(f"if not {flag}: pass", block[0])
        vars(guard)["body"] = self._block(block)
        return [guard]

    def _statement(self, statement: ast.stmt) -> list[ast.stmt]:
        match statement:
            case ast.Return(value=value):
                (keep,) = parsed(f"{RESULT} = None", statement)
                vars(keep).update({"value": value} if value else {})
                return [keep, *_set([RETURNED, *itertools.chain(*self._loops)], statement)]
            case ast.Break():
                return _set(self._loops[-1], statement)
            case ast.Continue():
                return _set([self._loops[-1].skip], statement)
            case ast.For() | ast.While():
                return self._loop(statement)
        skips_else = isinstance(statement, ast.Try) and _jumps(statement.body)
        for block in blocks_of(statement):
            is_guarded = skips_else and block is vars(statement)["orelse"]
            block[:] = self._unless(self._has_jumped, block) if is_guarded else self._block(block)
        return [statement]

    def _loop(self, loop: Loop) -> list[ast.stmt]:
        serial, kinds = next(self._serials), _jumps(loop.body)
        flags = _Flags(f"_sf_stop_{serial}", f"_sf_skip_{serial}")
        self._loops.append(flags)
        loop.body = parsed(f"{flags.skip} = False" * bool(kinds), loop) + self._block(loop.body)
        self._loops.pop()
        orelse, loop.orelse = loop.orelse, []
        if kinds <= {ast.Continue}:
            return [loop, *self._block(orelse)]
        self.stops[loop] = flags.stop
        return [*parsed(f"{flags.stop} = False", loop), loop, *self._unless(flags.stop, orelse)]


def _set(flags: Iterable[str], at: ast.AST) -> list[ast.stmt]:
    return parsed(" = ".join([*flags, "True"]), at)
