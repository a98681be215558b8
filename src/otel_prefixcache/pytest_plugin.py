"""The `prefixcache` fixture. pytest loads this for everyone, so it imports nothing of ours."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from otel_prefixcache.testing.guard import PrefixGuard


@pytest.fixture
def prefixcache() -> Iterator["PrefixGuard"]:
    """Watches the test's model calls. End with `prefixcache.assert_stable()`."""
    from otel_prefixcache.testing.guard import PrefixGuard

    with PrefixGuard() as guard:
        yield guard
