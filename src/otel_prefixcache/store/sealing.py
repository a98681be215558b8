"""Keys every name and encrypts every value that goes to a shared store.

A state's hashes are not keyed, so whoever could read them could test a guess at a prompt.
"""

import os
import sys
from functools import lru_cache
from hashlib import blake2b
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from otel_prefixcache.model.prompt import ROW
from otel_prefixcache.model.state import STATE_VERSION

PREFIX: Final = b"prefixcache:"
_LAYOUT_VERSION: Final = 1  # raise it when anything in this package is stored differently
_NONCE_BYTES: Final = 12
_NAME_BYTES: Final = 10


class Seal:
    """Another version derives other keys, so it never so much as finds this one's values."""

    def __init__(self, shared_key: bytes) -> None:
        version = f"{STATE_VERSION} {_LAYOUT_VERSION} {ROW.format} {sys.byteorder}"
        keys = blake2b(version.encode(), key=shared_key, person=b"prefixcache.seal").digest()
        self._namer = blake2b(key=keys[:32], digest_size=_NAME_BYTES)
        self._cipher = AESGCM(keys[32:])

    def name(self, kind: bytes, number: int) -> bytes:
        namer = self._namer.copy()
        namer.update(b"%b%d" % (kind, number))
        return PREFIX + namer.hexdigest().encode()

    def close(self, value: bytes, place: bytes) -> bytes:
        """It can be opened only as the value of this `place`."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, value, place)

    def open(self, sealed: bytes | None, place: bytes) -> bytes | None:
        """None for a value that is missing, damaged or someone else's."""
        if not sealed:
            return None
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], place)
        except (InvalidTag, ValueError):
            return None


@lru_cache(maxsize=64)
def seal_for(shared_key: bytes) -> Seal:
    return Seal(shared_key)
