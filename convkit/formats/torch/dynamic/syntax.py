"""Rewrite a function, so that its loops and its calls of `len`, `int` and the like ask `hooks` what to do.

Python gives a tracer no other way to them. The new code keeps its lines, and outside a trace does the same.
"""

from __future__ import annotations

import ast
import dis
import itertools
import linecache
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from inspect import CO_GENERATOR
from types import CodeType
from typing import Any, TypeVar

from convkit.formats.torch.dynamic.variables import OURS

_HOOKS = "\0hooks"
_ITEM, _ITEMS = "_convkit_item", "yielded"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SUSPENDING = (ast.Yield, ast.YieldFrom, ast.Await)
_N = TypeVar("_N", bound=ast.AST)
_COMPILING = re.compile(r"^torch\.[\w.]*\b(cond|while_loop)$")
_TELLING = re.compile(r"\b(p?print|warn|warning\w*|debug|info|error|critical|exception)$")
_MAY_TELL = re.compile(r"print|warn|(?i:log(ger|ging)?\b)|(check|assert|write)\w*$")
"""A model's own `check_cache(key)` has such a name too, but it is given no sentence."""


def rewritten(code: CodeType, hooks: Any) -> CodeType | None:
    """None if the function's source is not at hand, or is no longer what Python compiled."""
    tree = _statement_of(code)
    asserts = [range(x.lineno, (x.end_lineno or 0) + 1) for x in ast.walk(tree) if isinstance(x, ast.Assert)]
    namesakes = [_outline(each, asserts) for each in _namesakes(tree, code)]
    if (own := _outline(code, asserts)) not in namesakes:
        return None
    new = _namesakes(ast.fix_missing_locations(_Rewriter(code.co_filename).visit(tree)), code)[namesakes.index(own)]
    return _with_hooks(new, hooks) if new.co_freevars == code.co_freevars else None


def listing(code: CodeType, hooks: Any) -> CodeType | None:
    """For a rewritten generator, a plain function that collects its items. None if it might never end."""
    tree = _statement_of(code)
    found = (x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef) and _first_line(x) == code.co_firstlineno)
    if (function := next(found, None)) is None or function.name != code.co_name or _is_endless(function):
        return None
    body = [_Collector().visit(statement) for statement in function.body]
    function.body = [*_code(f"{_ITEMS} = []", function), *body, *_code(f"return {_ITEMS}", function)]
    (new,) = _namesakes(ast.fix_missing_locations(_Rewriter(code.co_filename).visit(tree)), code)[:1]
    is_twin = new.co_freevars == code.co_freevars and not new.co_flags & CO_GENERATOR
    return _with_hooks(new, hooks) if is_twin and hooks in code.co_consts else None


def _is_endless(function: ast.FunctionDef) -> bool:
    return bool(re.search(r"\bwhile (True|1):|\b(count|cycle)\(|itertools\.repeat", ast.unparse(function)))


class _Collector(ast.NodeTransformer):
    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Return):
            return _code(f"return {_ITEMS}", node)[0]
        if isinstance(node, ast.Expr) and isinstance(node.value, (ast.Yield, ast.YieldFrom)) and node.value.value:
            method = "append" if isinstance(node.value, ast.Yield) else "extend"
            return _code(f"{_ITEMS}.{method}(A)", node, A=node.value.value)[0]
        return node if isinstance(node, _SCOPES) else self.generic_visit(node)


def _statement_of(code: CodeType) -> ast.Module:
    """The part of its file that defines a function."""
    tree, line = _parsed(code), code.co_firstlineno
    future = [each for each in tree.body if isinstance(each, ast.ImportFrom) and each.module == "__future__"]
    tree.body = future + [each for each in tree.body if _first_line(each) <= line <= (each.end_lineno or 0)]
    return tree


