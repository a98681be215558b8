"""An agent's traffic with the simulated provider, written as each recorder writes it."""

import base64
import gzip
import json
from datetime import UTC, datetime
from email.utils import formatdate
from typing import NamedTuple

import yaml

from otel_prefixcache.testing import SimulatedProvider
from otel_prefixcache.testing.simulator import transports
from tests.report.samples import jsonl
from tests.support.agents import CLAUDE, Agent
from tests.support.faults import FAULTS

EPOCH = datetime(2026, 12, 1, tzinfo=UTC).timestamp()
KEY = "sk-ant-api03-Zq8vN3xK7pL2mW9rT5yB1cH6dJ4f"
Dumper = yaml.CSafeDumper


class Call(NamedTuple):
    url: str
    request: str
    response: str = "{}"
    status: int = 200
    started: float = EPOCH
    took: float = 0.5
    betas: str = "none"
    method: str = "POST"

    @property
    def headers(self):
        return {"X-Api-Key": KEY, "Authorization": f"Bearer {KEY}", "Anthropic-Beta": self.betas}


def recording_client(sdk, transport, calls, clock):
    """An HTTP client for an SDK, which adds each of its calls to `calls`."""
    client = transports.http_client(sdk, transport, is_async=False)
    starts = []

    def record(response):
        request, text = response.request, response.read().decode()
        betas, took = request.headers.get("anthropic-beta", "none"), clock() - starts[-1]
        url, body = str(request.url), request.content.decode()
        calls.append(Call(url, body, text, response.status_code, starts[-1], took, betas))

    client.event_hooks = {"request": [lambda _: starts.append(clock())], "response": [record]}
    return client


def play(agent, *faults):
    """Three turns, then each fault and two more turns. Returns what should be found."""
    agent.run(3)
    expected = []
    for name in faults:
        expected.append(FAULTS[name].strike(agent).cause)
        agent.run(2)
    return sorted(set(expected))


def traffic(*faults, flavour=CLAUDE, stream=False, seed=0):
    """The calls, and the causes that should be found in them."""
    provider, calls = SimulatedProvider(), []
    agent = Agent(provider, flavour, seed, head=seed, stream=stream, size=600)
    sdk = "anthropic" if flavour.api == "messages" else "openai"
    http = recording_client(
        sdk, provider.transport(sdk), calls, lambda: EPOCH + provider.clock.now()
    )
    agent.client = getattr(provider, sdk)(http_client=http)
    return calls, play(agent, *faults)


OTHER_TRAFFIC = [
    Call("https://api.example.test/v1/models", "", '{"data": []}', method="GET"),
    Call("https://api.example.test/v1/messages/count_tokens", '{"model":"m","messages":[]}'),
    Call("https://chat.example.test/api/messages", '{"text": "hello"}', '{"ok": true}'),
    Call("https://events.example.test/v1/log", "\x08\x96\x01", "accepted", 202),
]


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def b64(data):
    return base64.b64encode(data).decode()


def har(calls, indent=2):
    entries = [
        {
            "startedDateTime": iso(call.started),
            "time": call.took * 1000,
            "request": {
                "method": call.method,
                "url": call.url + f"?key={KEY}",
                "headers": [{"name": name, "value": v} for name, v in call.headers.items()],
                "postData": {"mimeType": "application/json", "text": call.request},
            },
            "response": {
                "status": call.status,
                "headers": [{"name": "Content-Encoding", "value": "gzip"}],
                "content": {"text": b64(call.response.encode()), "encoding": "base64"}
                if number % 2
                else {"text": call.response},
            },
            "timings": {"blocked": -1, "send": 0, "wait": call.took * 900, "receive": 1},
        }
        for number, call in enumerate(calls)
    ]
    log = {"version": "1.2", "creator": {"name": "test"}, "pages": [], "entries": entries}
    return json.dumps({"log": log}, indent=indent, ensure_ascii=False)


def _parsed(text):
    return json.loads(text) if text.startswith("{") else text


def claude_trace(calls, **options):
    def line(call):
        body = _parsed(call.response)
        request = {"timestamp": call.started, "method": call.method, "url": call.url}
        response = {"timestamp": call.started + call.took / 2, "status_code": call.status}
        return {
            "request": request | {"headers": call.headers, "body": _parsed(call.request)},
            "response": response | {"body_raw" if isinstance(body, str) else "body": body},
            "logged_at": iso(call.started + call.took),
        }

    return "".join(json.dumps(line(call), **options) + "\n" for call in calls)


