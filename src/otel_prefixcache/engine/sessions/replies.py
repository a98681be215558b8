"""Recognises a reply that comes back inside a later prompt's text, as a summary or transcript."""

import re
from typing import Final

from xxhash import xxh3_64_intdigest

from otel_prefixcache.engine.sessions.keys import server_key
from otel_prefixcache.model.prompt import Prompt, lead_of
from otel_prefixcache.model.reply import Reply
from otel_prefixcache.model.scratch import once_per_call
from otel_prefixcache.model.state import ReplyPrint

_RANDOM_ID: Final = 12  # characters; some servers count their call ids from zero in every session
_SHORTEST_PROSE: Final = 20  # characters; a reply like "Done." turns up anywhere
_PRINTED: Final = 160  # characters of a reply
SEARCHED: Final = 2000  # characters of a prompt, wherever a reply is sought
SUMMARY_BLOCKS: Final = 3  # a summary is sought in this many opening blocks
_OWN_PHRASES: Final = 12  # a reply with fewer may be one of a few stock answers
_FEW_PHRASES: Final = 6  # that are left of a reply after light rewording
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
    return _distinct_phrases(text[:SEARCHED])


@once_per_call
def _distinct_phrases(text: str) -> set[int]:
    return set(_phrases(text))


def is_quoted(reply: ReplyPrint, phrases: set[int], *, loosely: bool = False) -> bool:
    """Half of its phrases are enough, since it may have been trimmed. `loosely`, a few are."""
    found = sum(map(phrases.__contains__, reply.phrases))
    return 2 * found >= len(reply.phrases) > 0 or (loosely and found >= _FEW_PHRASES)


def is_repeated(reply: ReplyPrint, text: str, *, trimmed: bool = False) -> bool:
    """Word for word unless it may be `trimmed`, and too long for a stock answer."""
    whole = reply.phrases[:-1]  # the last word may have been cut
    if len(whole) < _OWN_PHRASES:
        return False
    return is_quoted(reply, phrases_in(text)) if trimmed else phrases_in(text).issuperset(whole)


def _phrases(text: str) -> list[int]:
    """A hash for each three words in a row."""
    words = _WORD.findall(text.lower().encode())
    threes = zip(words, words[1:], words[2:], strict=False)
    return list(map(xxh3_64_intdigest, map(b" ".join, threes)))