@lru_cache(1024)
def may_end_a_loop(code: CodeType, line: int, is_about_data: bool) -> bool:
    """Whether a question on this line is in the test of a `while`, or in a loop that a branch can end."""
    lines = linecache.getlines(code.co_filename)
    signs = ("while ", "break", "return") if is_about_data else ("while ",)
    own = "".join(lines[code.co_firstlineno - 1 : max(each or 0 for *_, each in code.co_lines())])
    if not any(sign in own for sign in signs) or not any("BACKWARD" in x.opname for x in dis.get_instructions(code)):
        return False
    loops = (
        x for x in ast.walk(_parsed(code)) if isinstance(x, ast.While) or (is_about_data and isinstance(x, ast.For))
    )
    around = (each for each in loops if code.co_firstlineno <= each.lineno <= line <= (each.end_lineno or 0))
    return any(
        (isinstance(each, ast.While) and line <= (each.test.end_lineno or 0))
        or any(isinstance(node, (ast.Break, ast.Return)) for node in _in_scope(each.body))
        or (is_about_data and _is_steered(each))
        for each in around
    )


def _is_steered(loop: ast.For | ast.While) -> bool:
    """Whether a branch in the body of a `while` may change what its test reads, as in `if small: done = True`."""
    if not isinstance(loop, ast.While):
        return False
    body, read = list(_in_scope(loop.body)), _mentioned(loop.test)
    assignments = [x for x in body if isinstance(x, (ast.Assign, ast.AugAssign, ast.AnnAssign))]
    while more := set().union(*(_mentioned(x) for x in assignments if _changed(x) & read)) - read:
        read |= more
    return any(isinstance(x, ast.Continue) or (_chooses(x) and _changed(x) & read) for x in body)


def _chooses(statement: ast.AST) -> bool:
    return any(isinstance(x, (ast.If, ast.IfExp, ast.BoolOp)) for x in ast.walk(statement))


def _mentioned(tree: ast.AST) -> set[str]:
    return {ast.unparse(x) for x in ast.walk(tree) if isinstance(x, (ast.Name, ast.Attribute))}


def _changed(tree: ast.AST) -> set[str]:
    """The variables and attributes that some code assigns, writes to by index, or lengthens or shortens."""
    found: list[ast.AST] = []
    for x in ast.walk(tree):
        if isinstance(getattr(x, "ctx", None), ast.Store):
            found.append(x.value if isinstance(x, ast.Subscript) else x)
        elif isinstance(x, ast.Attribute) and x.attr in ("append", "extend", "insert", "pop"):
            found.append(x.value)
    return set(map(ast.unparse, found))


@lru_cache(1024)
def is_a_message(code: CodeType, line: int) -> bool:
    """Whether this line only raises, checks, prints or logs."""
    found = (x for x in ast.walk(_parsed(code)) if isinstance(x, ast.stmt) and x.lineno <= line <= (x.end_lineno or 0))
    statements = [each for each in found if each.lineno == line or not hasattr(each, "body")]
    return bool(statements) and all(map(_tells, statements))


def _tells(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Call):
        return isinstance(statement, ast.Raise)
    callee = ast.unparse(statement.value.func)
    has_sentence = any(isinstance(x, ast.Constant) and " " in str(x.value) for x in ast.walk(statement))
    return bool(_TELLING.search(callee) or (has_sentence and _MAY_TELL.search(callee)))


def _parsed(code: CodeType) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(code.co_filename)))
    except (SyntaxError, ValueError):  # the file is being edited
        return ast.Module([], [])


