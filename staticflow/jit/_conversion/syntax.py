"""Turns control flow, calls and some attributes into calls of `operators`.

A branch or a loop's body becomes an inner function, whose `nonlocal` cells the operators can read
and set. Every node keeps its line, so errors and ops still name the user's.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Sequence
from typing import Any

from staticflow.jit._conversion.jumps import Jumps, in_scope, parsed, placed
from staticflow.jit._conversion.liveness import Liveness, bound_names

OPERATORS = "_sf"
"""The name by which converted code knows the module `operators`."""

_READ_FRAMES = frozenset(["super", "locals", "globals", "vars", "eval", "exec"])
_TENSOR_ATTRIBUTES = frozenset(["shape", "size", "item", "numpy", "tolist"])
_TENSOR_ATTRIBUTES |= {"to", "cpu", "contiguous", "place"}


def is_generator(function: ast.FunctionDef | ast.Lambda) -> bool:
    body: Any = function.body
    parts = in_scope(body if isinstance(body, list) else [body])
    return any(isinstance(x, ast.Yield | ast.YieldFrom) for x in parts)


def convert(function: ast.FunctionDef | ast.Lambda) -> None:
    """Rewrite the function's body in place."""
    if is_generator(function):
        return
    if isinstance(function, ast.Lambda):
        function.body = _Expressions(function).visit(function.body)
    else:
        function.body = _Statements(function).body()


def _expression(source: str, at: ast.AST) -> Any:
    return placed(ast.parse(source, mode="eval"), at).body


def _operator(name: str, at: ast.AST, *arguments: ast.expr) -> ast.Call:
    call: ast.Call = _expression(f"{OPERATORS}.{name}()", at)
    call.args = list(arguments)
    return call


def _deferred(expression: ast.expr) -> ast.expr:
    function: ast.Lambda = _expression("lambda: 0", expression)
    function.body = expression
    return function


def _assigns(node: ast.AST) -> bool:
    """A lambda around it would keep the name for itself."""
    return any(isinstance(x, ast.NamedExpr) for x in ast.walk(node))


class _Expressions(ast.NodeTransformer):
    def __init__(self, function: ast.FunctionDef | ast.Lambda) -> None:
        self._instance = [x.arg for x in function.args.posonlyargs + function.args.args][:1]

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if not (isinstance(node.func, ast.Name) and node.func.id in _READ_FRAMES):
            node.func = _operator("callee", node, node.func)
        elif node.func.id == "super" and self._instance and not node.args:
            node.args = [_expression(name, node) for name in ("__class__", *self._instance)]
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if node.attr in _TENSOR_ATTRIBUTES and isinstance(node.ctx, ast.Load):
            return _operator("attribute", node, node.value, _expression(repr(node.attr), node))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        part: ast.expr = node
        while isinstance(node.ctx, ast.Store) and isinstance(part, ast.Subscript):
            whole = part.value
            part.value, part = _operator("writable", node, whole), whole
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _operator("negation", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        if _assigns(node):
            return node
        name, result = "both" if isinstance(node.op, ast.And) else "either", node.values[-1]
        for value in reversed(node.values[:-1]):
            result = _operator(name, node, value, _deferred(result))
        return result

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.In | ast.NotIn):
            found = _operator("is_among", node, node.left, *node.comparators)
            return found if isinstance(node.ops[0], ast.In) else _operator("negation", node, found)
        if len(node.ops) == 1 or _assigns(node):
            return node
        links = []
        for op in node.ops:
            links.append(link := _expression("lambda a, b: a < b", node))
            link.body.ops = [op]
        pairs = zip(links, map(_deferred, node.comparators), strict=True)
        return _operator("chain", node, node.left, *itertools.chain(*pairs))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        if _assigns(node):
            return node
        return _operator("choice", node, node.test, _deferred(node.body), _deferred(node.orelse))

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        convert(node)
        return node


class _Statements(_Expressions):
    def __init__(self, function: ast.FunctionDef) -> None:
        super().__init__(function)
        self._function, self._jumps, self._serials = function, Jumps(), itertools.count()
        parts = list(in_scope(function.body))
        self._globals = {name for x in parts if isinstance(x, ast.Global) for name in x.names}
        self._outer = {name for x in parts if isinstance(x, ast.Nonlocal) for name in x.names}
        self._lowered = self._jumps.lowered(function)
        self._live = Liveness(self._lowered, self._jumps.stops).at_end

    def body(self) -> list[ast.stmt]:
        """A bare annotation keeps a name local although only inner functions assign it."""
        own = bound_names(self._lowered) - self._globals - self._outer
        lines = [*self._declarations(self._outer), *(f"{name}: object" for name in sorted(own))]
        return parsed("\n".join(lines), self._function) + self._visited(self._lowered)

    def _declarations(self, outer: set[str]) -> list[str]:
        kinds = {"global": self._globals, "nonlocal": outer - self._globals}
        return [f"{kind} {', '.join(sorted(names))}" for kind, names in kinds.items() if names]

    def _visited(self, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        results = map(self.visit, block)
        return [x for result in results for x in (result if isinstance(result, list) else [result])]

    def _inner(self, stem: str, block: Sequence[ast.stmt], at: ast.AST, parameter: str = "") -> Any:
        (function,) = parsed(f"def _sf_{stem}_{next(self._serials)}({parameter}): pass", at)
        declarations = parsed("\n".join(self._declarations(bound_names(block))), at)
        vars(function).update({"body": declarations + self._visited(block)} if block else {})
        return function

    def _dead(self, node: ast.AST) -> ast.expr:
        names = bound_names([node]) - self._live[node] - self._outer
        dead: ast.expr = _expression(repr(tuple(sorted(names))), node)
        return dead

    def _stop(self, loop: ast.AST) -> ast.expr:
        return _deferred(_expression(self._jumps.stops.get(loop, "False"), loop))

    def _called(
        self, name: str, at: ast.AST, functions: Sequence[ast.FunctionDef], *others: ast.expr
    ) -> list[ast.stmt]:
        """The last of the `others` lists the dead names."""
        code = [_expression(x.name, at) for x in functions]
        call = _operator(
            name, at, *code, *others[:-1], _operator("cells_of", at, others[-1], *code)
        )
        return [*functions, ast.copy_location(ast.Expr(call), call)]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        dead = self._dead(node)
        branches = self._inner("then", node.body, node), self._inner("else", node.orelse, node)
        return self._called("if_statement", node, branches, self.visit(node.test), dead)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        dead, answer = self._dead(node), ast.copy_location(ast.Return(node.test), node.test)
        functions = self._inner("test", [answer], node), self._inner("turn", node.body, node)
        return self._called("while_statement", node, functions, self._stop(node), dead)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        dead, (take,) = self._dead(node), parsed("_ = _sf_item", node)
        vars(take)["targets"] = [node.target]
        turn = self._inner("turn", [take, *node.body], node, "_sf_item")
        others = self.visit(node.iter), self._stop(node), dead
        return self._called("for_statement", node, [turn], *others)

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        self.generic_visit(node)
        node.test = _operator("asserted", node, node.test)
        return node

    def visit_Raise(self, node: ast.Raise) -> list[ast.AST]:
        return [*parsed(f"{OPERATORS}.before_raise()", node), self.generic_visit(node)]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        """Python allows no annotation on a nonlocal name."""
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return self.generic_visit(ast.copy_location(plain, node))

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        return ast.copy_location(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.stmt:
        convert(node)
        return node

    def visit_ClassDef(self, node: ast.stmt) -> ast.stmt:
        return node

    visit_AsyncFunctionDef = visit_ClassDef
