"""Which names are still read after a branch or a turn. Only those need ops to pass them on."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence

from staticflow.jit._conversion.jumps import SCOPES, Loop, blocks_of, in_scope

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the names that the nodes assign or delete in their own function."""
    names, foreign = set[str](), set[ast.AST]()
    for node in in_scope(nodes):
        match node:
            case ast.comprehension(target=target):
                foreign.update(ast.walk(target))
            case ast.Name(ctx=ast.Store() | ast.Del()) if node not in foreign:
                names.add(node.id)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.MatchMapping(rest=str(name)):
                names.add(name)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar() if node.name:
                names.add(node.name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                names.add(node.name)
    return names


def _read(node: ast.AST) -> set[str]:
    names = {name for part in ast.iter_child_nodes(node) for name in _read(part)}
    match node:
        case ast.Name(id=name, ctx=ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(id=name)):
            names.add(name)
        case _ if isinstance(node, _COMPREHENSIONS):
            names -= bound_names(x.target for x in node.generators)
            names |= _read(node.generators[0].iter)
    return names


class Liveness:
    def __init__(self, body: Sequence[ast.stmt], stops: Mapping[ast.AST, str]) -> None:
        self.at_end: dict[ast.AST, set[str]] = {}
        """For each `if`, the names that are read later. For a loop, those read after a turn."""
        self._stops = stops
        closures = [x for x in in_scope(body) if isinstance(x, SCOPES)]
        self._always = {name for x in closures for name in _read(x)}
        self._before(body, set())

    def _before(self, block: Sequence[ast.stmt], live: set[str]) -> set[str]:
        for statement in reversed(block):
            live = self._before_one(statement, live)
        return live

    def _before_one(self, statement: ast.stmt, live: set[str]) -> set[str]:
        if isinstance(statement, ast.If):
            self.at_end[statement] = live | self._always
            branches = self._before(statement.body, live) | self._before(statement.orelse, live)
            return branches | _read(statement.test)
        if isinstance(statement, Loop):
            return self._before_loop(statement, live)
        if isinstance(statement, ast.With):
            return self._before(statement.body, live).union(*map(_read, statement.items))
        if blocks := blocks_of(statement):
            live = live | _read(statement)
            for block in blocks:
                self._before(block, live)
            return live
        return (live - bound_names([statement])) | _read(statement)

    def _before_loop(self, loop: Loop, live: set[str]) -> set[str]:
        live = live | {self._stops.get(loop, "")}
        if isinstance(loop, ast.While):
            live |= _read(loop.test) | self._before(loop.body, set())
        else:
            live |= self._before(loop.body, set()) - bound_names([loop.target])
        self._before(loop.body, live)
        self.at_end[loop] = live | self._always
        return live | _read(loop.iter) if isinstance(loop, ast.For) else live
