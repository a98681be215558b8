"""Run one scenario without the instrumentation and with it, and hold the two to be the same."""

import asyncio
import re

from tests.calls.harness import instrumented

# They differ between any two requests.
VARYING = {"x-amz-date", "authorization", "amz-sdk-invocation-id", "amz-sdk-request"}


def outcome_of(scenario, after=lambda: None):
    async def main():
        try:
            outcome = await scenario()
        except (Exception, asyncio.CancelledError) as error:
            outcome = error
        after()
        return outcome

    return asyncio.run(main())


def described(outcome):
    if isinstance(outcome, BaseException):
        return type(outcome), re.sub(r"0x\w+|time taken=[\d.]+", "", str(outcome))
    return outcome


def sent(server):
    return [
        (path, {k: v for k, v in headers.items() if k.lower() not in VARYING}, body)
        for path, headers, body in server.requests
    ]


def compare(server, scenario, *answers, calls=1, fails=False):
    """Check that the caller and the provider see no difference, and return the recording."""
    server.script(*answers)
    bare, requests = outcome_of(scenario), sent(server)
    if isinstance(bare, BaseException) and not fails:
        raise bare
    assert isinstance(bare, BaseException) == fails
    server.script(*answers)
    with instrumented() as recording:
        ended = []
        traced = outcome_of(scenario, lambda: ended.extend(recording.spans))
        if isinstance(traced, BaseException) and type(traced) is not type(bare):
            raise traced
    assert described(traced) == described(bare)
    assert sent(server) == requests
    assert recording.started == len(ended) == recording.total("prefixcache.turns") == calls
    recording.outcome = bare
    return recording


def assert_three_turns(recording, provider, clock):
    """The later two hit, unless the system prompt tells the time. The counts are the provider's."""
    found = [(t["outcome"], t.get("miss.cause"), t.get("miss.change")) for t in recording.turns]
    later = ("miss", "system_changed", "timestamp") if clock else ("hit", None, None)
    assert found == [("cold", None, None), later, later]
    read = [(t["tokens.input"], t["tokens.cache_read"]) for t in recording.turns]
    assert read == [(call.input_tokens, call.cache_read) for call in provider.calls]
