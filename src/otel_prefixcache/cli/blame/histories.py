"""Tells which of a program's names hold its history, or something that is already in it."""

import ast
import re
from collections.abc import Iterator
from typing import Literal

from otel_prefixcache.cli.blame.flow import Flow, Name, Step, called, parameters, stored
from otel_prefixcache.wire import DIALECTS

_MESSAGES_FIELDS = {dialect.request.messages_field for dialect in DIALECTS.values()}
_HISTORY = re.compile(r"(?:^|_)(?:messages|msgs|history|conversation|transcript)$", re.IGNORECASE)
_SAME_ITEMS = {"list", "tuple", "copy", "deepcopy", "reversed", "enumerate", "zip", "sorted"}
_AN_ITEM = {"get", "items", "values", "loads", "dumps", "str", "dict", "model_dump", "split"}
_PASSES = 4  # how far a history is followed against the order of the source

Held = Literal["history", "part"]  # the list of messages, or something that one of them holds


class Histories:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self._held: dict[Name, Held] = {}
        sources = [source for step in flow.steps for source in self._sources(step)]
        bindings = [binding for step in flow.steps for binding in self._bindings(step)]
        for _ in range(_PASSES):  # back from the requests
            for name, value, step in sources:
                if name is None or self.holds(name) == "history":
                    self._held.update(dict.fromkeys(self._lists_in(value, step), "history"))
        for _ in range(_PASSES):  # and on into loops and helpers
            for name, value, step, iterated in bindings:
                if held := self.held(value, step):
                    self._held.setdefault(name, "part" if iterated else held)

    def held(self, node: ast.AST, step: Step) -> Held | None:
        """Whether an expression only picks from messages that are already in a history."""
        name = self.flow.name(node, step)
        if name and (held := self.holds(name)):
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

    def holds(self, name: Name) -> Held | None:
        return "history" if _HISTORY.search(name[1]) else self._held.get(name)

    def _sources(self, step: Step) -> Iterator[tuple[Name | None, ast.expr, Step]]:
        """Values that are a history if the name is one. With no name, they are in any case."""
        for node in step.nodes:
            match node:
                case ast.keyword(field, value) if field in _MESSAGES_FIELDS:
                    yield None, value, step
                case ast.Call(
                    ast.Attribute(value, "append"), [ast.Dict([ast.Constant("role"), *_])]
                ):
                    yield None, value, step
                case ast.Return(ast.expr() as value) if step.function:
                    yield (None, step.function.name), value, step
                case (
                    ast.Assign([target], value)
                    | ast.AugAssign(target, _, value)
                    | ast.Call(ast.Attribute(target, "extend"), [value])
                ) if name := self.flow.name(target, step):
                    yield name, value, step
                case ast.Call(ast.Attribute(target, "append" | "insert"), [*_, item]) if step.loop:
                    name = self.flow.name(target, step)
                    if name and _is_copy(item, step.loop.target):
                        yield name, step.loop.iter, step

    def _lists_in(self, value: ast.expr, step: Step) -> Iterator[Name]:
        """The names of the lists that a value is joined from, and of functions that return them."""
        pending = [value]
        for node in pending:
            match node:
                case ast.BinOp(left, ast.Add(), right) | ast.IfExp(_, left, right):
                    pending += left, right
                case ast.List(items) | ast.Tuple(items):
                    pending += (item.value for item in items if isinstance(item, ast.Starred))
                case ast.Subscript(whole, ast.Slice()) | ast.Await(whole):
                    pending.append(whole)
                case ast.ListComp(item, [loop]) if _is_copy(item, loop.target):
                    pending.append(loop.iter)
                case ast.Call(_, [whole, *_]) if called(node) in _SAME_ITEMS:
                    pending.append(whole)
                case ast.Call() if called(node) in self.flow.functions:
                    yield None, called(node)
                case _ if name := self.flow.name(node, step):
                    yield name

    def _bindings(self, step: Step) -> Iterator[tuple[Name, ast.expr, Step, bool]]:
        """Each name that is given a value, or each of its items."""
        for node in step.nodes:
            match node:
                case ast.Assign([ast.Name() as target], value) | ast.NamedExpr(target, value):
                    yield (step.function, target.id), value, step, False
                case ast.For(items_to, value) | ast.comprehension(items_to, value):
                    for each in stored(ast.walk(items_to)):
                        yield (step.function, each), value, step, True
                case ast.Call(_, arguments) if called(node) in self.flow.functions:
                    for function in self.flow.functions[called(node)]:
                        for each, value in zip(parameters(function), arguments, strict=False):
                            yield (function, each), value, step, False


def _is_copy(item: ast.expr, loop_target: ast.expr) -> bool:
    """Whether a loop passes its own item on, perhaps changed, rather than make a new message."""
    match item:
        case ast.Name(name) | ast.Call(_, [ast.Name(name), *_]):
            return name in stored(ast.walk(loop_target))
        case ast.Dict([None, *_], [inner, *_]):
            return _is_copy(inner, loop_target)
        case ast.IfExp(_, one, other):
            return _is_copy(one, loop_target) or _is_copy(other, loop_target)
    return False
