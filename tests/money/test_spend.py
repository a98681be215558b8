"""Money on spans and in metrics, through the real SDK."""

import json
import sys

import pytest

import otel_prefixcache
from otel_prefixcache.testing import SimulatedProvider
from tests.support.programs import run

# One dollar for each plain or written token, and nothing for the others.
BY_THE_TOKEN = {"claude-*": {"input": 1e6, "output": 0, "cache_read": 0}}
SHORT_SCRIPT = """
import sys
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from otel_prefixcache import PrefixCacheInstrumentor
from otel_prefixcache.testing import SimulatedProvider

provider = MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter())])
PrefixCacheInstrumentor().instrument(meter_provider=provider)
simulated = SimulatedProvider()
client = simulated.openai()
usage = client.responses.create(model="gpt-4o", input="word " * 4000).usage
print(usage.input_tokens, usage.output_tokens, file=sys.stderr)
"""


def converse(provider, model, turns, system=lambda turn: "Be brief."):
    client, history = provider.anthropic(), []
    for turn in range(turns):
        history.append({"role": "user", "content": f"{len(provider.calls)} " + "word " * 4000})
        reply = client.messages.create(
            model=model,
            max_tokens=50,
            system=system(turn),
            messages=history,
            cache_control={"type": "ephemeral"},
        )
        history.append({"role": "assistant", "content": reply.content[0].text})
    return sum(call.input_tokens - call.cache_read for call in list(provider.calls)[-turns:])


def test_cost_and_waste_reach_spans_and_metrics(telemetry):
    telemetry.instrument(prices=BY_THE_TOKEN)
    provider = SimulatedProvider()
    billed = converse(provider, "claude-sonnet-4-6", 3, lambda turn: f"It is 09:0{turn}.")
    wasted = [None, *(call.input_tokens for call in list(provider.calls)[:2])]
    assert sum(turn["cost.usd"] for turn in telemetry.turns) == pytest.approx(billed)
    assert [turn.get("cost.wasted_usd") for turn in telemetry.turns] == pytest.approx(wasted)
    assert telemetry.total("prefixcache.cost.usd") == pytest.approx(billed)
    cause = {"prefixcache.miss.cause": "system_changed"}
    assert telemetry.total("prefixcache.cost.wasted_usd", cause) == pytest.approx(sum(wasted[1:]))


def test_the_saving_is_the_uncached_cost_less_the_spend(telemetry):
    telemetry.instrument(prices=BY_THE_TOKEN)
    provider = SimulatedProvider()
    converse(provider, "claude-sonnet-4-6", 3)
    uncached, spent = (telemetry.total(f"prefixcache.cost.{n}") for n in ("uncached_usd", "usd"))
    assert uncached - spent == pytest.approx(sum(call.cache_read for call in provider.calls))


def test_a_task_is_counted_once_under_the_model_that_did_most(telemetry):
    telemetry.instrument(prices=BY_THE_TOKEN)
    provider = SimulatedProvider()
    with otel_prefixcache.session("won") as task:
        won = converse(provider, "claude-haiku-5-5", 1) + converse(provider, "claude-opus-5", 3)
        task.succeeded()
        task.failed()
    with otel_prefixcache.session("lost") as task:
        task.failed()
        converse(provider, "claude-haiku-5-5", 1)
    labels = {"gen_ai.request.model": "claude-opus-5", "prefixcache.task.result": "succeeded"}
    assert telemetry.total("prefixcache.tasks") == 2
    assert telemetry.total("prefixcache.tasks", labels) == 1
    assert telemetry.total("prefixcache.task.cost.usd", labels) == pytest.approx(won)
    spent = telemetry.total("prefixcache.cost.usd")
    assert telemetry.total("prefixcache.task.cost.usd") == pytest.approx(spent)


def test_an_unknown_model_has_no_cost_anywhere(telemetry):
    SimulatedProvider().openai().responses.create(model="house-model", input="Hello")
    assert not telemetry.points("prefixcache.cost.usd")
    assert "cost.usd" not in telemetry.turns[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_prices_from_a_file(telemetry, monkeypatch, tmp_path, encoding):
    path = tmp_path / "prices.json"
    path.write_text(json.dumps(BY_THE_TOKEN), encoding=encoding)
    monkeypatch.setenv("OTEL_PREFIXCACHE_PRICES", str(path))
    telemetry.instrument()
    billed = converse(SimulatedProvider(), "claude-sonnet-4-6", 1)
    assert telemetry.turns[0]["cost.usd"] == pytest.approx(billed)


def test_a_script_that_makes_one_call_and_exits_counts_its_cost():
    done = run(sys.executable, "-c", SHORT_SCRIPT)
    sent, generated = map(int, done.stderr.split())
    (scope,) = json.loads(done.stdout)["resource_metrics"][0]["scope_metrics"]
    (spend,) = (metric for metric in scope["metrics"] if metric["name"] == "prefixcache.cost.usd")
    expected = (sent * 2.5 + generated * 10) / 1e6
    assert spend["data"]["data_points"][0]["value"] == pytest.approx(expected)


def test_a_task_with_an_unpriced_call_has_no_cost(telemetry):
    client = SimulatedProvider().openai()
    with otel_prefixcache.session("mixed") as task:
        for model in ("gpt-4o", "house-model"):
            client.responses.create(model=model, input="Hello")
        task.succeeded()
        client.responses.create(model="gpt-4o", input="Thanks")
    assert telemetry.total("prefixcache.tasks") == 1
    assert not telemetry.points("prefixcache.task.cost.usd")


def test_a_task_costs_all_the_blocks_of_its_name(telemetry):
    client = SimulatedProvider().openai()
    for turn in range(6):
        with otel_prefixcache.session("ticket") as task:
            client.responses.create(model="gpt-4o", input="Hello")
            if turn % 3 == 2:
                task.succeeded()
    assert telemetry.total("prefixcache.tasks") == 2
    spent = telemetry.total("prefixcache.cost.usd")
    assert telemetry.total("prefixcache.task.cost.usd") == pytest.approx(spent)


def test_a_task_whose_call_reported_no_usage_is_not_free(telemetry):
    create = SimulatedProvider().openai().chat.completions.create
    with otel_prefixcache.session("uncounted") as task:
        list(create(model="gpt-5", messages=[{"role": "user", "content": "Hi"}], stream=True))
        task.succeeded()
    assert telemetry.total("prefixcache.tasks") == 1
    assert telemetry.points("prefixcache.task.cost.usd") == []
