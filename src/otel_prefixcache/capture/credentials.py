"""Derives the secret that keys a call's hashes from the provider key that the call carries.

Every worker of a service has the same key, so their hashes compare with no set-up. The key must
last, or they would soon stop comparing, and be random, or a guess at it could be checked.
"""

import re
from functools import lru_cache
from hashlib import blake2b
from itertools import pairwise
from typing import Final

from otel_prefixcache.wire.headers import REQUEST_HEADERS

KEY_HEADERS: Final = frozenset((b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key"))
WANTED_HEADERS: Final = KEY_HEADERS | REQUEST_HEADERS  # all that is read of a live request's

# No dots or spaces, which rules out JWTs, Google's access tokens, SigV4 and Basic.
_KEY: Final = re.compile(rb"(?:bearer +)?([\w+/=-]{24,512})", re.IGNORECASE)
# Anthropic's OAuth tokens, Bedrock's short-term keys, OpenAI's client secrets, GitHub's app tokens.
_SHORT_LIVED: Final = (b"sk-ant-oat", b"bedrock-api-key-", b"ek_", b"ghs_", b"ghu_", b"eyJ")
# A digit beside a letter, or capitals in the middle of a word.
_MIXING: Final = re.compile(rb"\d(?=[A-Za-z])|[A-Za-z](?=\d)|[a-z](?=[A-Z]{2})")
_LEAST_MIXING: Final = 4
_LEAST_IRREGULAR_PAIRS: Final = 16


def secret_of(headers: dict[bytes, bytes]) -> bytes | None:
    """`headers` are by lower-case name. None unless one holds a long-lived, random key."""
    for name, value in headers.items():
        if name in KEY_HEADERS and (secret := _derive(value)):
            return secret
    return None


@lru_cache(maxsize=256)
def _derive(header: bytes) -> bytes | None:
    found = _KEY.fullmatch(header.strip())
    if found is None or found[1].startswith(_SHORT_LIVED) or not _looks_random(found[1]):
        return None
    return blake2b(found[1], digest_size=32, person=b"prefixcache.hash").digest()


def _looks_random(key: bytes) -> bool:
    """People make up keys from words, repeats, and runs such as 1234, abcd and a1b2c3."""
    if len(_MIXING.findall(key)) < _LEAST_MIXING:
        return False
    irregular = {
        (first, second)
        for before, (first, second) in zip(key, pairwise(key[1:]), strict=False)
        if second - first not in (0, 1) and second - before != 1
    }
    return len(irregular) >= _LEAST_IRREGULAR_PAIRS
