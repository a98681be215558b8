import json
import sys
from contextlib import nullcontext, suppress

import anthropic
import pydantic
import pytest

from otel_prefixcache import PrefixCacheInstrumentor, session
from otel_prefixcache.engine.verdict.causes import CAUSES
from otel_prefixcache.telemetry import observers
from otel_prefixcache.testing import Failure, PrefixGuard, SimulatedProvider, assert_prefix_stable
from tests.support.programs import run

OPTIONS = {"model": "claude-sonnet-5-5", "max_tokens": 9}
MARK = {"cache_control": {"type": "ephemeral"}}


def stamped(turn):
    return f"You help. The clock reads 09:0{turn}."


BLAMED = f"test_guard.py:{stamped.__code__.co_firstlineno + 1} makes the changing text"


def requests(system=lambda turn: "You help.", tail=False, turns=3):
    history = []
    for turn in range(turns):
        history.append({"role": "user", "content": f"Question {turn}"})
        block = {"type": "text", "text": history[-1]["content"], **MARK}
        volatile = [{"type": "text", "text": f"Sent at 09:0{turn}"}] if tail else []
        messages = [*history[:-1], {"role": "user", "content": [block, *volatile]}]
        yield OPTIONS | {"system": system(turn), "messages": messages}
        history.append({"role": "assistant", "content": f"Answer {turn}"})


def send(*conversations):
    client = SimulatedProvider().anthropic()
    for turn in zip(*conversations, strict=True):
        for request in turn:
            client.messages.create(**request)


@pytest.mark.parametrize("tail", [False, True])
def test_growing_requests_pass_with_or_without_a_volatile_tail(prefixcache, tail):
    assert_prefix_stable(requests(tail=tail))
    send(requests(tail=tail))
    prefixcache.assert_stable()


@pytest.mark.parametrize("way", ["rendered", "sent"])
def test_a_failure_has_the_path_excerpt_line_and_advice(prefixcache, way):
    """The prompts are too short to be cached, so no usage could show this."""
    send(requests(stamped))
    with pytest.raises(AssertionError) as failure:
        prefixcache.assert_stable() if way == "sent" else assert_prefix_stable(requests(stamped))
    message = " ".join(str(failure.value).split())
    assert "changed in 2 turns (system_changed)" in message
    assert "system, character 30, timestamp" in message
    assert f"before {stamped(0)} after {stamped(1)}" in message
    assert BLAMED in message
    assert CAUSES["system_changed"].advice in message


def first_changed(n, request):
    return request | {"system": "Another prompt altogether."} if n == 0 else request


def opener_stamped(n, request):
    opener = {"role": "user", "content": f"It is 09:0{n}. Help."}
    return request | {"messages": [opener, *request["messages"]]}


def window(n, request):
    return request | {"messages": request["messages"][-5:]}


def rewritten(n, request):
    messages = request["messages"]
    if n == 4:
        messages[2] = {"role": "user", "content": "[removed]"}
    return request


def rerouted(n, request):
    return request | {"model": "claude-haiku-5-5"} if n == 3 else request


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (first_changed, "system_changed"),
        (opener_stamped, "context_changed"),
        (window, "history_trimmed"),
        (rewritten, "history_rewritten"),
        (rerouted, "model_changed"),
    ],
)
def test_both_checks_catch_each_fault(prefixcache, fault, cause):
    faulty = [fault(*pair) for pair in enumerate(requests(turns=6))]
    with pytest.raises(AssertionError, match=cause):
        assert_prefix_stable(faulty)
    send(faulty)
    with pytest.raises(AssertionError, match=cause):
        prefixcache.assert_stable()


def test_reordered_tools_blame_the_call(prefixcache):
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("read", "write")]
    send(r | {"tools": tools[:: (-1) ** n]} for n, r in enumerate(requests()))
    with pytest.raises(AssertionError, match=r"(?s)tools_changed.*makes the call.*messages.create"):
        prefixcache.assert_stable()


def test_interleaved_agents_are_judged_apart(prefixcache):
    def other():
        for request in requests(lambda turn: "Translate everything into French."):
            yield request | {"messages": [{"role": "user", "content": "Hi"}, *request["messages"]]}

    send(requests(), other())
    prefixcache.assert_stable()


def test_server_side_history_passes_until_the_instructions_change(prefixcache):
    client, previous = SimulatedProvider().openai(), None
    for turn, instructions in enumerate(["You help.", "You help.", "You help!"]):
        if turn == 2:
            prefixcache.assert_stable()
        previous = client.responses.create(
            model="gpt-5.5",
            instructions=instructions,
            input=f"Q{turn}",
            previous_response_id=previous,
        ).id
    with pytest.raises(AssertionError, match="instructions"):
        prefixcache.assert_stable()


def test_a_change_that_hides_the_session_still_fails(prefixcache):
    send(
        request | {"messages": [{"role": "user", "content": text}]}
        for request, text in zip(
            requests(["Be a poet.", "Add sums"].__getitem__, turns=2), "ab", strict=True
        )
    )
    with pytest.raises(AssertionError, match="Call 2 does not extend call 1"):
        prefixcache.assert_stable()


def test_intended_causes_can_be_allowed(prefixcache):
    with session("named"):
        send(requests(stamped))
    prefixcache.assert_stable(allow=["system_changed"])
    assert_prefix_stable(requests(stamped), allow="system_changed")
    with pytest.raises(AssertionError):
        prefixcache.assert_stable(allow=["compaction"])
    with pytest.raises(ValueError, match="unknown cause 'typo'"):
        prefixcache.assert_stable(allow=["typo"])


