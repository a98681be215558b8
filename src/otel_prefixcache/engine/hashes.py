"""The exported hash of each layer. All are keyed, so that no text can be guessed from one."""

import secrets
from functools import lru_cache
from hashlib import blake2b
from typing import Final

from xxhash import xxh3_64_digest

from otel_prefixcache.engine.sessions.keys import settings_digest
from otel_prefixcache.model.prompt import DIGEST_BYTES, Prompt

_PROCESS_KEY: Final = secrets.token_bytes(32)


@lru_cache(maxsize=8)
def _from_setting(hash_key: str) -> bytes:
    return blake2b(hash_key.encode()).digest()


def shared_key(hash_key: str | None, secret: bytes | None) -> bytes | None:
    """The key that other processes have too: the setting's, else the call's own secret."""
    return _from_setting(hash_key) if hash_key else secret


def layer_hashes(prompt: Prompt, key: bytes | None) -> dict[str, str]:
    """With no key, they compare only within this process."""
    hashes, start, key = {}, 0, key or _PROCESS_KEY
    for layer, stop in (
        ("tools", prompt.envelope.tool_count),
        ("system", prompt.system_end),
        ("context", min(prompt.first_reply, prompt.tail)),
        ("history", prompt.tail),
        ("tail", prompt.end),
    ):
        if stop > start:
            hashes[layer], start = _keyed(xxh3_64_digest(prompt.digests_of(start, stop)), key), stop
    if settings := settings_digest(prompt):
        hashes["settings"] = _keyed(settings.to_bytes(DIGEST_BYTES), key)
    return hashes


@lru_cache(maxsize=256)  # most layers are as they were in the last call
def _keyed(digest: bytes, key: bytes) -> str:
    return blake2b(digest, key=key, digest_size=DIGEST_BYTES).hexdigest()
