"""`diff` and the guard take these APIs' bodies, and their libraries' keyword arguments."""

import json

import pytest
from google.genai import types

from otel_prefixcache.engine.diff.comparison import every_break
from otel_prefixcache.logs.requests import as_sent, read_prompts
from otel_prefixcache.testing import assert_prefix_stable
from otel_prefixcache.wire import guess_api

POINT = {"cachePoint": {"type": "default"}}


def converse(system, turns):
    image = {"image": {"format": "png", "source": {"bytes": b"\x89PNG"}}}
    messages = [{"role": r, "content": [{"text": r}, image]} for r in ("user", "assistant", "user")]
    messages[turns - 1]["content"].append(POINT)
    return {"modelId": "a.b", "system": [{"text": system}, POINT], "messages": messages[:turns]}


def invoke_model(system, turns):
    messages = [{"role": role, "content": role} for role in ("user", "assistant", "user")]
    body = {"anthropic_version": "v", "system": system, "messages": messages[:turns]}
    return {"modelId": "a.b", "body": json.dumps(body).encode(), "contentType": "application/json"}


def look_up(city: str) -> str:
    """Find a city."""


def generate_content(system, turns):
    reply = types.Content(role="model", parts=[types.Part(text="Hello")])
    contents = "Hi" if turns == 1 else ["Hi", reply, types.Part.from_text(text="Go on")]
    config = types.GenerateContentConfig(system_instruction=system, tools=[look_up])
    return {"model": "gemini-2.5-pro", "contents": contents, "config": config}


def snake_case_body(system, turns):
    call = {"function_call": {"name": "f", "args": {}}, "thought_signature": str(turns)}
    contents = [{"parts": {"text": "Hi"}}, {"role": "model", "parts": [call]}, {"parts": []}]
    return {"system_instruction": {"parts": {"text": system}}, "contents": contents[:turns]}


def interaction(system, turns):
    steps = [
        {"type": kind, "content": "Hi"} for kind in ("user_input", "model_output", "user_input")
    ]
    return {"model": "g", "system_instruction": system, "input": steps if turns > 1 else "Hi"}


def breaks(*requests):
    prompts = read_prompts(("request", as_sent(each)) for each in requests)
    return [(each.cause, each.path) for each in every_break(*prompts)]


@pytest.mark.parametrize(
    ("request_of", "api", "path"),
    [
        (converse, "converse", "system[0].text"),
        (invoke_model, "messages", "system"),
        (generate_content, "generate_content", "systemInstruction.parts[0].text"),
        (snake_case_body, "generate_content", "system_instruction.parts.text"),
        (interaction, "interactions", "system_instruction"),
    ],
)
def test_a_growing_conversation_and_a_changed_system_prompt(request_of, api, path):
    first = request_of("Be brief.", 1)
    assert guess_api(as_sent(first)) == api
    assert_prefix_stable([first, request_of("Be brief.", 3)])
    assert breaks(first, request_of("Be kind.", 3)) == [("system_changed", path)]


@pytest.mark.parametrize(
    ("request_of", "field"),
    [(converse, "modelId"), (invoke_model, "modelId"), (generate_content, "model")],
)
def test_the_model_is_among_the_arguments(request_of, field):
    later = request_of("Be brief.", 3) | {field: "a.c"}
    assert breaks(request_of("Be brief.", 1), later) == [("model_changed", "model")]


def test_the_case_style_of_geminis_fields_is_no_change_but_is_kept_in_paths():
    def body(declarations, schema, data, mime, kind="object"):
        return {
            "tools": [{declarations: [{"name": "f", schema: {"type": kind}}]}],
            "contents": [{"parts": [{data: {mime: "image/png", "data": "AAAA"}}]}],
        }

    camel = body("functionDeclarations", "parametersJsonSchema", "inlineData", "mimeType")
    snake = "function_declarations", "parameters_json_schema", "inline_data", "mime_type"
    assert breaks(camel, body(*snake)) == []
    assert breaks(camel, body(*snake, "string")) == [
        ("tools_changed", "tools[0].function_declarations[0].parameters_json_schema")
    ]


def test_an_explicit_caches_project_is_not_quoted():
    bodies = [
        {"cachedContent": f"projects/SECRET/locations/l/cachedContents/{n}", "contents": []}
        for n in (1, 2)
    ]
    (found,) = every_break(*read_prompts(("request", body) for body in bodies))
    assert found.path == "cachedContent"
    assert "SECRET" not in repr(found.excerpt)
