"""Recognises a reply that comes back inside a later prompt's text, as a summary or transcript."""

import re
from typing import Final

from xxhash import xxh3_64_intdigest

from otel_prefixcache.engine.diff.changes import common_prefix, common_suffix
from otel_prefixcache.engine.diff.stretches import shared_text, texts_at
from otel_prefixcache.engine.sessions.keys import server_key
from otel_prefixcache.model.prompt import DIGEST_BYTES, Prompt, lead_of
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.model.state import ReplyPrint, SessionState

_RANDOM_ID: Final = 12  # characters; some servers count their call ids from zero in every session
_SHORTEST_PROSE: Final = 20  # characters; a reply like "Done." turns up anywhere
_PRINTED: Final = 160  # characters of a reply
_SEARCHED: Final = 2000  # characters of a prompt, wherever a reply is sought
_SHORTEST_ENTRY: Final = 40  # characters that a transcript grows by; fewer are an edit
# Long runs are cut, since some scripts have no spaces.
_WORD: Final = re.compile(rb"[a-z0-9\x80-\xff]{1,24}")


def print_of(reply: Reply, prompt: Prompt) -> ReplyPrint:
    call_id, history_id = reply.call_id, prompt.envelope.conversation or reply.id
    return ReplyPrint(
        leads=tuple([lead_of(text) for text in (call_id, reply.lead) if text]),
        unique_lead=lead_of(call_id) if call_id and len(call_id) >= _RANDOM_ID else None,
        phrases=tuple(
            _phrases(reply.lead[:_PRINTED]) if len(reply.lead) >= _SHORTEST_PROSE else ()
        ),
        calls_tool=bool(call_id),
        history_key=server_key(history_id) if prompt.envelope.traits.keeps_history else None,
    )


def phrases_in(text: str) -> set[int]:
    return set(_phrases(text[:_SEARCHED]))


def is_quoted(reply: ReplyPrint, phrases: set[int]) -> bool:
    """Half of its phrases are enough, since it may have been trimmed or lightly reworded."""
    return 2 * sum(phrase in phrases for phrase in reply.phrases) >= len(reply.phrases) > 0


def grows_in_one_block(state: SessionState, prompt: Prompt) -> bool:
    """Whether this is the state's latest prompt, with its transcript longer by a turn."""
    old = state.latest.prompt
    if old.roles != prompt.roles:
        return False
    texts = texts_at(old, prompt, common_prefix(old.digests, prompt.digests) // DIGEST_BYTES)
    if texts is None:
        return False
    before, after = texts
    start = common_prefix(before, after)
    only_added = start + common_suffix(before, after, min(map(len, texts)) - start) == len(before)
    if only_added and start >= _SHORTEST_ENTRY and len(after) - len(before) >= _SHORTEST_ENTRY:
        return True
    kept_start = start >= max(_SHORTEST_ENTRY, len(before) // 4)
    if not (kept_start or sum(shared_text(before, after)) >= max(_SEARCHED, len(before)) // 2):
        return False  # another task, which may quote this one's result
    # The reply follows what was kept, or ends a transcript that has something volatile above it.
    start = max(0, start - _SHORTEST_ENTRY)
    return bool(state.reply.phrases) and any(
        is_quoted(state.reply, phrases_in(after[place]))
        and not is_quoted(state.reply, phrases_in(before[place]))
        for place in (slice(start, start + _SEARCHED), slice(-_SEARCHED, None))
    )


def _phrases(text: str) -> list[int]:
    """A hash for each three words in a row."""
    words = list(map(xxh3_64_intdigest, _WORD.findall(text.lower().encode())))
    return [a ^ b >> 1 ^ c >> 2 for a, b, c in zip(words, words[1:], words[2:], strict=False)]
