import itertools

import pytest
from msgspec.structs import replace

from otel_prefixcache.cli.proxy import pairing
from otel_prefixcache.cli.run.analysis import Analysis
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.model.exchange import Exchange, Server
from otel_prefixcache.settings import Settings

PROXIED = Exchange(api="chat", server=Server("deepseek"), request=b'{"messages": []}')
HOOKED = replace(PROXIED, server=Server("openai", "127.0.0.1", 7), session_name="named")


def judged(*arrivals):
    analysis = Analysis(Settings())
    pairs = pairing.Pairing(analysis)
    pairs.ports = {7}
    for each in arrivals:
        if each.session_name:
            pairs.from_hook(Event(exchange=each))
        else:
            pairs.from_proxy(each)
    pairs.close()
    return [(turn.server.provider, turn.conversation_id) for turn in analysis.finish().calls]


@pytest.mark.parametrize("arrivals", list(itertools.permutations([HOOKED, PROXIED] * 2))[::5])
def test_equal_calls_count_once_each_in_any_order(arrivals, monkeypatch):
    assert judged(*arrivals) == [("deepseek", "named")] * 2
    monkeypatch.setattr(pairing, "_MOST_WAITING_BYTES", 0)
    assert len(judged(*arrivals)) == 2


def test_an_sdks_retries_are_one_call():
    failed = replace(PROXIED, error="529")
    retried = replace(HOOKED, resends=2)
    assert judged(failed, failed, PROXIED, retried) == [("deepseek", "named")]
    assert judged(failed, failed, retried, PROXIED) == [("deepseek", "named")]


def test_calls_that_only_one_side_saw_are_kept():
    direct = replace(HOOKED, server=Server("openai", "127.0.0.1", 8))
    assert sorted(judged(PROXIED, direct)) == [("deepseek", None), ("openai", "named")]
