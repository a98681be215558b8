"""What of a block a provider renders, given the names that its API has for things."""

from collections.abc import Callable
from typing import Any, Final, TypeVar

from msgspec import Raw, Struct, json
from xxhash import xxh3_64_intdigest

from otel_prefixcache.model.prompt import (
    MARKED,
    OTHER,
    RESULT,
    ROW,
    SYSTEM,
    TEXT,
    TTL_MARKS,
    UNMARKED,
    USER,
    Contrast,
    lead_of,
)
from otel_prefixcache.model.scratch import once
from otel_prefixcache.wire.spelling import camel_case, spelled

T = TypeVar("T")
Json = dict[str, Any]
encode: Final = json.Encoder().encode
decode: Final = json.Decoder().decode

_MEDIA_SIZE: Final = 6000  # media cost far fewer tokens than their base64 suggests
_BLOCK_OVERHEAD: Final = 16
_ENDING_BYTES: Final = 48
_LONG_ITEM: Final = 8192  # bytes


def parsed(parts: Callable[[Any], T], raw: Raw | memoryview) -> T:
    """The parts of a message or head item. A long one is decoded once, to hash and to explain."""
    if len(raw) < _LONG_ITEM:
        return parts(decode(raw))
    return once((parts, xxh3_64_intdigest(raw)), lambda: parts(decode(raw)))


class Part(Struct, gc=False):
    """A block of a message, or of the head."""

    path: str  # inside its message or field
    value: Any
    role: int
    form: int = OTHER
    name: str | None = None  # a tool's name, or a call's id
    mark: int = UNMARKED  # a breakpoint that stands outside the block itself
    lead: str | None = None  # what it is known again by, if not its id or how its text begins


class Marker(Struct, gc=False):
    """A breakpoint that stands by itself, and belongs to the block before it."""

    mark: int


class Vocabulary(Struct, frozen=True, kw_only=True, eq=False):
    """An API's field names and block types, by what they mean to a cache."""

    kind_field: str | None  # says what type a block is. With None, a field's name does
    either_case: bool = False  # a field's name may be in snake_case. Those here are in camelCase
    text_kinds: tuple[str, ...]  # blocks that render as their text alone
    text_field: str
    image_kinds: tuple[str, ...]
    file_kinds: tuple[str, ...]
    marker_fields: tuple[str, ...]
    marker_lifetime_field: str
    id_fields: tuple[str, ...]  # tie a call to its result
    name_field: str  # of a tool
    nested_fields: tuple[str, ...]  # hold a result's own blocks
    user_json: frozenset[str]  # the caller's own JSON: its key order is rendered, its keys private
    credentials: tuple[str, ...] = ()
    unrendered: frozenset[str] = frozenset()  # at any depth
    bookkeeping: tuple[str, ...] = ()  # not rendered on a block itself, but may be data inside one
    text_extras: tuple[str, ...] = ()  # a text block that has one is more than its text
    public_fields: frozenset[str]  # a path names only these, since another key may be prompt text

    def kind_of(self, block: Json) -> Any:
        if self.kind_field:
            return block.get(self.kind_field)
        for kind in self.text_kinds + self.image_kinds + self.file_kinds:
            if block.get(kind) is not None:
                return kind
        return None

    def key_of(self, fields: Json, name: str) -> str:
        """How these fields spell a name."""
        return spelled(fields, name) if self.either_case else name

    def mark_of(self, value: Json) -> int:
        """The breakpoint on a block or message."""
        for field in self.marker_fields:
            if field in value and (marker := value[field]):
                return TTL_MARKS.get(marker.get(self.marker_lifetime_field), MARKED)
        return UNMARKED

    def lone_text(self, value: Any) -> tuple[str, str] | None:
        """The text of a string, a plain text block or a list of one, and the path to it."""
        if type(value) is str:
            return value, ""
        step = ""
        if type(value) is list and len(value) == 1:
            value, step = value[0], "[0]"
        if type(value) is dict and self.kind_of(value) in self.text_kinds:
            text = value.get(self.text_field)
            if type(text) is str and not any(map(value.get, self.text_extras)):
                return text, f"{step}.{self.text_field}"
        return None

    def canonical(self, value: Any, *, nested: bool = False) -> Any:
        """A value without what providers ignore: markers, nulls, the order of the API's fields."""
        if type(value) is list:
            text = self.lone_text(value)
            return text[0] if text else [self.canonical(item, nested=True) for item in value]
        if type(value) is not dict:
            return value
        if self.either_case:
            value = {camel_case(key): item for key, item in value.items()}
        fields = {}
        for key in sorted(value):
            item = value[key]
            if item is None or key in self.unrendered or (not nested and key in self.bookkeeping):
                continue
            as_sent = type(item) is str or key in self.user_json
            fields[key] = item if as_sent else self.canonical(item, nested=True)
        return fields

    def without_credentials(self, decoded: Any) -> Any:
        """Makes a value safe to quote, in place. Messages can define MCP servers too."""
        pending = [decoded]
        while pending:
            value = pending.pop()
            if type(value) is list:
                pending += value
            elif type(value) is dict:
                for key in self.credentials:
                    value.pop(key, None)
                name = camel_case if self.either_case else str
                pending += [item for key, item in value.items() if name(key) not in self.user_json]
        return decoded

    def as_text(self, value: Any) -> str:
        text = self.lone_text(value)
        return text[0] if text else encode(value).decode()

    def pack(self, parts: list[Part], span: int = 0, salt: int = 0) -> tuple[bytes, int]:
        """The blocks' rows, and their size. The first gets `span`, and `salt` in its digest."""
        rows, total = bytearray(), 0
        for part in parts:
            value, role, form, name = part.value, part.role, part.form, part.name
            mark = (self.mark_of(value) if type(value) is dict else UNMARKED) or part.mark
            image, lead, ids = False, 0, b""
            if text := self.lone_text(value):
                data = text[0].encode()
                size = len(data)
                lead = 0 if role == USER else lead_of(part.lead or text[0])
                form = TEXT if form == OTHER else form
            else:
                rendered = self.canonical(value)
                if name and type(rendered) is dict:
                    ids = encode([rendered.pop(field, None) for field in self.id_fields])
                data = encode(rendered)
                size = len(data) + len(name or "")
                if form in (OTHER, RESULT) and type(value) is dict:
                    mark, image, size = self._with_media(value, mark, size)
                if role != USER and (known_by := part.lead or name):
                    lead = lead_of(known_by)
            identity = digest = content = xxh3_64_intdigest(data, role)
            if name:
                identity = xxh3_64_intdigest(name.encode(), form)
                digest = xxh3_64_intdigest(ids, content)
            elif role == SYSTEM:
                # With `lead`, this finds a system prompt again when either end of it holds still.
                identity = xxh3_64_intdigest(data[-_ENDING_BYTES:])
            size += _BLOCK_OVERHEAD
            digest ^= salt
            rows += ROW.pack(digest, identity, content, lead, span, size, role, form, mark, image)
            total += size
            span = salt = 0
        return bytes(rows), total

    def _with_media(self, value: Json, mark: int, size: int) -> tuple[int, bool, int]:
        """A block's mark, whether it has an image, and its size, given what it is and holds."""
        children, image = next(filter(None, map(value.get, self.nested_fields)), None), False
        for block in (value, *children) if type(children) is list else (value, children):
            if type(block) is dict:
                mark, kind = mark or self.mark_of(block), self.kind_of(block)
                image = image or kind in self.image_kinds
                if image or kind in self.file_kinds:
                    size = min(size, _MEDIA_SIZE)
        return mark, image, size