def _tap_record(call):
    origin, path = call.url.split("/", 3)[:3], "/" + call.url.split("/", 3)[3]
    request = {"method": call.method, "path": path, "headers": call.headers}
    return {
        "timestamp": iso(call.started + call.took),
        "duration_ms": round(call.took * 1000),
        "request": request | {"body": _parsed(call.request)},
        "response": {"status": call.status, "headers": {}, "body": _parsed(call.response)},
        "upstream_base_url": "/".join(origin),
    }


def claude_tap(calls):
    return jsonl(map(_tap_record, calls))


def claude_tap_compact(calls):
    blobs, records = {}, [_tap_record(call) for call in calls]
    for body in (record["request"]["body"] for record in records):
        if isinstance(body, dict) and "tools" in body:
            name = f"sha256:{hash(json.dumps(body['tools']))}"
            blobs[name] = {"kind": "json", "payload": body["tools"]}
            body["tools"] = {"__claude_tap_blob_ref__": {"hash": name}}
    wrapped = [{"__claude_tap_compact_record__": {"version": 1}, "record": r} for r in records]
    return jsonl([{"__claude_tap_compact_trace__": {}, "records": wrapped, "blobs": blobs}])


def _listed(headers):
    return {name: [value] for name, value in headers.items()}


def _vcrpy(calls, pack, dated):
    def interaction(call):
        headers = {"Date": formatdate(call.started, usegmt=True)} if dated else {}
        return {
            "request": {
                "body": call.request or None,
                "headers": _listed(call.headers),
                "method": call.method,
                "uri": call.url,
            },
            "response": {
                "body": {"string": pack(call.response)},
                "headers": _listed(headers),
                "status": {"code": call.status, "message": "OK"},
            },
        }

    return {"interactions": list(map(interaction, calls)), "version": 1}


def vcrpy_yaml(calls, dated=True):
    return yaml.dump(_vcrpy(calls, lambda text: gzip.compress(text.encode()), dated), Dumper=Dumper)


def vcrpy_json(calls):
    return json.dumps(_vcrpy(calls, str, dated=True), indent=4)


def parsed_yaml(calls):
    """As Pydantic AI's serialiser has it."""
    cassette = _vcrpy(calls, str, dated=True)
    for request in (each["request"] for each in cassette["interactions"]):
        request["parsed_body"] = _parsed(request.pop("body") or "")
    return yaml.dump(cassette, Dumper=Dumper)


def go_vcr(calls):
    def interaction(call):
        request = {"body": call.request, "headers": _listed(call.headers), "url": call.url}
        response = {
            "body": call.response,
            "headers": {"Date": [formatdate(call.started, usegmt=True)]},
            "status": f"{call.status} OK",
            "code": call.status,
            "duration": f"{call.took * 1000:f}ms",
        }
        return {"id": 0, "request": request | {"method": call.method}, "response": response}

    cassette = {"version": 2, "interactions": list(map(interaction, calls))}
    return yaml.dump(cassette, Dumper=Dumper, sort_keys=False, explicit_start=True)


def _ruby(calls, body):
    interactions = [
        {
            "request": {
                "method": call.method.lower(),
                "uri": call.url,
                "body": {"encoding": "UTF-8", "string": call.request},
                "headers": _listed(call.headers),
            },
            "response": {
                "status": {"code": call.status, "message": "OK"},
                "body": {"encoding": "ASCII-8BIT"} | body(call.response.encode()),
            },
            "recorded_at": formatdate(call.started, usegmt=True),
        }
        for call in calls
    ]
    return {"http_interactions": interactions, "recorded_with": "VCR 6.3.1"}


def ruby_yaml(calls):
    cassette = _ruby(calls, lambda data: {"string": data})
    return yaml.dump(cassette, Dumper=Dumper, explicit_start=True).replace("!!binary", "!binary")


def ruby_json(calls):
    return json.dumps(_ruby(calls, lambda data: {"base64_string": b64(data)}))


FORMATS = [
    *(har, claude_trace, claude_tap, claude_tap_compact),
    *(vcrpy_yaml, vcrpy_json, parsed_yaml, go_vcr, ruby_yaml, ruby_json),
]


def causes(result):
    return sorted({finding["cause"] for finding in result["findings"]})


def outline(result):
    """What must not depend on how the calls were recorded."""
    places = sorted(
        (f["cause"], p["turn"], p["path"] or "", p["offset"] or 0, p["change"] or "")
        for f in result["findings"]
        for p in f["places"]
    )
    counts = ("turns", "input_tokens", "cache_read_tokens", "output_tokens", "missed_tokens")
    patterns = [session["pattern"] for session in result["sessions"]]
    return places, patterns, [result["totals"][name] for name in counts]
