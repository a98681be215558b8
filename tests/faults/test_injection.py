"""An exception is raised in each of our functions in turn, and the application never notices."""

import asyncio
import gc
import gzip
import inspect
import json
import re
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import openai
import pytest

import otel_prefixcache
from otel_prefixcache.testing import Failure, Reply, SimulatedProvider
from tests.calls.harness import instrumented
from tests.calls.styles import drain, result
from tests.support.agents import FLAVOURS, Agent
from tests.surfaces.replies import in_pieces, message, response, response_events, sse
from tests.surfaces.test_websocket import base_url as base_url

PACKAGE = Path(otel_prefixcache.__file__).parent
# `session()` is the application's own call, and the error handler is what the guards report to.
UNGUARDED = ("testing", "named_sessions", "__init__", "telemetry/errors")
# A fault is raised as a function is entered, so before any `try` of its own. These are the ones
# that the SDKs call, and those whose own `try` or `finally` keeps the others' faults in.
GUARDS = re.compile(
    r"ClientHooks\.(_wrap_\w+\.<locals>\.\w+|_begin|_end)|_unrecorded"
    r"|_tapped\.<locals>\.Tapped\.\w+|_(AsyncChunks|Decoder|EndOnly)\.\w+"
    r"|around(\.<locals>\.call\w*)?|install\.<locals>\.wrap\.<locals>\.connect"
    r"|Listener\.(feed|flush|end)|BatchResults\.feed|Recorder\.end_task"
)
STAGES = {"capture", "wire", "engine", "telemetry"}
# The span is not yet tracked when these run.
BEFORE_THE_SPAN = ("Emitter.start", "at_start", "_span_name", "is_placeholder")
SECRET = "words of the prompt"


def file_of(code):
    return code.co_filename.removeprefix(f"{PACKAGE}/")


@contextmanager
def on_each_function(visit):
    def trace(frame, event, argument):
        code = frame.f_code
        if not file_of(code).startswith(("/", "<", *UNGUARDED)) and not GUARDS.fullmatch(
            code.co_qualname
        ):
            visit(code)

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


def requests_of(flavour):
    """A hit, a changed system prompt, and an edited tool result. Every other one streams."""
    provider = SimulatedProvider()
    agent = Agent(provider, flavour, size=40)
    for turn in range(5):
        agent.stream = turn % 2 == 1
        if turn == 2:
            agent.system.text = agent.system.text.replace("07:00:00", "07:00:09")
        elif turn == 3:
            agent.history[2].text = agent.history[2].text.replace("1.5", "1.50")
        agent.turn()
    return [call.body for call in provider.calls]


def application(flavour, requests):
    """Everything that the program and the provider see, less the provider's ids and times."""
    provider = SimulatedProvider(reply=lambda body: Reply("The same answer, every time."))
    provider.script(Failure(400))
    sdk, seen = "anthropic" if flavour.api == "messages" else "openai", []
    clients = getattr(provider, sdk)(), getattr(provider, f"async_{sdk}")()

    async def main():
        for number, request in enumerate([requests[0], *requests]):
            client = clients[number // 2 % 2]
            api = client.chat.completions if flavour.api == "chat" else getattr(client, flavour.api)
            try:
                reply = await result(api.create(**request))
                seen.append(await drain(reply) if request["stream"] else reply)
            except Exception as error:
                seen.append(error)

    with otel_prefixcache.session("task") as task:
        asyncio.run(main())
        task.succeeded()
    drawn = provider.calls[0].id[-16:-8]
    return re.sub(rf"{drawn}|_at=[\d.]+|created=\d+", "", repr(seen)), [
        call.body for call in provider.calls
    ]


def other_ways_to_a_result(socket_url):
    """A background response, a batch file, a compressed stream, a dropped one, and a WebSocket."""
    line = {"custom_id": "a", "result": {"type": "succeeded", "message": message()}}
    events = b"".join(b"data: %s\n\n" % json.dumps(e).encode() for e in response_events(response()))
    zipped = {"content-type": "text/event-stream", "content-encoding": "gzip"}
    replies = [
        httpx2.Response(200, json=response(status="queued", background=True)),
        httpx2.Response(200, json=response(background=True)),
        httpx2.Response(200, json=response("resp_2", background=True)),
        in_pieces(json.dumps(line).encode() + b"\n", "text/plain"),
        httpx2.Response(200, headers=zipped, content=iter([gzip.compress(events)])),
        sse(response_events(response())),
    ]
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: replies.pop(0)))
    client = openai.OpenAI(api_key="dummy", base_url=socket_url, http_client=http)
    request = {"model": "gpt-4o", "input": "Hello"}
    seen = [client.responses.create(**request, background=True)]
    seen += [client.responses.retrieve(name) for name in ("resp_1", "resp_2")]
    with client.files.with_streaming_response.content("file-1") as file:
        seen += file.iter_lines()
    seen += client.responses.create(**request, stream=True)
    seen.append(next(client.responses.create(**request, stream=True)))
    gc.collect(1)
    with client.responses.connect() as connection:
        connection.response.create(**request)
        seen += [connection.recv().type for _ in range(3)]
    return repr(seen)


