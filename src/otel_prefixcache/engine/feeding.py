"""What another store needs to feed this process's memory: the keys to fetch, and where to file."""

from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from typing import Final

from otel_prefixcache.engine.diff.blocks import count_replies, reply_start, shared_blocks
from otel_prefixcache.engine.diff.prints import print_of_text
from otel_prefixcache.engine.sessions.evidence import answer_in
from otel_prefixcache.engine.sessions.finder import Finder
from otel_prefixcache.engine.sessions.keys import (
    filing_keys,
    head_key,
    name_key,
    prefix_key,
    scope_of,
    server_key,
)
from otel_prefixcache.engine.sessions.lookalikes import find_lookalikes
from otel_prefixcache.engine.verdict.unseen import implies_held_turn
from otel_prefixcache.model.bounded import Memo
from otel_prefixcache.model.exchange import Exchange
from otel_prefixcache.model.prompt import Prompt
from otel_prefixcache.model.state import Sent, SessionState
from otel_prefixcache.store.memory import MemoryStore, is_ahead

_MOST_LEADS: Final = 4  # of a reply's blocks; it is known by its text and its first call
_NAMESAKES: Final = 4  # sessions of one name that can be found by it: the first three and the last
_MOST_NEW_PRINTS: Final = 128  # for one state; a long history met for the first time has more
_LARGEST_PRINTED: Final = 1 << 20  # bytes


class _Recording(MemoryStore):
    """An empty store that notes every key that it is asked for."""

    def __init__(self) -> None:
        super().__init__(0)
        self.asked: dict[int, None] = {}

    def branches(self, key: int, most: int = 16) -> list[int]:
        self.asked[key] = None
        return []

    def known(self, keys: Iterable[int]) -> Iterator[int]:
        self.asked.update(dict.fromkeys(keys))
        return iter(())


def likely_keys(prompt: Prompt, name: str | None) -> list[int]:
    """The few keys that nearly always find a call's previous turn."""
    scope, keys = scope_of(name), [name_key(name)] if name else []
    if prompt.server_side:
        return [server_key(prompt.envelope.conversation or prompt.envelope.continues), *keys]
    start = reply_start(prompt, prompt.open_end)
    leads = [lead ^ scope for lead in prompt.column("lead", start, prompt.open_end) if lead]
    prefix = prefix_key(prompt, start, scope)
    return [prefix, prefix ^ head_key(prompt), *leads[:_MOST_LEADS], *keys]


def all_keys(prompt: Prompt, name: str | None) -> list[int]:
    """Every key that the engine tries before it takes a call for a new session's."""
    store = _Recording()
    Finder(store).find(prompt, name)
    find_lookalikes(store, prompt, name)
    return [*store.asked, *(name_key(name, 1 + n) for n in range(_NAMESAKES) if name)]


def continues(prompt: Prompt) -> bool:
    """Whether a call implies an earlier one."""
    return prompt.has_history or prompt.server_side


def misses_no_turn(state: SessionState | None, prompt: Prompt, exchange: Exchange) -> bool:
    """Whether the state that the finder chose is that of the very turn before, if there was one."""
    if prompt.server_side:
        if prompt.envelope.conversation and exchange.ended is None:
            return False  # only the reply's counts can tell
        sent = Sent(prompt=prompt, usage=exchange.reply.first_pass or exchange.reply.usage)
        return not implies_held_turn(sent, state.latest if state else None)
    if state is None:
        return False
    old = state.latest.prompt
    if old.opening + shared_blocks(old, prompt) >= old.open_end and not old.server_side:
        return count_replies(prompt) <= count_replies(old) + 1
    return (answer_in(state, prompt) or -1) >= reply_start(prompt, prompt.open_end)


def adopt(memory: MemoryStore, states: Iterable[SessionState], until: float | None) -> None:
    """File those begun by `until`, in the order of their calls, as if they had been seen here."""
    for state in sorted(states, key=lambda each: each.latest.answered or 0):
        if until is not None and (state.latest.started or 0) > until:
            continue
        own = next(memory.states([state.branch]), None)
        newer = own if own and not is_ahead(state, own) else state
        memory.put(newer, filing_keys(newer), after=own.calls if own else None)


def refiling(state: SessionState, before: SessionState | None) -> tuple[set[int], set[int]]:
    """The keys to file a state under, and those of its branch's state `before` that can go."""
    keys = _shared_keys(state)
    if before is None:
        return keys, set()
    # Sessions that open alike share the keys of their first turns, and the last to file has them.
    outdated = _shared_keys(before) - keys if before.calls > 1 else set()
    return keys - set(before.likeness_keys), outdated


def _shared_keys(state: SessionState) -> set[int]:
    """A shared key holds only its last branch, so those that others may have too get a variant."""
    prompt, keys = state.latest.prompt, set(filing_keys(state))
    if not prompt.server_side:  # different agents can be given the same messages
        keys.add(prefix_key(prompt, prompt.end, scope_of(state.name)) ^ head_key(prompt))
    if state.name:  # an agent and its sub-agents have one name
        keys.add(name_key(state.name, 1 + min(state.session.ordinal - 1, _NAMESAKES - 1)))
    return keys


class Prints:
    """Makes the prints of blocks, and remembers them, since most blocks are sent again."""

    def __init__(self, memory: int) -> None:
        self._known: Memo[int, bytes] = Memo(memory)

    def printer(self, before: SessionState | None) -> Callable[[Prompt, range], list[bytes]]:
        """For the state that follows `before`."""
        inherited = _unmarked_prints(before.latest.prompt) if before else {}
        allowance = _MOST_NEW_PRINTS

        def print_of(prompt: Prompt, index: int, digest: int) -> bytes:
            nonlocal allowance
            key = digest ^ prompt.marks[index]
            if known := inherited.get(digest) or self._known.get(key):
                return known
            if not (prompt.source and allowance) or prompt.row(index).size > _LARGEST_PRINTED:
                return (prompt.prints or {}).get(digest, b"")
            allowance -= 1
            made = print_of_text(prompt.source.block(index).text())
            self._known.put(key, made, len(made))
            return made

        def prints_of(prompt: Prompt, blocks: range) -> list[bytes]:
            digests = prompt.column("digest", blocks.start, blocks.stop)
            return [print_of(prompt, *block) for block in zip(blocks, digests, strict=True)]

        return prints_of


def _unmarked_prints(prompt: Prompt) -> dict[int, bytes]:
    """A block's text may show its marker, and then changes when the marker moves on."""
    marked = set(compress(prompt.column("digest"), prompt.marks))
    return {digest: each for digest, each in (prompt.prints or {}).items() if digest not in marked}