def inner_code(code: CodeType) -> Iterator[CodeType]:
    """The code of a function, and of those that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from inner_code(constant)


def _first_line(statement: Any) -> int:
    return int(min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ()))))


def _namesakes(tree: ast.Module, code: CodeType) -> list[CodeType]:
    whole = compile(tree, code.co_filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    found = (each for each in inner_code(whole) if each.co_varnames[:1] != (_ITEM,))
    return [each for each in found if (each.co_name, each.co_firstlineno) == (code.co_name, code.co_firstlineno)]


def _outline(code: CodeType, asserts: Sequence[range]) -> list[Any]:
    """The names, constants and operators of some code. `python -O` and test runners change its assertions."""
    steps = (step for step in dis.get_instructions(code) if step.positions and step.positions.lineno)
    kept = (step for step in steps if not any(step.positions and step.positions.lineno in lines for lines in asserts))
    plain = (step for step in kept if step.opcode not in dis.hasjrel and step.argval is not None)
    operands = (step.argval for step in plain if step.opname != "EXTENDED_ARG")
    return [_outline(each, asserts) if isinstance(each, CodeType) else each for each in operands]


def _with_hooks(code: CodeType, hooks: Any) -> CodeType:
    def swapped(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _with_hooks(constant, hooks)
        return hooks if isinstance(constant, str) and constant == _HOOKS else constant

    return code.replace(co_consts=tuple(map(swapped, code.co_consts)))


def _in_scope(nodes: Sequence[ast.AST], closed: tuple[type, ...] = _SCOPES) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, closed):
            yield from _in_scope(list(ast.iter_child_nodes(node)), closed)


def _placed(new: _N, old: ast.AST) -> _N:
    """`new`, with whatever has no place yet on the first line of `old`."""
    for node in ast.walk(new):
        if isinstance(node, (ast.stmt, ast.expr, ast.arg, ast.keyword)) and not hasattr(node, "lineno"):
            vars(node).update(lineno=old.lineno, end_lineno=old.lineno, col_offset=0, end_col_offset=0)  # type: ignore[attr-defined]
    return new


def _code(text: str, at: ast.AST, **holes: ast.AST) -> list[Any]:
    """Statements from a template, in which `HOOKS` and the names of `holes` stand for those."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return holes.get(node.id, ast.Constant(_HOOKS) if node.id == "HOOKS" else node)

    tree = ast.parse(text)
    for node in ast.walk(tree):
        for name in ("lineno", "end_lineno", "col_offset", "end_col_offset"):
            vars(node).pop(name, None)
    return [_placed(each, at) for each in Filler().visit(tree).body]


