"""Real recorded exchanges, replayed through the SDKs, give the token counts that they report.

The expectations come from the providers' documented fields and the standard library's JSON
parser, and share nothing with our readers. A few, read off the recordings, check them in turn.
"""

import contextlib
import json
import re
from urllib.parse import unquote

import anthropic
import httpx2
import openai
import pytest

from tests.calls.harness import instrumented, tokens_of

ENDPOINT = re.compile(
    r"(?P<base>.*?)/(?P<api>v1/messages|chat/completions|responses|responses/compact"
    r"|model/(?P<model>[^/]+)/invoke(-with-response-stream)?)(\?.*)?"
)
ANTHROPIC_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
OPENAI_FIELDS = {
    "input": ["prompt_tokens", "input_tokens"],
    "output": ["completion_tokens", "output_tokens"],
    "cache_read": [
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "prompt_cache_hit_tokens",
        "num_cached_tokens",
        "cached_tokens",
        "cache_read_input_tokens",
    ],
    "cache_creation": [
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
        "cache_creation_input_tokens",
    ],
}
# Their server leaves the count out when it is zero, as its other replies to this prompt show.
NO_FIELD_FOR_ZERO = {("rig-c9617951e7", 2), ("rig-5304e31b46", 1), ("rig-5304e31b46", 2)}
READ_OFF = {
    "rig-f637bb79e5": {"input": 482, "cache_read": 384, "output": 23},
    "rig-3be4e1fa59": {"input": 5728, "cache_read": 5280, "output": 4},
    "pydantic-ai-9ed272676e": {"input": 64, "cache_read": 32, "output": 6},
    "pydantic-ai-e283d54122": {
        "input": 55425,
        "cache_read": 0,
        "cache_creation": 55096,
        "output": 136,
    },
}


def documents(body):
    """The JSON documents in a reply: itself, or its events."""
    if body.lstrip().startswith("{"):
        return [json.loads(body)]
    lines = [line[5:].strip() for line in body.split("\n") if line.startswith("data:")]
    return [json.loads(line) for line in lines if line.startswith("{")]


def usages(body):
    for document in documents(body):
        holders = [document, *(document.get(key) for key in ("message", "response", "x_groq"))]
        yield from [h["usage"] for h in holders if isinstance(h, dict) and h.get("usage")][:1]


def anthropic_tokens(body):
    usage = {}
    for report in usages(body):  # later counts replace earlier ones
        usage |= {name: value for name, value in report.items() if value is not None}
    # A compaction pass is billed, but left out of the top-level counts.
    passes = [usage, *(p for p in usage.get("iterations", []) if p["type"] == "compaction")]

    def total(*names):
        counts = [each[name] for each in passes for name in names if name in each]
        return sum(counts) if counts else None

    return {
        "input": total(*ANTHROPIC_INPUTS),
        "cache_read": total("cache_read_input_tokens"),
        "cache_creation": total("cache_creation_input_tokens"),
        "output": total("output_tokens"),
    }


def openai_tokens(body):
    *_, usage = {}, *usages(body)

    def field(path):
        group, _, name = path.rpartition(".")
        return ((usage.get(group) or {}) if group else usage).get(name)

    counts = {
        name: max((count for count in map(field, paths) if count is not None), default=None)
        for name, paths in OPENAI_FIELDS.items()
    }
    if usage and documents(body)[-1].get("model", "").startswith("gemini"):
        counts["output"] = usage["total_tokens"] - counts["input"]  # with its thinking
    return counts


def expected_tokens(exchange):
    if exchange["status"] != 200:
        return {}
    claude = ENDPOINT.fullmatch(exchange["url"])["api"].startswith(("v1/messages", "model/"))
    counts = (anthropic_tokens if claude else openai_tokens)(exchange["response"])
    return {name: count for name, count in counts.items() if count is not None}


class Player:
    """Sends a recorded request through its SDK, to a transport that holds the recorded reply."""

    def __init__(self):
        self.exchange = None
        self.http = httpx2.Client(transport=httpx2.MockTransport(self.answer))

    def answer(self, request):
        body, kind = self.exchange["response"].encode(), self.exchange["content_type"]
        return httpx2.Response(
            self.exchange["status"],
            headers={"content-type": kind} if kind else {},
            content=(body[start : start + 1000] for start in range(0, len(body), 1000)),
        )

    def play(self, exchange):
        self.exchange = exchange
        endpoint, body = ENDPOINT.fullmatch(exchange["url"]), json.loads(exchange["request"])
        options = {"base_url": endpoint["base"], "http_client": self.http, "api_key": "unused"}
        options |= {"max_retries": 0, "timeout": 10}
        beta = (
            {"anthropic-beta": exchange["anthropic_beta"]} if "anthropic_beta" in exchange else {}
        )
        call = {
            "model": unquote(endpoint["model"] or "") or body.get("model"),
            "extra_body": body,
            "extra_headers": beta,
        }
        if body.get("stream"):
            call["stream"] = True

        if endpoint["model"]:
            client = anthropic.AnthropicBedrock(aws_region="us-east-1", **options)
            reply = client.messages.create(messages=[], max_tokens=1, **call)
        elif endpoint["api"] == "v1/messages":
            client = anthropic.Anthropic(**options)
            reply = client.messages.create(messages=[], max_tokens=1, **call)
        elif endpoint["api"] == "chat/completions":
            reply = openai.OpenAI(**options).chat.completions.create(messages=[], **call)
        elif endpoint["api"] == "responses":
            reply = openai.OpenAI(**options).responses.create(**call)
        else:
            reply = openai.OpenAI(**options).responses.compact(**call)
        if body.get("stream"):
            # One gateway ends a complete Messages stream with OpenAI's [DONE], and the SDK trips.
            with contextlib.suppress(json.JSONDecodeError):
                list(reply)


@pytest.fixture(scope="module")
def recordings(recorded):
    return {each["id"]: each["exchanges"] for each in recorded("exchanges.jsonl.gz")}


@pytest.mark.parametrize("name", READ_OFF)
def test_the_expectations_agree_with_counts_read_off_the_recordings(recordings, name):
    assert READ_OFF[name] in map(expected_tokens, recordings[name])


@pytest.mark.filterwarnings("ignore:The model .* is deprecated")
def test_every_exchange_gives_one_span_with_its_tokens(recordings):
    player, faults, with_tokens = Player(), [], 0
    with instrumented() as recording:
        for name, exchanges in recordings.items():
            for number, exchange in enumerate(exchanges):
                recording.exporter.clear()
                try:
                    player.play(exchange)
                    failed = False
                except (anthropic.APIError, openai.APIError):
                    failed = True
                found = [(tokens_of(s), "error.type" in s.attributes) for s in recording.spans]
                expected = [(expected_tokens(exchange), failed)]
                if (name, number) in NO_FIELD_FOR_ZERO:
                    expected[0][0]["cache_read"] = 0
                with_tokens += bool(expected[0][0])
                if re.search(r'"status": ?"queued"', exchange["response"]) and not expected[0][0]:
                    expected = []  # a background call stays open until its result is fetched
                if found != expected:
                    faults.append(f"{name}[{number}]: {found}, not {expected}")

    assert not faults, "\n".join(faults)
    assert with_tokens > 2000
    assert recording.started == sum(map(len, recordings.values()))
    # Rightly unreadable: messages that are bare strings, a plain-text echo of the request line,
    # and a reply from Bedrock's older text completions.
    errors = {
        p.attributes["prefixcache.stage"]: p.value for p in recording.points("prefixcache.errors")
    }
    assert errors == {"unreadable_request": 1, "unreadable_reply": 2}
