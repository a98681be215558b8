"""The hashes that states are filed under. They are the same in every process.

A `scope` keeps those of each named session apart.
"""

from functools import lru_cache
from typing import Final

from xxhash import xxh3_64_intdigest

from otel_prefixcache.engine.diff.blocks import question
from otel_prefixcache.model.prompt import CALL, Prompt, column
from otel_prefixcache.model.state import SessionState

# Added to a seed, these keep each kind of key apart from the others.
_ROOT, _NAMED, _SERVER, _SHAPE, _CONTENT, _PROSE, _FRAME = range(1, 8)
_SEED_MASK: Final = (1 << 48) - 1


@lru_cache(maxsize=1024)
def scope_of(name: str | None) -> int:
    return xxh3_64_intdigest(name.encode(errors="replace")) & _SEED_MASK if name else 0


def _mixed(kind: int, *numbers: int) -> int:
    return xxh3_64_intdigest(b"%r" % (numbers,), kind)


def settings_digest(prompt: Prompt) -> int:
    """Of what every server makes part of the prefix. 0 if there is nothing."""
    betas, digest = prompt.route.betas, prompt.envelope.digest
    return (
        xxh3_64_intdigest(",".join(sorted(betas.split(","))).encode(), digest) if betas else digest
    )


def head_key(prompt: Prompt, blocks: int = 0) -> int:
    """The model and exact head, and the first `blocks` of the conversation."""
    return xxh3_64_intdigest(prompt.digests_of(0, prompt.opening + blocks), scope_of(prompt.model))


def frame_key(prompt: Prompt) -> int:
    """All that stands ahead of the conversation: the model, endpoint, head and settings."""
    place = scope_of(prompt.route.endpoint) + _FRAME
    return (
        head_key(prompt)
        ^ xxh3_64_intdigest(prompt.route.workspace or b"", place)
        ^ settings_digest(prompt)
    )


def _system_ends(prompt: Prompt) -> list[int]:
    """Hashes of each end of the system prompt, of which one may hold still when the other moves."""
    tools, opening = prompt.envelope.tool_count, prompt.opening
    return [prompt.row(tools).lead, prompt.row(opening - 1).identity] if opening > tools else []


def shape_keys(prompt: Prompt) -> list[int]:
    """Parts of a head, of which one is likely to hold still when another changes."""
    tool_names = sum(prompt.column("identity", 0, prompt.envelope.tool_count))
    model = scope_of(prompt.model)
    return [_mixed(_SHAPE, model, part) for part in (tool_names, *_system_ends(prompt))]


def prose_keys(prompt: Prompt, scope: int) -> list[int]:
    """For this agent's replies in prose, any of which may come back as a summary."""
    return [part ^ (scope + _PROSE) for part in _system_ends(prompt) or [0]]


def name_key(name: str, head: int = 0) -> int:
    return _mixed(_NAMED, scope_of(name), head)


def server_key(history_id: str | None) -> int:
    """The id of a response or conversation whose history the server holds."""
    return xxh3_64_intdigest((history_id or "").encode(), _SERVER)


def prefix_key(prompt: Prompt, stop: int, scope: int) -> int:
    """The conversation up to block `stop`, whatever the head."""
    return xxh3_64_intdigest(prompt.digests_of(prompt.opening, stop), scope)


def content_key(prompt: Prompt, stop: int, scope: int) -> int:
    """The same, whatever the ids of its tool calls."""
    contents = column(prompt.rows, "content")[prompt.opening : stop]
    return xxh3_64_intdigest(contents.tobytes(), scope + _CONTENT)


def root_key(prompt: Prompt, scope: int) -> int:
    """The opener and the first reply, which a rewind of any depth keeps."""
    return prefix_key(prompt, prompt.first_reply + 1, scope + _ROOT)


def filing_keys(state: SessionState) -> list[int]:
    """All that a later call may look this state up by."""
    prompt, reply, scope = state.latest.prompt, state.reply, scope_of(state.name)
    head = head_key(prompt)
    keys = [state.session.key, head, state.frames[-1], *state.likeness_keys]
    keys += [lead ^ scope for lead in reply.leads]
    if state.name:
        keys += (name_key(state.name), name_key(state.name, head))
    if state.calls == 1:
        keys.append(head_key(prompt, 1))
    if reply.history_key:
        keys.append(reply.history_key)
    if prompt.end == prompt.opening:
        return keys
    if prompt.server_side:
        return [*keys, prompt.row(prompt.end - 1).identity ^ scope]  # for a replay of it all
    if reply.phrases and prompt.has_history and not reply.calls_tool:
        keys += prose_keys(prompt, scope)
    return keys + _history_keys(prompt, scope)


def _history_keys(prompt: Prompt, scope: int) -> list[int]:
    end, open_end = prompt.end, prompt.open_end
    # The next call keeps all of this one, or all but a volatile tail.
    least = max(open_end, prompt.opening + 1)
    stops = {end, end - 1, prompt.tail, least}
    keys = [prefix_key(prompt, stop, scope) for stop in stops if stop >= least]
    # These find it again when older messages have changed.
    if open_end < end:
        asked = prompt.row(question(prompt))
        keys += (asked.identity ^ scope, asked.digest ^ scope)
    if prompt.has_history:
        last = prompt.row(open_end - 1)
        keys += (last.identity ^ scope, root_key(prompt, scope))
        if CALL in prompt.forms():
            keys.append(content_key(prompt, open_end + 1, scope))
    return keys
