"""Finds the line that cuts, drops, re-serialises or shuffles what was already sent.

Each kind of edit has a function that weighs one piece of syntax: 0 is no evidence.
"""

import ast
import re
from collections.abc import Callable, Hashable, Iterator, Sequence

from otel_prefixcache.cli.blame.flow import Step, called
from otel_prefixcache.cli.blame.histories import Histories
from otel_prefixcache.cli.blame.program import Line
from otel_prefixcache.model.breaks import Break

_Weigh = Callable[[ast.AST, Step, Histories, Break], int]

_HEAD_ARGUMENTS = {
    "tools": {"tools", "bind_tools"},
    "system": {"system", "developer", "instructions", "system_prompt", "system_instruction"},
}
_TEXT_FIELDS = {"content", "text", "output", "arguments", "result"}
_NOTICE = 3  # the fewest characters of a cut's notice that tell it, as in "..."
_RANDOM = {"shuffle", "sample", "choices"}
_UNORDERED = {"set", "frozenset", "as_completed", "imap_unordered", "listdir", "glob", "iterdir"}
_SPELLINGS = {  # the functions and options that bring each change about
    "key_order": {"sort_keys", "sorted"},
    "whitespace": {"indent", "separators", "ensure_ascii", "strip", "rstrip", "lstrip", "join"},
    "number_format": {"round", "float", "parse_float", "parse_int"},
}
_SERIALISERS = {"dump", "dumps", "safe_dump", "model_dump_json"}


def clues(miss: Break) -> Hashable | None:
    """All that `find` goes by, which seldom differs between turns. None if no edit could fit."""
    weigh, cut = _kind(miss), None
    if weigh is _cuts and (excerpt := miss.excerpt):
        cut = miss.offset, re.sub(r"\d", "", excerpt.after[excerpt.at :])
    return weigh and (weigh, miss.cause, miss.layer, miss.change, cut)


def find(known: Histories, miss: Break, calls: Sequence[Line], maker: Line | None) -> Line | None:
    """Searches what feeds the calls or the changing text. Of two as likely, it names neither."""
    if not (weigh := _kind(miss)):
        return None
    flow = known.flow
    steps = flow.feeding(flow.at(calls)) if calls else flow.steps
    # Replies join the history, so through it nearly everything would feed the head.
    if maker and miss.layer != "history":
        steps = flow.feeding(flow.at([maker]), known.holds)
    elif names := _HEAD_ARGUMENTS.get(miss.layer or ""):
        steps = flow.feeding(_arguments(steps, names), known.holds)
    near = {file for file, _ in calls}
    suspects = [
        ((weight, step.file in near), step, getattr(node, "lineno", step.statement.lineno))
        for step in steps
        for node in step.nodes
        if (weight := weigh(node, step, known, miss))
    ]
    most = max((rank for rank, _, _ in suspects), default=None)
    best = [(step, line) for rank, step, line in suspects if rank == most]
    if len({(step.file, step.function) for step, _ in best}) != 1:
        return None
    return best[0][0].file, min(line for _, line in best)


def offers_other_tools(miss: Break) -> bool:
    swapped = miss.change == "edited" and (miss.path or "").endswith(".name")
    return miss.layer == "tools" and (swapped or miss.change in ("added", "removed"))


def _kind(miss: Break) -> _Weigh | None:
    if miss.cause in ("history_trimmed", "compaction"):
        return _trims
    if miss.change == "reordered":
        return _shuffles
    if miss.change == "truncated":
        return _cuts
    if miss.layer == "tools":
        return _picks_tools if offers_other_tools(miss) else None
    if miss.layer != "history":
        return None
    if miss.change in _SPELLINGS:
        return _respells
    return _cuts if miss.change in ("edited", "removed") else None


def _arguments(steps: list[Step], names: set[str]) -> Iterator[Step]:
    """The parts of these steps that go into a request, or to an agent, under one of the names."""
    for step in steps:
        for node in step.nodes:
            given: list[tuple[object, ast.AST]] = []
            match node:
                case ast.keyword(name, value) | ast.Call(ast.Attribute(attr=name), [value]):
                    given = [(name, value)]
                case ast.Assign([ast.Subscript(_, ast.Constant(key))], value):
                    given = [(key, value)]
                case ast.Dict(keys, values):
                    for field, value in zip(keys, values, strict=True):
                        label = getattr(field, "value", None)
                        given.append(
                            (getattr(value, "value", None), node)
                            if label == "role"
                            else (label, value)
                        )
            for label, part in given:
                if label in names:
                    yield step._replace(nodes=tuple(ast.walk(part)))


def _cuts(node: ast.AST, step: Step, known: Histories, miss: Break) -> int:
    """A tool that shortens its own result does no harm, so a slice alone proves nothing."""
    match node:
        case ast.Subscript(subject, ast.Slice(_, limit)):
            held = known.held(subject, step)
            kept = _constant(limit, known)
            if held == "history":
                return 0
            if isinstance(kept, int) and kept > 0 and miss.offset is not None:
                # The notice can begin as the text went on.
                if not 0 <= miss.offset - kept <= _NOTICE:
                    return 0
                return 2 + 2 * bool(held) + _has_notice(step, known, miss)
            return 2 * bool(held) + _has_notice(step, known, miss)
        case ast.Call(_, [subject, *_]) if called(node) == "shorten":
            return 3 * bool(known.held(subject, step))
        case ast.Assign([target]) | ast.AugAssign(target) if _is_old_text(target, step, known):
            return 1 + 2 * _has_notice(step, known, miss)
        case ast.Dict([None, *_], [copied, *_]) if known.held(copied, step):
            return 3 * _has_notice(step, known, miss)  # {**message, "content": "[cleared]"}
    return 0