def _expression(text: str, at: ast.AST, **holes: ast.AST) -> Any:
    return _code(text, at, **holes)[0].value


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self.file, self.count = file, itertools.count()
        self.names: list[str] | None = None
        """The variables of the function that is being rewritten."""
        self.caches: set[str] = set()
        """The containers that it fills."""
        self.compiled: set[Any] = set()
        """The lambdas, and the names of the functions, that it hands to torch's compiler. That cannot run hooks."""

    def visit(self, node: ast.AST) -> Any:
        is_compiled = node in self.compiled or (isinstance(node, ast.FunctionDef) and node.name in self.compiled)
        if isinstance(node, ast.Module):
            calls = (x for x in ast.walk(node) if isinstance(x, ast.Call) and _COMPILING.search(ast.unparse(x.func)))
            given = (x for call in calls for x in (*call.args, *(each.value for each in call.keywords)))
            self.compiled = {getattr(x, "id", x) for x in given if isinstance(x, (ast.Lambda, ast.Name))}
        return node if is_compiled else super().visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        own = list(_in_scope(node.body, (*_SCOPES, *_COMPREHENSIONS)))
        names = {each.id for each in own if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        names |= {name for each in own if isinstance(each, ast.Nonlocal) for name in each.names}
        names -= {name for each in own if isinstance(each, ast.Global) for name in each.names}
        filled = (x.value for x in own if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store))
        defaulted = (x.value for x in own if isinstance(x, ast.Attribute) and x.attr in ("setdefault", "update"))
        self.caches |= {ast.unparse(x) for x in (*filled, *defaulted) if ast.unparse(x) not in names}
        names |= {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        outer, self.names = self.names, sorted(names)
        self.generic_visit(node)
        self.names = outer
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        outer, self.names = self.names, None
        self.generic_visit(node)
        self.names = outer
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        is_cache = isinstance(node.func, ast.Attribute) and ast.unparse(node.func.value) in self.caches
        may_be_text = getattr(node.func, "id", getattr(node.func, "attr", "")) in ("str", "repr", "format", "join")
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and node.func.attr == "update" and not node.keywords:
            match node.args:
                case [ast.Dict([ast.expr() as key], [value])]:
                    return _expression(f"HOOKS.update(A, B, C, {is_cache})", node, A=node.func.value, B=key, C=value)
        if getattr(node.func, "id", "") == "zip" and len(node.args) == 1 and isinstance(node.args[0], ast.Starred):
            return _expression("HOOKS.unzipped(F, A)", node, F=node.func, A=node.args[0].value)
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("astype", "item"):
            node.func.value = _expression("HOOKS.with_methods(A)", node, A=node.func.value)
        node.func = _expression(f"HOOKS.pick(F, {is_cache})", node, F=node.func)
        return _expression("HOOKS.text(A)", node, A=node) if may_be_text else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """torch counts the items of a list among indices before it asks a mode."""
        is_cache = ast.unparse(node.value) in self.caches
        self.generic_visit(node)
        if not isinstance(node.slice, (ast.Constant, ast.Slice)) and not isinstance(node.ctx, ast.Del):
            node.value = _expression(f"HOOKS.looked_up(A, {is_cache})", node, A=node.value)
        if isinstance(node.slice, ast.Tuple):
            node.slice.elts = [_as_index(part) for part in node.slice.elts]
        node.slice = _as_index(node.slice)
        return node

    def visit_Expr(self, node: ast.Expr) -> Any:
        match node.value:
            case ast.Call(ast.Attribute(ast.Name(name), "extend"), [items], []) if name in (self.names or ()):
                if not isinstance(items, ast.Starred):
                    return _code(f"{name} = HOOKS.extended({name}, A, {name!r})", node, A=self.visit(items))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        op, last = node.ops[-1], node.comparators[-1]
        is_cache = ast.unparse(last).removesuffix(".keys()") in self.caches
        is_truth = ast.unparse(last) in ("True", "False")
        self.generic_visit(node)
        if isinstance(op, (ast.In, ast.NotIn)):
            node.comparators[-1] = _expression(f"HOOKS.looked_up(A, {is_cache})", node, A=node.comparators[-1])
        if isinstance(op, (ast.Is, ast.IsNot)) and len(node.ops) == 1 and is_truth:
            test = _expression("HOOKS.is_same(A, B)", node, A=node.left, B=last)
            return test if isinstance(op, ast.Is) else _expression("not A", node, A=test)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> Any:
        self.generic_visit(node)
        if isinstance(node.op, ast.Mult):
            for items, count in ((node.left, node.right), (node.right, node.left)):
                if isinstance(items, (ast.List, ast.Tuple)) and len(items.elts) == 1:
                    return _expression("HOOKS.repeated(A, B)", node, A=items, B=count)
        if isinstance(node.op, ast.Mod) and isinstance(node.left, ast.Constant) and isinstance(node.left.value, str):
            return _expression("HOOKS.filled(A, B)", node, A=node.left, B=node.right)
        return _expression("HOOKS.text(A)", node, A=node) if isinstance(node.op, ast.Mod) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> Any:
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
        return _expression("HOOKS.text(A)", node, A=node)

    def visit_ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        """Each item goes through the comprehension alone."""
        first, *others = node.generators
        if first.is_async or any(isinstance(each, (ast.NamedExpr, *_SUSPENDING)) for each in ast.walk(node)):
            return node
        if isinstance(node, ast.ListComp) and ast.unparse(node.elt) == "None" and not others and not first.ifs:
            return _expression("HOOKS.nones(A)", node, A=self.visit(first.iter))
        if others:
            node.elt, node.generators = ast.copy_location(ast.ListComp(node.elt, others), node), [first]
        self.generic_visit(node)
        over, first.iter = first.iter, _expression(f"({_ITEM},)", node)
        alone = ast.copy_location(ast.ListComp(node.elt, node.generators), node)
        alone = _expression("HOOKS.chained(A)", node, A=alone) if others else alone
        text = f"HOOKS.comprehend(A, lambda {_ITEM}: B, {node.col_offset}, {isinstance(node, ast.GeneratorExp)})"
        return _expression(text, node, A=over, B=alone)

    visit_GeneratorExp = visit_ListComp

    def visit_For(self, node: ast.For | ast.While) -> Any:
        is_steered = _is_steered(node)
        self.generic_visit(node)
        if self.names is None or any(isinstance(each, _SUSPENDING) for each in _in_scope(node.body)):
            return node
        number = next(self.count)
        loop, left = f"{OURS}{number}", f"_convkit_exit{number}"
        exits = _Exits(loop, left, bool(node.orelse))
        body = [new for statement in node.body for new in exits.statements(statement)]
        names = [*self.names, left]
        self.names += [left] if exits.returns or node.orelse else []
        update = f"if {loop}.updates:\n" + "".join(
            f"    if {name!r} in {loop}.updates: {name} = {loop}.updates[{name!r}]\n" for name in names
        )
        last = node.test if isinstance(node, ast.While) and not exits.found and not is_steered else node
        site = f"{(self.file, node.lineno, node.col_offset)}, {last.end_lineno}, {exits.found}"
        if isinstance(node, ast.For):
            start = _code(f"{left} = 0\n{loop} = HOOKS.loop({site}, A)", node, A=node.iter)
            test = _expression(f"{loop}.advance()", node)
            body[:0] = _code(f"A = {loop}.item", node, A=node.target)
        else:
            start = _code(f"{left} = 0\n{loop} = HOOKS.loop({site})", node)
            test = _expression(f"{loop}.advance(not {loop}.stopped and A)", node, A=_undecided(node.test))
        after: list[ast.stmt] = []
        endless = isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and node.test.value
        for index, statement in enumerate(exits.returns, 1):
            is_sure = endless and not exits.breaks and index == len(exits.returns)
            after += [statement if is_sure else _if(f"{left} == {index}", [statement], statement)]
        after += [_if(f"{left} == 0", node.orelse, node)] if node.orelse else []
        rounds = _placed(ast.While(test, [*_code(update, node), *body], []), node)
        return [*start, rounds, *_code(update, node), *after]

    visit_While = visit_For


def _as_index(part: ast.expr) -> Any:
    may_be_a_list = isinstance(part, (ast.Name, ast.Call, ast.Subscript, ast.BinOp, ast.Compare))
    return _expression("HOOKS.as_index(A)", part, A=part) if may_be_a_list else part


def _if(test: str, body: list[ast.stmt], at: ast.AST) -> ast.If:
    return _placed(ast.If(_expression(test, at), body, []), at)


def _undecided(test: ast.expr) -> ast.expr:
    """A loop's test, without asking for the truth of its last part."""
    if isinstance(test, ast.BoolOp):
        test.values[-1] = _undecided(test.values[-1])
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return _expression("HOOKS.negated(A)", test, A=_undecided(test.operand))
    return test


class _Exits(ast.NodeTransformer):
    """Makes each `break` and `return` end the round first. What is returned is computed after the loop."""

    def __init__(self, loop: str, left: str, has_else: bool) -> None:
        self.loop, self.left, self.has_else = loop, left, has_else
        self.returns: list[ast.Return] = []
        self.breaks, self.guarded = False, 0

    @property
    def found(self) -> bool:
        return self.breaks or bool(self.returns)

    def statements(self, statement: ast.stmt) -> list[ast.stmt]:
        result = self.visit(statement)
        return result if isinstance(result, list) else [result]

    def visit(self, node: Any) -> Any:
        if isinstance(node, _SCOPES):
            return node
        is_guard = isinstance(node, (ast.With, ast.Try, ast.While, ast.For))
        self.guarded += is_guard
        result = super().visit(node)
        self.guarded -= is_guard
        return result

    def visit_Break(self, node: ast.Break) -> Any:
        self.breaks = True
        return self._leave(node, -1 if self.has_else else 0)

    def visit_Return(self, node: ast.Return) -> Any:
        if self.guarded:  # it must be computed where it stands
            return node
        self.returns.append(node)
        return self._leave(node, len(self.returns))

    def _leave(self, node: ast.stmt, way: int) -> list[ast.stmt]:
        return [*_code(f"{self.left} = {way}\n{self.loop}.stopped = True", node), _placed(ast.Continue(), node)]
