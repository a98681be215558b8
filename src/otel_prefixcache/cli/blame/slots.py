"""Finds the slots in source and template files: places where a value is put beside fixed text."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

_PLACEHOLDER = re.compile(
    r"\{\{[^{}]{0,200}\}\}|\{%[^{}]{0,200}%\}"  # Jinja, Mustache
    r"|\$?\{[\w.\[\]]{0,80}(?:[!:][^{}\"\n]{0,40})?\}|\$[A-Za-z_]\w*"  # str.format, Template
    r"|%(?:\(\w+\))?[\d.]{0,6}[sdrfYmHMSabAB]"  # the % operator, strftime
)
NEVER_A_PROMPT = {"print", "debug", "info", "warning", "error", "exception", "critical"}
_KEEPS_TEXT = {"dedent", "cleandoc", "strip", "lstrip", "rstrip"}
_REACH = 200  # characters kept on each side of a slot


class Slot(NamedTuple):
    line: int
    left: str
    right: str
    borrowed: bool = False  # all its fixed text comes from constants defined elsewhere


class Literal(NamedTuple):
    line: int
    text: str


class _Borrowed(str):
    """Fixed text that a concatenation names rather than spells."""


_Piece = str | int  # fixed text, or the line of a value


def constants(trees: Iterable[ast.Module]) -> dict[str, ast.expr]:
    """Module-level names that are assigned once, so that `now + RULES` shows its fixed text."""
    found: dict[str, list[ast.expr]] = {}
    for tree in trees:
        for node in tree.body:
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    if value:
                        found.setdefault(name, []).append(value)
    return {name: values[0] for name, values in found.items() if len(values) == 1}


def in_template(text: str) -> list[Slot]:
    return list(_slots(_split(text, 1)))


def in_python(tree: ast.Module, known: Mapping[str, ast.expr]) -> tuple[list[Slot], list[Literal]]:
    slots: list[Slot] = []
    literals: list[Literal] = []
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        match node:
            case ast.Raise() | ast.Assert():
                continue
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in NEVER_A_PROMPT:
                # Only its own messages: a model call can sit among the arguments.
                arguments = [
                    a for a in node.args if not isinstance(a, ast.Constant | ast.JoinedStr)
                ]
                pending.extend(arguments)
                continue
            case ast.Constant(str(text)):
                literals.append(Literal(node.lineno, text))
                slots.extend(_slots(_split(text, node.lineno, node.end_lineno)))
            case ast.JoinedStr() | ast.BinOp(op=ast.Add()):
                pieces, operands = _flatten(node, known)
                slots.extend(_slots(pieces))
                pending.extend(operands)
                continue
            case ast.Call(ast.Attribute(attr="join"), [ast.List(items) | ast.Tuple(items)]):
                pieces = [piece for item in items for piece in (*_flatten(item, known)[0], " ")]
                slots.extend(_slots(pieces))
            case ast.Dict(keys, values):
                # For JSON rendered into a prompt, as in json.dumps({"fetched_at": now()}).
                slots.extend(
                    Slot(value.lineno, f"{key.value}:", "")
                    for key, value in zip(keys, values, strict=True)
                    if isinstance(key, ast.Constant)
                    and isinstance(key.value, str)
                    and not isinstance(value, ast.Constant | ast.Dict | ast.List)
                )
        pending.extend(ast.iter_child_nodes(node))
    return slots, literals


def _flatten(root: ast.expr, known: Mapping[str, ast.expr]) -> tuple[list[_Piece], list[ast.expr]]:
    """A concatenation as fixed text and values, and the operands that it joins."""
    pieces: list[_Piece] = []
    operands: list[ast.expr] = []
    followed: set[str] = set()
    pending = [(root, 0)]  # with the line of the name that led here, inside a constant
    while pending:
        node, used_at = pending.pop()
        match node:
            case ast.BinOp(left, ast.Add(), right):
                pending += [(right, used_at), (left, used_at)]
            case ast.BinOp(value, ast.Mult()) if used_at:
                pending.append((value, used_at))
            case ast.JoinedStr(values):
                pending += [(value, used_at) for value in reversed(values)]
            case ast.FormattedValue(value):
                pending.append((value, used_at))
            case ast.Name(name) | ast.Attribute(attr=name) if (
                name in known and name not in followed
            ):
                followed.add(name)
                pending.append((known[name], used_at or node.lineno))
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in _KEEPS_TEXT:
                receiver = node.func.value if isinstance(node.func, ast.Attribute) else node.func
                strips = name.endswith("strip") or not node.args
                pending.append((receiver if strips else node.args[0], used_at))
            case _:
                fixed = node.value if isinstance(node, ast.Constant) else None
                if isinstance(fixed, str):
                    pieces.append(_Borrowed(fixed) if used_at else fixed)
                else:
                    pieces.append(used_at or node.lineno)
                if not used_at:
                    operands.append(node)
    return pieces, operands


def _split(text: str, line: int, last_line: int | None = None) -> list[_Piece]:
    pieces: list[_Piece] = []
    done = 0
    for match in _PLACEHOLDER.finditer(text):
        line += text.count("\n", done, match.start())
        # An escaped "\n" adds a line to the text but not to the file.
        pieces += [text[done : match.start()], min(line, last_line or line)]
        line += match[0].count("\n")
        done = match.end()
    return [*pieces, text[done:]]


def _slots(pieces: list[_Piece]) -> Iterator[Slot]:
    texts, spelled, lines = [""], [False], []
    for piece in pieces:
        if isinstance(piece, str):
            texts[-1] += piece
            spelled[-1] |= not isinstance(piece, _Borrowed) and bool(piece.strip())
        else:
            lines.append(piece)
            texts.append("")
            spelled.append(False)
    for i, line in enumerate(lines):
        left, right = texts[i][-_REACH:], texts[i + 1][:_REACH]
        if left.strip() or right.strip():
            yield Slot(line, left, right, borrowed=not (spelled[i] or spelled[i + 1]))
