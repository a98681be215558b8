"""The hashes that lines are filed under. A `scope` keeps those of each named session apart."""

from typing import Final

from xxhash import xxh3_64_intdigest

from otel_prefixcache.engine.diff.blocks import question
from otel_prefixcache.model.prompt import DIGEST_BYTES, Prompt, lead_of
from otel_prefixcache.model.reply import Reply

_ROOT, _NAMED, _SERVER, _SHAPE = range(1, 5)
_SCOPE_MASK: Final = (1 << 48) - 1


def scope_of(name: str | None) -> int:
    return hash(name) & _SCOPE_MASK if name else 0


def head_key(prompt: Prompt, blocks: int = 0) -> int:
    """The model and exact head, and the first `blocks` of the conversation."""
    return xxh3_64_intdigest(prompt.digests_of(0, prompt.opening + blocks)) ^ hash(prompt.model)


def shape_keys(prompt: Prompt) -> list[int]:
    """Parts of a head, of which one is likely to hold still when another changes."""
    tools, opening = prompt.envelope.tool_count, prompt.opening
    parts = [sum(prompt.column("identity", 0, tools))]
    if opening > tools:
        parts += [prompt.row(tools).lead, prompt.row(opening - 1).identity]
    return [hash((_SHAPE, prompt.model, part)) for part in parts]


def name_key(name: str, head: int = 0) -> int:
    return hash((_NAMED, name, head))


def server_key(history_id: str | None) -> int:
    """The id of a response or conversation whose history the server holds."""
    return hash((_SERVER, history_id))


def prefix_key(prompt: Prompt, stop: int, scope: int) -> int:
    """The conversation up to block `stop`, whatever the head."""
    digests = prompt.digests[prompt.opening * DIGEST_BYTES : stop * DIGEST_BYTES]
    return xxh3_64_intdigest(digests, scope)


def root_key(prompt: Prompt, scope: int) -> int:
    """The opener and the first reply, which a rewind of any depth keeps."""
    return prefix_key(prompt, prompt.first_reply + 1, scope + _ROOT)


def reply_leads(reply: Reply) -> tuple[int, ...]:
    return tuple([lead_of(text) for text in (reply.call_id, reply.lead) if text])


def history_keys(prompt: Prompt, reply: Reply, leads: tuple[int, ...], scope: int) -> set[int]:
    """What the next call may look this one up by. `leads` are the reply's."""
    end, open_end = prompt.end, prompt.open_end
    keys = {lead ^ scope for lead in leads}
    if prompt.api != "chat":
        keys.add(server_key(prompt.envelope.conversation or reply.id))
    if end == prompt.opening:
        return keys
    if prompt.server_side:
        keys.add(prompt.hashes(end - 1)[1] ^ scope)  # for a replay of the whole history
        return keys
    # The next call keeps all of this one, or all but a volatile tail.
    least = max(open_end, prompt.opening + 1)
    for stop in {end, end - 1, prompt.tail, least}:
        if stop >= least:
            keys.add(prefix_key(prompt, stop, scope))
    # These find it again when older messages have changed.
    if open_end < end:
        digest, identity = prompt.hashes(question(prompt))
        keys.update((identity ^ scope, digest ^ scope))
    if prompt.has_history:
        keys.update((prompt.hashes(open_end - 1)[1] ^ scope, root_key(prompt, scope)))
    return keys
