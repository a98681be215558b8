"""From the real SDK, through OpenTelemetry's own encoder, to the report."""

from google.protobuf.json_format import MessageToJson
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from pytest import approx

from otel_prefixcache import session
from otel_prefixcache.cli.demo import agents
from otel_prefixcache.testing import SimulatedProvider


def test_the_report_agrees_with_the_provider_and_the_metrics(report, telemetry):
    provider = SimulatedProvider()
    telemetry.instrument(clock=provider.clock.now, genai_usage="never")
    for name in ("clock-in-prompt", "slow-builds"):
        with session(name) as task:
            agents.AGENTS[name](provider)
            task.succeeded()

    result = report.json(MessageToJson(encode_spans(telemetry.spans)))
    assert [(s["id"], s["pattern"], s["causes"]) for s in result["sessions"]] == [
        ("clock-in-prompt", "flat_zero", ["system_changed", "history_rewritten"]),
        ("slow-builds", "sawtooth", ["ttl_expired"]),
    ]
    # Spans hold no rows, so their plan has every break and no prediction.
    assert [(f["cause"], f["hit_ratio"], f["cost_usd"]) for f in result["fixes"]] == [
        (cause, None, None) for cause in ("system_changed", "history_rewritten", "ttl_expired")
    ]
    totals = result["totals"]
    assert totals["input_tokens"] == sum(call.input_tokens for call in provider.calls)
    assert totals["cache_read_tokens"] == sum(call.cache_read for call in provider.calls)
    assert totals["missed_tokens"] == telemetry.total("prefixcache.tokens.missed")
    assert totals["cost_usd"] == approx(telemetry.total("prefixcache.cost.usd"))
    assert totals["wasted_usd"] == approx(telemetry.total("prefixcache.cost.wasted_usd"))
    assert totals["cost_per_success_usd"] == approx(totals["cost_usd"] / 2)
    fit = result["models"][0]["ttft_fit"]
    assert (fit["queueing_s"], fit["prefill_s_per_token"]) == (approx(0.2), approx(5e-5))
    assert "longer_lifetime_pays" in [note["kind"] for note in result["notes"]]
