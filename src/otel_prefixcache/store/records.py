"""A session's state as bytes, with its prompts' rows cut into pages.

A turn seldom changes more than the last rows. So a writer sends only the pages that are new, and
a reader fetches only those that its own request does not hold.
"""

import zlib
from collections.abc import Callable, Mapping
from typing import Final

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from otel_prefixcache.model.prompt import ROLES, ROW_BYTES, Prompt, column
from otel_prefixcache.model.state import SessionState

PAGE_ROWS: Final = 32
_UNSETTLED_ROWS: Final = 6  # at the end, where markers and volatile tails come and go
_PAGE_BYTES: Final = PAGE_ROWS * ROW_BYTES

# Gives the print of each of these blocks of a prompt, or no bytes where it has none.
Printer = Callable[[Prompt, range], list[bytes]]


class Page(Struct, frozen=True, array_like=True, gc=False):
    rows: bytes
    prints: list[bytes] = []  # one for each row, or none at all


class _Rows(Struct, frozen=True, array_like=True, gc=False):
    pages: list[int]
    rest: Page
    envelope_bytes: int


class Record(Struct, frozen=True, array_like=True, gc=False):
    state: SessionState  # its prompts have no rows
    rows: list[_Rows]  # of its latest prompt, then of its whole one

    @property
    def pages(self) -> set[int]:
        return {page for each in self.rows for page in each.pages}

    def with_pages(self, pages: Mapping[int, Page]) -> SessionState:
        pairs = zip(_prompts(self.state), self.rows, strict=True)
        filled = [_filled(prompt, rows, pages) for prompt, rows in pairs]
        return _with_prompts(self.state, filled)


_decode_record: Final = msgpack.Decoder(Record).decode
_decode_page: Final = msgpack.Decoder(Page).decode


def pages_in(prompt: Prompt) -> dict[int, Page]:
    """By the hash of their rows, with no prints."""
    return {xxh3_64_intdigest(rows): Page(rows) for rows in _cut(prompt)}


def encode(
    state: SessionState, stored: set[int], printer: Printer
) -> tuple[bytes, dict[int, bytes | None]]:
    """The record, and each of its pages: None for one that is `stored` already."""
    all_rows, pages = [], dict[int, bytes | None]()
    for prompt in _prompts(state):
        cut = _cut(prompt)
        ids = list(map(xxh3_64_intdigest, cut))
        last = range(len(cut) * PAGE_ROWS, prompt.end)
        rest = Page(prompt.rows[len(cut) * _PAGE_BYTES :], printer(prompt, last))
        all_rows.append(_Rows(ids, rest, len(prompt.envelope.rows)))
        for number, (page, rows) in enumerate(zip(ids, cut, strict=True)):
            blocks = range(number * PAGE_ROWS, (number + 1) * PAGE_ROWS)
            is_new = page not in stored
            pages[page] = msgpack.encode(Page(rows, printer(prompt, blocks))) if is_new else None
    bare = _with_prompts(state, [_emptied(prompt) for prompt in _prompts(state)])
    return zlib.compress(msgpack.encode(Record(bare, all_rows)), 1), pages


def decode_record(data: bytes | None) -> Record | None:
    try:
        return _decode_record(zlib.decompress(data)) if data else None
    except (DecodeError, zlib.error):
        return None


def decode_page(data: bytes | None) -> Page | None:
    try:
        return _decode_page(data) if data else None
    except DecodeError:
        return None


def _cut(prompt: Prompt) -> list[bytes]:
    count = max(0, prompt.end - _UNSETTLED_ROWS) // PAGE_ROWS
    return [prompt.rows[n * _PAGE_BYTES : (n + 1) * _PAGE_BYTES] for n in range(count)]


def _prompts(state: SessionState) -> list[Prompt]:
    return [state.latest.prompt, *([state.whole] if state.whole else [])]


def _with_prompts(state: SessionState, prompts: list[Prompt]) -> SessionState:
    latest, *whole = prompts
    return replace(
        state, latest=replace(state.latest, prompt=latest), whole=next(iter(whole), None)
    )


def _emptied(prompt: Prompt) -> Prompt:
    envelope = replace(prompt.envelope, rows=b"")
    return replace(
        prompt, envelope=envelope, rows=b"", digests=b"", roles=b"", source=None, prints=None
    )


def _filled(prompt: Prompt, layout: _Rows, pages: Mapping[int, Page]) -> Prompt:
    parts = [*(pages[page] for page in layout.pages), layout.rest]
    rows = b"".join([part.rows for part in parts])
    prints = {
        digest: each
        for part in parts
        if part.prints
        for digest, each in zip(column(part.rows, "digest"), part.prints, strict=True)
        if each
    }
    return replace(
        prompt,
        envelope=replace(prompt.envelope, rows=rows[: layout.envelope_bytes]),
        rows=rows,
        digests=column(rows, "digest").tobytes(),
        roles=rows[ROLES],
        prints=prints,
    )