def _is_old_text(target: ast.expr, step: Step, known: Histories) -> bool:
    if any(_constant(node, known) == "cache_control" for node in step.nodes):
        return False  # it only moves a marker
    match target:
        case ast.Subscript(owner, ast.Constant(str(field))) | ast.Attribute(owner, field):
            return field in _TEXT_FIELDS and known.held(owner, step) == "part"
    return False


def _has_notice(step: Step, known: Histories, miss: Break) -> bool:
    """Whether the step spells words that stand where the text was cut."""
    if not (excerpt := miss.excerpt):
        return False
    start = max(0, excerpt.at - _NOTICE)
    old, new = excerpt.before[start:], excerpt.after[start:]
    texts = (_constant(node, known) for node in step.nodes)
    notices = (text.strip()[: len(new) // 2 + _NOTICE] for text in texts if isinstance(text, str))
    return any(len(n.encode()) >= _NOTICE and n in new and n not in old for n in notices)


def _trims(node: ast.AST, step: Step, known: Histories, miss: Break) -> int:
    match node:
        case ast.Subscript(subject, where, ast.Del() | ast.Store() as use) if (
            known.held(subject, step) == "history"
        ):
            from_the_end = _constant(getattr(where, "lower", where), known) == -1
            removes = isinstance(use, ast.Del) or (
                isinstance(where, ast.Slice) and bool(where.lower or where.upper)
            )
            return 3 * (removes and not from_the_end)
        case ast.Subscript(subject, ast.Slice(first, None)) if (
            first and known.held(subject, step) == "history"
        ):
            targets = getattr(step.statement, "targets", ())
            if any(ast.unparse(subject) == ast.unparse(t).removesuffix("[:]") for t in targets):
                return 3
            # These part a history from its system prompt or from its newest message.
            if _constant(first, known) in (0, 1, -1):
                return 0
            if isinstance(step.statement, ast.For):
                return 1
            return 2 * (miss.cause == "compaction" or not _keeps_the_rest(first, step, known))
        case ast.Call(ast.Attribute(subject, "pop"), [index]) if _constant(index, known) != -1:
            return 3 * (known.held(subject, step) == "history")
        case ast.Call(ast.Attribute(subject, "popleft" | "clear")):
            return 3 * (known.held(subject, step) == "history")
        case ast.Break() if step.loop and called(step.loop.iter) == "reversed":
            return 3 * (known.held(step.loop.iter, step) == "history")  # a budget is spent
        case ast.keyword("maxlen"):
            targets = getattr(step.statement, "targets", [getattr(step.statement, "target", node)])
            return 3 * (known.held(targets[0], step) == "history")
    return 3 * (called(node) in ("trim_messages", "RemoveMessage"))


def _keeps_the_rest(first: ast.expr, step: Step, known: Histories) -> bool:
    """As in `shorten(history[:-4]) + history[-4:]`, which drops nothing."""
    return any(
        isinstance(node, ast.Slice) and node.upper and ast.dump(node.upper) == ast.dump(first)
        for other in known.flow.steps
        if other.function is step.function and other.file == step.file
        for node in other.nodes
    )


def _respells(node: ast.AST, step: Step, known: Histories, miss: Break) -> int:
    if not isinstance(node, ast.Call):
        return 0
    subjects = [getattr(node.func, "value", node.func), *node.args[:1]]
    if not any(known.held(subject, step) for subject in subjects):
        return 0
    words = {called(node), *(keyword.arg for keyword in node.keywords)}
    fits = bool(words & _SPELLINGS[miss.change or ""])
    return 2 * fits + (called(node) in _SERIALISERS)


def _shuffles(node: ast.AST, step: Step, known: Histories, miss: Break) -> int:
    name = "set" if isinstance(node, ast.Set | ast.SetComp) else called(node)
    if name in _RANDOM:
        weight = 3
    elif name in _UNORDERED:
        # Sorting it, or only asking what it holds, shows no order.
        tamed = (called(n) == "sorted" or isinstance(n, ast.Compare) for n in step.nodes)
        weight = 0 if any(tamed) else 2
    else:
        by_key = name in ("sort", "sorted") and bool(getattr(node, "keywords", ()))
        weight = int(by_key or name in ("reverse", "rotate"))
    if not weight:
        return 0
    if miss.layer in ("history", "context") and not any(
        known.held(n, step) for n in ast.walk(node)
    ):
        return 0  # it may shuffle what has yet to be sent
    names = (getattr(each, "id", getattr(each, "attr", "")) for each in step.nodes)
    about_tools = any("tool" in each.lower() for each in names)
    return weight + 3 * (about_tools == (miss.layer == "tools"))


def _picks_tools(node: ast.AST, step: Step, known: Histories, miss: Break) -> int:
    match node:
        case ast.ListComp(_, [ast.comprehension(ifs=[_, *_])]):
            return 1
        case ast.Call(ast.Attribute(_, "append" | "extend" | "insert" | "remove" | "pop")):
            return int("tool" in ast.unparse(node.func).lower())
    return 0


def _constant(node: ast.AST | None, known: Histories) -> object:
    """The value of a literal, or of a name that a module assigns one to."""
    if isinstance(node, ast.Name | ast.Attribute):
        node = known.flow.constants.get(node.id if isinstance(node, ast.Name) else node.attr)
    match node:
        case ast.Constant(value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return -number
    return None
