"""What is worked out for one call is shared within it, and kept by nothing afterwards."""

import weakref

from otel_prefixcache.model.scratch import Scratch, once_per_call


@once_per_call
def words(text):
    return set(text.split())


def test_a_result_is_shared_only_within_one_call():
    assert words("a b") is not words("a b")
    with Scratch():
        first = words("a b")
        with Scratch():  # as when a dropped stream is judged in the middle of another call
            assert words("a b") is not first
        assert words("a b") is first
        assert words("c") == {"c"}
    kept = weakref.ref(first)
    del first
    assert kept() is None
