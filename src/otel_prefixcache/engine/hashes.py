"""The exported hash of each layer."""

from functools import lru_cache
from hashlib import blake2b

from xxhash import xxh3_64_digest

from otel_prefixcache.model.prompt import DIGEST_BYTES, Prompt


class Fingerprinter:
    """Keys the hashes, so that a short text cannot be guessed from its hash.

    With no shared key, tools and system go unkeyed, to compare across processes.
    """

    def __init__(self, shared_key: str | None, process_key: bytes) -> None:
        key = blake2b(shared_key.encode()).digest() if shared_key else process_key
        self._keyed_state = blake2b(key=key, digest_size=DIGEST_BYTES)
        self._steady = lru_cache(maxsize=1024)(self._keyed)  # for layers that seldom change
        self._head = self._steady if shared_key else bytes.hex

    def _keyed(self, digest: bytes) -> str:
        state = self._keyed_state.copy()
        state.update(digest)
        return state.hexdigest()

    def hashes(self, prompt: Prompt) -> dict[str, str]:
        digests, tail = prompt.digests, prompt.tail
        hashes, start = {}, 0
        for layer, stop, export in (
            ("tools", prompt.envelope.tool_count, self._head),
            ("system", prompt.system_end, self._head),
            ("context", min(prompt.first_reply, tail), self._steady),
            ("history", tail, self._keyed),
            ("tail", prompt.end, self._keyed),
        ):
            if stop > start:
                layer_digests = digests[start * DIGEST_BYTES : stop * DIGEST_BYTES]
                hashes[layer], start = export(xxh3_64_digest(layer_digests)), stop
        settings, betas = prompt.envelope.settings, prompt.route.betas
        if settings or betas:
            described = repr((settings, sorted((betas or "").split(","))))
            hashes["settings"] = self._steady(xxh3_64_digest(described.encode()))
        return hashes
