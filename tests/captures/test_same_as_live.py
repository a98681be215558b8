"""One run over loopback HTTP, seen live, by vcrpy itself and as a HAR."""

import json
import time

import anthropic
import openai
import pytest
import vcr

from otel_prefixcache.cli.run.analysis import Analysis
from otel_prefixcache.cli.run.events import Event
from otel_prefixcache.cli.run.watch import watch
from otel_prefixcache.report.summary import summarise
from otel_prefixcache.settings import Settings
from tests.captures.recorders import KEY, causes, har, outline, play, recording_client
from tests.support.agents import FLAVOURS, Agent
from tests.support.providers import instant_provider


@pytest.mark.parametrize("flavour", FLAVOURS[:3], ids=str)
@pytest.mark.parametrize(("stream", "serializer"), [(True, "yaml"), (False, "json")])
def test_a_captured_run_gives_the_findings_of_the_live_one(report, flavour, stream, serializer):
    provider = instant_provider()
    analysis, calls, cassette = Analysis(Settings()), [], report.folder / "cassette"
    agent = Agent(provider, flavour, stream=stream)
    stop = watch(lambda seen: analysis.take(Event.of(seen)))
    try:
        with provider.serve() as url, vcr.use_cassette(cassette, serializer=serializer):
            if flavour.api == "messages":
                http = recording_client("anthropic", None, calls, time.time)
                agent.client = anthropic.Anthropic(base_url=url, api_key=KEY, http_client=http)
            else:
                http = recording_client("openai", None, calls, time.time)
                agent.client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, http_client=http)
            expected = play(agent, "system_time", "schema_keys", "window_slides")
    finally:
        stop()
    live = json.loads(b"".join(summarise(analysis.finish(), Settings()).json_pieces()))
    assert causes(live) == expected
    assert outline(report.json(cassette.read_bytes())) == outline(live)
    assert outline(report.json(har(calls))) == outline(live)
