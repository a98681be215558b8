"""Follows values through a program by their names alone, which is rough but needs no tracing."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from otel_prefixcache.cli.blame import slots
from otel_prefixcache.cli.blame.program import Line

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# A local belongs to its function. Attributes, functions and globals are one name everywhere.
Name = tuple[_Function | None, str]


class Step(NamedTuple):
    """A simple statement, or the first line of a compound one."""

    file: str
    function: _Function | None
    statement: ast.stmt
    nodes: tuple[ast.AST, ...]
    loop: ast.For | None  # the innermost around it


class Flow:
    def __init__(self, trees: Mapping[str, ast.Module]) -> None:
        self.constants = slots.constants(trees.values())
        self.steps: list[Step] = []
        self._locals: defaultdict[_Function | None, set[str]] = defaultdict(set)
        self.functions: defaultdict[str, list[_Function]] = defaultdict(list)
        self._members: defaultdict[Name, list[Name]] = defaultdict(list)
        self._shapers: defaultdict[Name, list[Step]] = defaultdict(list)
        self._namespaces = {"self", "cls"}  # with modules: only their attributes are followed
        for file, tree in trees.items():
            self._read(file, None, tree)
        for step in self.steps:
            for name in self._shaped(step):
                self._shapers[name].append(step)

    def at(self, lines: Iterable[Line]) -> list[Step]:
        wanted = set(lines)
        files = {file for file, _ in wanted}
        return [
            step
            for step in self.steps
            if step.file in files
            and any((step.file, getattr(node, "lineno", 0)) in wanted for node in step.nodes)
        ]

    def feeding(
        self, steps: Iterable[Step], short_of: Callable[[Name], object] | None = None
    ) -> list[Step]:
        """These steps and all that can have shaped their values, up to any name in `short_of`."""
        found, seen = list(steps), set[Name]()
        taken = {step.statement for step in found}
        for step in found:
            names = [name for node in step.nodes if (name := self.name(node, step))]
            for name in names:
                if name not in seen and not (short_of and short_of(name)):
                    seen.add(name)
                    names += self._members.get(name, ())
                    new = [s for s in self._shapers.get(name, ()) if s.statement not in taken]
                    taken.update(each.statement for each in new)
                    found += new
        return found

    def _read(
        self, file: str, function: _Function | None, parent: ast.AST, loop: ast.For | None = None
    ) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, _Function):
                self.functions[node.name].append(node)
                self._locals[node].update(parameters(node))
                # A helper can change its arguments in place.
                self._members[None, node.name] += [(node, name) for name in parameters(node)]
                self._read(file, node, node)
            elif isinstance(node, ast.Import):
                self._namespaces.update(each.asname or each.name for each in node.names)
            elif isinstance(node, ast.ClassDef):
                methods = (each.name for each in node.body if isinstance(each, _Function))
                self._members[None, node.name] += [(None, name) for name in methods]
                self._read(file, function, node)
            elif isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case):
                if isinstance(node, ast.stmt) and not isinstance(node, ast.Raise | ast.Assert):
                    step = Step(file, function, node, tuple(_own_nodes(node)), loop)
                    self.steps.append(step)
                    self._locals[function].update(stored(step.nodes))
                self._read(file, function, node, node if isinstance(node, ast.For) else loop)

    def name(self, node: ast.AST, step: Step) -> Name | None:
        if isinstance(node, ast.Name) and node.id not in self._namespaces:
            return step.function if node.id in self._locals[step.function] else None, node.id
        return (None, node.attr) if isinstance(node, ast.Attribute) else None

    def _shaped(self, step: Step) -> Iterator[Name]:
        """The names whose values a step can set or change."""
        subjects: list[ast.expr] = []
        match step.statement:
            case ast.Assign(targets, value) if _is_alias(value):
                subjects = [*targets, value]
            case ast.Assign(targets) | ast.Delete(targets):
                subjects = targets
            case ast.AugAssign(target) | ast.AnnAssign(target):
                subjects = [target]
            case ast.For(target, items) | ast.AsyncFor(target, items):
                subjects = [target, items]  # changing an item changes the list
            case ast.Break() if step.loop:
                subjects = [step.loop.iter]
            case ast.Return() | ast.Expr(ast.Yield() | ast.YieldFrom()) if step.function:
                yield None, step.function.name
            case ast.Expr(ast.Call() as call) | ast.Expr(ast.Await(ast.Call() as call)):
                subjects = [call.func.value] if isinstance(call.func, ast.Attribute) else []
                if called(call) in self.functions or called(call) == "shuffle":
                    subjects += call.args
        for node in (node for subject in subjects for node in ast.walk(subject)):
            if name := self.name(node, step):
                yield name


def called(node: ast.AST) -> str:
    """The last name of the function that a node calls, or nothing."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""


def _is_alias(value: ast.expr) -> bool:
    """Whether changing the name that it is assigned to changes what it was taken from."""
    if isinstance(value, ast.Subscript):
        return not isinstance(value.slice, ast.Slice)
    return isinstance(value, ast.Name | ast.Attribute) or called(value) == "get"


def parameters(function: _Function) -> list[str]:
    every = (*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs)
    return [each.arg for each in every if each.arg not in ("self", "cls")]


def stored(nodes: Iterable[ast.AST]) -> Iterator[str]:
    return (n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))


def _own_nodes(statement: ast.stmt) -> Iterator[ast.AST]:
    """Neither the statements under it nor what it only prints."""
    pending: list[ast.AST] = [statement]
    for node in pending:
        yield node
        children = list(ast.iter_child_nodes(node))
        if called(node) in slots.NEVER_A_PROMPT:
            # A model call can sit among the arguments.
            children = [c for c in children if any(map(called, ast.walk(c))) and _is_path(c)]
        pending += (child for child in children if not isinstance(child, ast.stmt))


def _is_path(node: ast.AST) -> bool:
    return isinstance(node, ast.Call | ast.Await | ast.Attribute) and called(node) != "dumps"
