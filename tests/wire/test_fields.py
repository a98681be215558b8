"""Less common fields of requests and replies, through the SDKs."""

import anthropic
import openai
import pytest

from otel_prefixcache import session
from otel_prefixcache.wire import guess_api
from tests.support.providers import LOOPBACK, answering
from tests.surfaces.replies import ASK, CLAUDE, message, response

TEXT = "word " * 3000


def two_turns(first):
    opener = [{"role": "user", "content": first}]
    more = [{"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Go on"}]
    return opener, opener + more


def miss_on_responses(telemetry, before, after):
    client = answering(openai.OpenAI, response(read=0), response("resp_2", read=0))
    for history, options in zip(two_turns(TEXT), (before, after), strict=True):
        client.responses.create(model="gpt-4o", input=history, **options)
    return telemetry.turns[1]


def miss_on_messages(telemetry, before, after):
    client = answering(anthropic.Anthropic, message(0, 4000), message(0, 4020, id="msg_2"))
    for history, options in zip(two_turns(TEXT), (before, after), strict=True):
        request = ASK | {"messages": history, "cache_control": {"type": "ephemeral"}}
        client.beta.messages.create(model=CLAUDE, **request, **options)
    return telemetry.turns[1]


def test_an_mcp_servers_credentials_are_no_part_of_the_prompt(telemetry):
    telemetry.instrument(capture_excerpt=True)
    tool = {"type": "mcp", "server_label": "desk", "server_url": LOOPBACK}
    server = {"type": "url", "name": "desk", "url": LOOPBACK}
    tokens = ("secret-1", "secret-2")
    tools = [{"tools": [tool | {"authorization": t, "headers": {"X-Key": t}}]} for t in tokens]
    servers = [{"mcp_servers": [server | {"authorization_token": t}]} for t in tokens]
    for miss_on, options in ((miss_on_responses, tools), (miss_on_messages, servers)):
        assert miss_on(telemetry, *options)["miss.cause"] == "provider_miss"
        assert "secret" not in str(telemetry.turns)
        telemetry.exporter.clear()


def test_an_excerpt_of_a_changed_tool_holds_no_credentials(telemetry):
    telemetry.instrument(capture_excerpt=True)
    tool = {"type": "mcp", "authorization": "secret", "server_url": LOOPBACK}
    options = [{"tools": [tool | {"server_label": label}]} for label in ("desk", "shop")]
    assert miss_on_responses(telemetry, *options)["miss.cause"] == "tools_changed"
    assert "secret" not in str(telemetry.turns)


@pytest.mark.parametrize("kind", ["additional_tools", "tool_search_output"])
def test_an_excerpt_of_tools_in_the_history_holds_no_credentials(telemetry, kind):
    telemetry.instrument(capture_excerpt=True)
    client = answering(openai.OpenAI, response(read=0), response("resp_2", read=0))
    for history, label in zip(two_turns(TEXT), ("desk", "shop"), strict=True):
        tool = {"type": "mcp", "headers": {"X-Key": "secret"}, "server_label": label}
        item = {"type": kind, "tools": [tool | {"authorization": "secret"}]}
        with session("one"):
            client.responses.create(model="gpt-4o", input=[item, *history])
    assert '"shop"' in str(telemetry.turns[1])
    assert "secret" not in str(telemetry.turns)


@pytest.mark.parametrize(("field", "value"), [("context", "current_turn"), ("mode", "pro")])
def test_reasoning_options_are_named(telemetry, field, value):
    turn = miss_on_responses(telemetry, {}, {"reasoning": {field: value}})
    assert (turn["miss.cause"], turn["miss.path"]) == ("settings_changed", f"reasoning.{field}")


@pytest.mark.parametrize("before", ["container_1", {"id": "container_1"}])
def test_a_containers_skills_are_named(telemetry, before):
    after = {"id": "container_1", "skills": [{"type": "anthropic", "skill_id": "xlsx"}]}
    turn = miss_on_messages(telemetry, {"container": before}, {"container": after})
    assert (turn["miss.cause"], turn["miss.path"]) == ("settings_changed", "container.skills")


@pytest.mark.parametrize(
    "kind", ["image_generation_call", "shell_call_output", "tool_search_output", "program_output"]
)
def test_tokens_summed_over_a_hosted_tools_passes_raise_no_alarm(telemetry, kind):
    summed = response(output=[{"type": kind, "id": "item_1"}])
    summed["usage"]["input_tokens"] = 9000
    later = response("resp_2", read=2944)
    later["usage"]["input_tokens"] = 6000
    client = answering(openai.OpenAI, summed, later)
    for history in two_turns(TEXT):
        client.responses.create(model="gpt-4o", input=history)
    assert telemetry.turns[1]["outcome"] == "hit"


def test_writes_are_read_from_where_qwen_puts_them(telemetry):
    details = {"cached_tokens": 0, "cache_creation_input_tokens": 1200}
    usage = {"prompt_tokens": 1300, "completion_tokens": 5, "prompt_tokens_details": details}
    client = answering(openai.OpenAI, {"choices": [], "usage": usage})
    client.chat.completions.create(model="qwen-max", **ASK)
    assert telemetry.turns[0]["tokens.cache_creation"] == 1200


def test_the_plain_client_on_an_azure_endpoint_is_azure(telemetry):
    client = answering(
        openai.OpenAI, response(), base_url="https://acme.openai.azure.com/openai/v1"
    )
    client.responses.create(model="gpt-4o", input="Hello")
    assert telemetry.turns[0]["gen_ai.provider.name"] == "azure.ai.openai"


@pytest.mark.parametrize("field", ["speed", "output_format", "anthropic_beta"])
def test_a_setting_that_only_anthropic_has_tells_the_api(field):
    assert guess_api({"messages": [], field: "any"}) == "messages"
