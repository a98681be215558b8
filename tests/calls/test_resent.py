"""An attempt that reached the provider writes to its cache, though its caller got an error."""

import anthropic
import httpx2
import pytest

from otel_prefixcache.testing import SimulatedProvider
from tests.calls.harness import instrumented
from tests.support.providers import mock_http


def second_turn(second_system, *, reaches, retried_by):
    provider = SimulatedProvider()
    inner, attempts = provider.transport("anthropic"), []

    def answer(request):
        attempts.append(request)
        if len(attempts) != 2:
            return inner.handle_request(request)
        if reaches:
            inner.handle_request(request).read()
        return httpx2.Response(504, json={}, headers={"retry-after-ms": "1"})

    client = provider.anthropic(http_client=mock_http(answer), max_retries=int(retried_by == "sdk"))
    history = []

    def ask(system):
        return client.messages.create(
            model="claude-sonnet-4-6",
            max_tokens=99,
            cache_control={"type": "ephemeral"},
            system=system + "Be brief. " * 2000,
            messages=history,
        )

    with instrumented(clock=provider.clock.now) as recording:
        for system in ("It is 12:00:01. ", second_system):
            history.append({"role": "user", "content": "Go on. " * 50})
            try:
                reply = ask(system)
            except anthropic.InternalServerError:
                reply = ask(system)
            history.append({"role": "assistant", "content": reply.content[0].text})
    attributes = recording.spans[-1].attributes
    return attributes["prefixcache.outcome"], attributes.get("prefixcache.miss.cause")


@pytest.mark.parametrize("retried_by", ["sdk", "program"])
@pytest.mark.parametrize(
    ("system", "reaches", "expected"),
    [
        ("It is 12:00:02. ", True, ("unreported", "system_changed")),
        ("It is 12:00:02. ", False, ("miss", "system_changed")),
        ("It is 12:00:01. ", True, ("hit", None)),
        ("It is 12:00:01. ", False, ("hit", None)),
    ],
)
def test_reading_its_own_first_attempt_is_no_hit(system, reaches, expected, retried_by):
    assert second_turn(system, reaches=reaches, retried_by=retried_by) == expected
