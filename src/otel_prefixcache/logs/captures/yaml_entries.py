"""A YAML cassette, one interaction at a time.

Values are built from the parser's events, so no tag in a file can name code to run.
"""

import re
from binascii import a2b_base64
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final, TextIO

import yaml

from otel_prefixcache.logs import files
from otel_prefixcache.logs.files import BadInput, Damage

_LISTS: Final = ("interactions", "http_interactions")
_BINARY_TAGS: Final = ("tag:yaml.org,2002:binary", "!binary")  # Ruby writes the second
_PLAIN_TYPES: Final = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_SEAM: Final = re.compile("(?<=\n)\ufeff|[\0\x1a]")  # what `cat` and crashes leave
_Loader: Final[Any] = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Source:
    """The text already read, then the rest."""

    def __init__(self, head: str, file: TextIO) -> None:
        self.ended = False
        self._head, self._file = head, file

    def read(self, size: int) -> str:
        text, self._head = self._head or self._file.read(size), ""
        self.ended = not text
        return _SEAM.sub("", text) if "\ufeff" in text or "\0" in text or "\x1a" in text else text


class _Builder:
    def __init__(self, path: Path, loader: Any) -> None:
        self.size = 0  # of the record being built, with its aliases written out
        self._path, self._loader = path, loader
        self._anchors: dict[str, tuple[Any, int]] = {}

    def value(self, event: Any) -> Any:
        next_event, before = self._loader.get_event, self.size
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
            self.size += len(event.value) + 1
        elif isinstance(event, yaml.AliasEvent):
            value, size = self._anchors.get(event.anchor or "", (None, 0))
            self.size += size + 1
            files.check_size(self._path, self.size)
            return value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next_event(), yaml.SequenceEndEvent):
                value.append(self.value(item))
        else:
            value = {}
            while not isinstance(key := next_event(), yaml.MappingEndEvent):
                if isinstance(key, yaml.ScalarEvent) and not key.anchor:
                    self.size += len(name := key.value)
                else:
                    name = str(self.value(key))
                value[name] = self.value(next_event())
        if event.anchor:
            self._anchors[event.anchor] = value, self.size - before
        return value

    def _scalar(self, event: Any) -> Any:
        if event.tag in _BINARY_TAGS:
            return a2b_base64(event.value + "==")  # a cut may have taken its padding
        tag = event.tag or self._loader.resolve(yaml.ScalarNode, event.value, event.implicit)
        if tag not in _PLAIN_TYPES:
            return event.value
        try:
            return _Loader.yaml_constructors[tag](self._loader, yaml.ScalarNode(tag, event.value))
        except (ValueError, LookupError):
            return event.value


def each_entry(
    path: Path, head: str, file: TextIO, take: Callable[[Any], None], damage: Damage
) -> None:
    source = _Source(head, file)
    loader = _Loader(source)
    builder, line, key = _Builder(path, loader), 1, None
    try:
        while event := loader.get_event():
            if isinstance(event, yaml.SequenceStartEvent) and key in _LISTS:
                while not isinstance(item := loader.get_event(), yaml.SequenceEndEvent):
                    builder.size, line = 0, item.start_mark.line + 1
                    entry = builder.value(item)
                    files.check_size(path, builder.size)
                    take(entry)
            key = event.value if isinstance(event, yaml.ScalarEvent) else None
    except yaml.YAMLError as error:
        if source.ended:
            return damage.tear(line)
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or getattr(error, "reason", "")
        place = f"{path}, line {mark.line + 1 if mark else line}"
        raise BadInput(f"{place}: not valid YAML: {problem}") from None
    except files.DECODE_ERRORS as error:
        if source.ended and not isinstance(error, UnicodeError):
            return damage.tear(line)  # YAML that is cut short is often still YAML
        raise BadInput(f"{path}, line {line}: {files.explain(error)}") from None