@pytest.mark.parametrize("fault", [False, True])
def test_a_stream_that_was_dropped_keeps_its_place(prefixcache, fault):
    client, streams = SimulatedProvider().anthropic(), []
    for request in requests(stamped) if fault else requests():
        streams.append(client.messages.create(**request, stream=True))
        if len(streams) != 2:
            list(streams[-1])
    streams[1].close()
    with pytest.raises(AssertionError, match="system_changed") if fault else nullcontext():
        prefixcache.assert_stable()


def test_a_check_with_nothing_to_compare_fails(prefixcache):
    with pytest.raises(AssertionError, match="saw 0 model calls"):
        prefixcache.assert_stable()
    with pytest.raises(AssertionError, match="got 1 request"):
        assert_prefix_stable(requests(turns=1))
    history = [{"role": "user", "content": "Hi"}]
    with pytest.raises(AssertionError, match="the same list of messages"):
        assert_prefix_stable([{"messages": history}, {"messages": history}])


def test_keyword_arguments_are_read_as_the_sdk_would_send_them():
    first, second = requests(turns=2)
    second["messages"][1] = {
        "role": "assistant",
        "content": [anthropic.types.TextBlock(type="text", text="Answer 0")],
    }
    assert_prefix_stable([first, second | {"tools": anthropic.omit, "timeout": object()}])
    with pytest.raises(AssertionError, match="settings_changed"):
        assert_prefix_stable([first, second | {"extra_body": {"tool_choice": {"type": "any"}}}])


@pytest.mark.parametrize("spell", [json.dumps, lambda request: json.dumps(request).encode()])
def test_bodies_can_be_given_as_json(spell):
    assert_prefix_stable(map(spell, requests()))
    with pytest.raises(AssertionError, match="system_changed"):
        assert_prefix_stable(map(spell, requests(stamped)))


def test_any_iterable_stands_for_a_list():
    tools = {name: {"name": name, "input_schema": {}} for name in ("read", "write")}
    first, second = requests(turns=2)
    first |= {"tools": tools.values()}
    assert_prefix_stable([first, second | {"tools": iter(tools.values())}])
    with pytest.raises(AssertionError, match="tools_changed"):
        assert_prefix_stable([first, second | {"tools": reversed(tools.values())}])


CITY, STATUS = (pydantic.create_model("Answer", **{key: (str, ...)}) for key in ("city", "status"))


@pytest.mark.parametrize(
    ("request_", "argument", "before", "after"),
    [
        ({"system": "Help.", "messages": []}, "betas", ["a"], ["a", "b"]),
        ({"system": "Help.", "messages": []}, "output_format", CITY, STATUS),
        ({"messages": []}, "response_format", CITY, STATUS),
        ({"input": []}, "text_format", CITY, STATUS),
    ],
)
def test_arguments_that_the_sdk_rewrites_are_compared(request_, argument, before, after):
    turn = [{"role": "user", "content": "Hi"}]

    def with_value(value):
        filled = {key: list(turn) if item == [] else item for key, item in request_.items()}
        return filled | {argument: value}

    assert_prefix_stable([with_value(before), with_value(before)])
    with pytest.raises(AssertionError, match="settings_changed"):
        assert_prefix_stable([with_value(before), with_value(after)])


def test_a_bad_request_is_named():
    with pytest.raises(TypeError, match="a dict or its JSON, not a list"):
        assert_prefix_stable([request["messages"] for request in requests()])
    with pytest.raises(ValueError, match=r"requests\[1\]: not a model request"):
        assert_prefix_stable([next(requests()), {"model": "m"}])


def test_the_process_is_left_as_it_was_found():
    with PrefixGuard():
        assert PrefixCacheInstrumentor().is_instrumented_by_opentelemetry
    assert not PrefixCacheInstrumentor().is_instrumented_by_opentelemetry
    assert not observers.subscribed


@pytest.mark.parametrize("order", [("telemetry", "prefixcache"), ("prefixcache", "telemetry")])
def test_the_tests_own_instrumentation_keeps_its_spans(request, order):
    fixtures = {name: request.getfixturevalue(name) for name in order}
    send(requests())
    fixtures["prefixcache"].assert_stable()
    assert len(fixtures["telemetry"].turns) == 3


def test_other_peoples_tests_load_only_the_fixtures_definition(tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        "import sys\n"
        "def test_theirs():\n"
        "    loaded = {m for m in sys.modules if m.startswith(('otel_', 'opentelemetry'))}\n"
        "    assert loaded == {'otel_prefixcache', 'otel_prefixcache.pytest_plugin'}\n"
    )
    assert "1 passed" in run(sys.executable, "-m", "pytest", "-q", cwd=tmp_path).stdout


@pytest.mark.parametrize("failures", [1, 2])
def test_a_resent_failure_is_not_compared_with_itself(prefixcache, failures):
    provider = SimulatedProvider()
    provider.script(*[Failure(401)] * failures)
    first, second = requests(turns=2)
    for _ in range(2):
        with suppress(anthropic.AuthenticationError):
            provider.anthropic().messages.create(**first)
    with pytest.raises(AssertionError, match=r"Nothing to compare.*1 that failed"):
        prefixcache.assert_stable()
    provider.anthropic().messages.create(**second)
    prefixcache.assert_stable()
