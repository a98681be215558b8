"""Follows values through a program by their names alone, which is rough but needs no tracing."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from otel_prefixcache.cli.blame import slots
from otel_prefixcache.cli.blame.program import Line

_HISTORY = re.compile(r"(?:^|_)(?:messages|msgs|history|conversation|transcript)$", re.IGNORECASE)
_SAME_ITEMS = {"list", "tuple", "copy", "deepcopy", "reversed", "enumerate", "zip", "sorted"}
_AN_ITEM = {"get", "items", "values", "loads", "dumps", "str", "dict", "model_dump", "split"}
_PASSES = 4  # how many helpers deep a history is followed

Held = Literal["history", "part"]  # the list of messages, or something that one of them holds
_Function = ast.FunctionDef | ast.AsyncFunctionDef
# A local belongs to its function. Attributes, functions and globals are one name everywhere.
_Name = tuple[_Function | None, str]


class Step(NamedTuple):
    """A simple statement, or the first line of a compound one."""

    file: str
    function: _Function | None
    statement: ast.stmt
    nodes: tuple[ast.AST, ...]


class Flow:
    def __init__(self, trees: Mapping[str, ast.Module]) -> None:
        self.constants = slots.constants(trees.values())
        self.steps: list[Step] = []
        self._locals: defaultdict[_Function | None, set[str]] = defaultdict(set)
        self._functions: defaultdict[str, list[_Function]] = defaultdict(list)
        self._members: defaultdict[_Name, list[_Name]] = defaultdict(list)
        self._shapers: defaultdict[_Name, list[Step]] = defaultdict(list)
        self._namespaces = {"self", "cls"}  # with modules: only their attributes are followed
        self._held: dict[_Name, Held] = {}
        for file, tree in trees.items():
            self._read(file, None, tree)
        for step in self.steps:
            for name in self._shaped(step):
                self._shapers[name].append(step)
        bindings = [binding for step in self.steps for binding in self._bindings(step)]
        for _ in range(_PASSES):
            for name, value, step, iterated in bindings:
                if held := self.held(value, step):
                    self._held.setdefault(name, "part" if iterated else held)

    def at(self, lines: Iterable[Line]) -> list[Step]:
        wanted = set(lines)
        files = {file for file, _ in wanted}
        return [
            step
            for step in self.steps
            if step.file in files
            and any((step.file, getattr(node, "lineno", 0)) in wanted for node in step.nodes)
        ]

    def feeding(self, steps: Iterable[Step], *, history: bool = True) -> list[Step]:
        """These steps and all that can have shaped the values that they use.

        Replies join a history, so through it nearly everything feeds everything else.
        """
        found, seen = list(steps), set[_Name]()
        taken = {step.statement for step in found}
        for step in found:
            names = [name for node in step.nodes if (name := self._name(node, step))]
            for name in names:
                if name not in seen and (history or not self._holds(name)):
                    seen.add(name)
                    names += self._members.get(name, ())
                    new = [s for s in self._shapers.get(name, ()) if s.statement not in taken]
                    taken.update(each.statement for each in new)
                    found += new
        return found

    def held(self, node: ast.AST, step: Step) -> Held | None:
        """Whether an expression only picks from messages that are already in a history."""
        name = self._name(node, step)
        if name and (held := self._holds(name)):
            return held
        match node:
            case ast.Subscript(_, ast.Constant(str(key))) if _HISTORY.search(key):
                return "history"
            case ast.Subscript(value, ast.Slice()):
                return self.held(value, step)
            case ast.Subscript(value) | ast.Attribute(value):
                return self.held(value, step) and "part"
            case ast.ListComp(ast.Name(), [ast.comprehension(iter=value)]):
                return self.held(value, step)
            case ast.Call(function, arguments) if called(node) in _SAME_ITEMS | _AN_ITEM:
                subjects = [getattr(function, "value", function), *arguments]
                held = next(filter(None, (self.held(each, step) for each in subjects)), None)
                return held if called(node) in _SAME_ITEMS else held and "part"
        return None

    def _holds(self, name: _Name) -> Held | None:
        return "history" if _HISTORY.search(name[1]) else self._held.get(name)

    def _read(self, file: str, function: _Function | None, parent: ast.AST) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, _Function):
                self._functions[node.name].append(node)
                self._locals[node].update(_parameters(node))
                # A helper can change its arguments in place.
                self._members[None, node.name] += [(node, name) for name in _parameters(node)]
                self._read(file, node, node)
            elif isinstance(node, ast.Import):
                self._namespaces.update(each.asname or each.name for each in node.names)
            elif isinstance(node, ast.ClassDef):
                methods = (each.name for each in node.body if isinstance(each, _Function))
                self._members[None, node.name] += [(None, name) for name in methods]
                self._read(file, function, node)
            elif isinstance(node, ast.stmt | ast.ExceptHandler | ast.match_case):
                if isinstance(node, ast.stmt) and not isinstance(node, ast.Raise | ast.Assert):
                    step = Step(file, function, node, tuple(_own_nodes(node)))
                    self.steps.append(step)
                    self._locals[function].update(_stored(step.nodes))
                self._read(file, function, node)

    def _name(self, node: ast.AST, step: Step) -> _Name | None:
        if isinstance(node, ast.Name) and node.id not in self._namespaces:
            return step.function if node.id in self._locals[step.function] else None, node.id
        return (None, node.attr) if isinstance(node, ast.Attribute) else None

    def _shaped(self, step: Step) -> Iterator[_Name]:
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
            case ast.Return() | ast.Expr(ast.Yield() | ast.YieldFrom()) if step.function:
                yield None, step.function.name
            case ast.Expr(ast.Call() as call) | ast.Expr(ast.Await(ast.Call() as call)):
                subjects = [call.func.value] if isinstance(call.func, ast.Attribute) else []
                if called(call) in self._functions or called(call) == "shuffle":
                    subjects += call.args
        for node in (node for subject in subjects for node in ast.walk(subject)):
            if name := self._name(node, step):
                yield name

    def _bindings(self, step: Step) -> Iterator[tuple[_Name, ast.expr, Step, bool]]:
        """Each name that is given a value, or each of its items. It marks the histories too."""
        for node in step.nodes:
            match node:
                case ast.Assign([ast.Name() as target], value) | ast.NamedExpr(target, value):
                    yield (step.function, target.id), value, step, False
                case ast.For(items_to, value) | ast.comprehension(items_to, value):
                    for each in _stored(ast.walk(items_to)):
                        yield (step.function, each), value, step, True
                case ast.Call(_, arguments) if called(node) in self._functions:
                    for function in self._functions[called(node)]:
                        for each, value in zip(_parameters(function), arguments, strict=False):
                            yield (function, each), value, step, False
                case ast.keyword("messages" | "input" | "contents", value) | ast.Call(
                    ast.Attribute(value, "append"), [ast.Dict([ast.Constant("role"), *_])]
                ):
                    if name := self._name(value, step):
                        self._held[name] = "history"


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


def _parameters(function: _Function) -> list[str]:
    every = (*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs)
    return [each.arg for each in every if each.arg not in ("self", "cls")]


def _stored(nodes: Iterable[ast.AST]) -> Iterator[str]:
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