@pytest.mark.slow
@pytest.mark.parametrize("flavour", [FLAVOURS[0], FLAVOURS[1], FLAVOURS[4]], ids=str)
def test_a_fault_in_any_function(flavour, caplog, subtests):
    requests = requests_of(flavour)
    struck = strike_each(lambda: application(flavour, requests), len(requests), caplog, subtests)
    assert {file_of(code).split("/")[0] for code in struck} >= STAGES


@pytest.mark.slow
def test_a_fault_on_the_other_ways_to_a_result(base_url, caplog, subtests):
    struck = strike_each(lambda: other_ways_to_a_result(base_url), 0, caplog, subtests, "capture/")
    assert {file_of(code) for code in struck} >= {"capture/results.py", "capture/websocket.py"}


def strike_each(program, calls, caplog, subtests, folder=""):
    """Run the program once for each function under `folder` that it reaches, which then fails."""
    bare, reached, struck = program(), {}, set()
    with instrumented(), on_each_function(reached.setdefault):
        program()

    def strike(code):
        if code is target:
            struck.add(code)
            raise ZeroDivisionError(SECRET)

    def discarded(unraisable):
        """A generator that is dropped unread is entered only to be closed, and has no caller."""
        if inspect.isgenerator(unraisable.object) and unraisable.object.gi_code is target:
            struck.discard(target)
        else:
            usual_hook(unraisable)

    usual_hook = sys.unraisablehook
    for target in (code for code in reached if file_of(code).startswith(folder)):
        with subtests.test(f"{file_of(target)}: {target.co_qualname}"):
            caplog.clear()
            with instrumented(strict=False) as recording:
                with on_each_function(strike), pytest.MonkeyPatch.context() as patch:
                    patch.setattr(sys, "unraisablehook", discarded)
                    assert program() == bare
                errors = recording.total("prefixcache.errors")
            # A fault in capture may lose a call. One in any later stage still leaves its span.
            in_capture = file_of(target).startswith("capture/")
            if not in_capture and target.co_qualname not in BEFORE_THE_SPAN:
                assert recording.started == len(recording.spans) >= calls
            assert SECRET not in caplog.text + "".join(span.to_json() for span in recording.spans)
            if target in struck:  # A cache can keep a function from being reached again.
                assert 1 <= caplog.text.count("Internal error") <= errors
    return struck


def test_a_price_list_that_cannot_be_loaded(monkeypatch, caplog):
    flavour = FLAVOURS[0]
    requests = requests_of(flavour)
    bare = application(flavour, requests)
    monkeypatch.setitem(sys.modules, "genai_prices.data_snapshot", None)
    with instrumented(strict=False) as recording:
        assert application(flavour, requests) == bare
        assert recording.total("prefixcache.turns") == len(requests) + 1
        assert recording.total("prefixcache.cost.usd") == 0
    assert caplog.text.count("Internal error") == 1