class WireBlock(Struct, frozen=True):
    """A block as it was sent, less any credentials."""

    path: str
    value: Any
    vocabulary: Vocabulary

    __repr__ = object.__repr__  # an error tracker that shows locals must not get the text

    def text(self) -> str:
        return self.vocabulary.as_text(self.value)

    def contrast(self, earlier: "WireBlock") -> Contrast:
        """Follow the API's own fields down to the first value that differs."""
        words, path, old, new = self.vocabulary, self.path, earlier.value, self.value
        step: str | int | None = None
        while True:
            old_text, new_text = words.lone_text(old), words.lone_text(new)
            if old_text and new_text:
                is_name = step == words.name_field
                return Contrast(path + new_text[1], old_text[0], new_text[0], is_name)
            step = self._first_step(old, new, nested=step is not None)
            if isinstance(step, int):
                path, old, new = f"{path}[{step}]", old[step], new[step]
            elif step is not None:
                path += f".{words.key_of(new, step)}"
                old, new = (fields.get(words.key_of(fields, step)) for fields in (old, new))
            if step is None or step in words.user_json or old is None or new is None:
                before, after = (v if v is None else words.as_text(v) for v in (old, new))
                return Contrast(path, before, after)

    def _first_step(self, old: Any, new: Any, *, nested: bool) -> str | int | None:
        """The field or index of the first difference, unless the two are best compared whole."""
        words = self.vocabulary
        if type(old) is list and type(new) is list and len(old) == len(new):
            old_items, new_items = (
                [words.as_text(words.canonical(item, nested=True)) for item in items]
                for items in (old, new)
            )
            if sorted(old_items) == sorted(new_items):
                return None
            return next(i for i, item in enumerate(old_items) if item != new_items[i])
        if type(old) is dict and type(new) is dict and words.kind_of(old) == words.kind_of(new):
            old_fields, new_fields = (words.canonical(v, nested=nested) for v in (old, new))
            for key in map(camel_case if words.either_case else str, (*new, *old)):
                before, after = old_fields.get(key), new_fields.get(key)
                # Equal values may still be written differently, as with another order of keys.
                if before != after or (type(before) is not str and encode(before) != encode(after)):
                    return key if key in words.public_fields or key in words.user_json else None
        return None
