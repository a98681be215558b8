"""Layer hashes ignore what providers ignore, and see what they see."""

import copy
import json

import pytest

from otel_prefixcache.engine.hashes import layer_hashes, shared_key
from otel_prefixcache.wire import read_prompt

MARKER = {"cache_control": {"type": "ephemeral"}}
REQUEST = {
    "model": "claude-sonnet-4-6",
    "max_tokens": 10,
    "tools": [{"name": "grep", "input_schema": {"type": "object", "title": "Grep"}}],
    "system": [{"type": "text", "text": "Rules"} | MARKER, {"type": "text", "text": "Notes"}],
    "thinking": {"type": "enabled", "budget_tokens": 2000},
    "messages": [
        {"role": "user", "content": "Task"},
        {
            "role": "assistant",
            "content": [
                {"type": "tool_use", "id": "t1", "name": "grep", "input": {"a": 1, "b": 2}}
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "t1", "content": "Found"} | MARKER,
                {"type": "text", "text": "It is noon"},
            ],
        },
    ],
}


def hashes(request, api="messages", key=None, secret=b"one"):
    return layer_hashes(read_prompt(api, json.dumps(request).encode()), shared_key(key, secret))


def backwards(value):
    return dict(reversed(value.items()))


def block(request, message, index=0):
    return request["messages"][message]["content"][index]


BILLING = {"type": "text", "text": "x-anthropic-billing-header: cch=1"}
EDITS = {
    "max_tokens": (lambda r: r.update(max_tokens=99, temperature=1, stream=True), None),
    "default setting": (lambda r: r.update(tool_choice={"type": "auto"}), None),
    "field order": (lambda r: r.update(tools=[backwards(r["tools"][0])]), None),
    "setting's order": (lambda r: r.update(thinking=backwards(r["thinking"])), None),
    "null field": (lambda r: block(r, 2).update(is_error=None), None),
    "marker on a tool": (lambda r: r["tools"][0].update(MARKER), None),
    "deferred tool": (lambda r: r["tools"].insert(0, {"name": "x", "defer_loading": True}), None),
    "billing header": (lambda r: r["system"].insert(0, BILLING), None),
    "string as a block": (
        lambda r: r["messages"][0].update(content=[{"type": "text", "text": "Task"}]),
        None,
    ),
    "result as a block": (
        lambda r: block(r, 2).update(content=[{"type": "text", "text": "Found"}]),
        None,
    ),
    "schema order": (
        lambda r: r["tools"][0].update(input_schema=backwards(r["tools"][0]["input_schema"])),
        "tools",
    ),
    "system text": (lambda r: r["system"][0].update(text="Rules "), "system"),
    "after the system's marker": (lambda r: r["system"][1].update(text="More"), "context"),
    "opener": (lambda r: r["messages"][0].update(content="Other"), "context"),
    "input order": (lambda r: block(r, 1).update(input={"b": 2, "a": 1}), "history"),
    "number format": (lambda r: block(r, 1).update(input={"a": 1.0, "b": 2}), "history"),
    "a user's own cache_control": (lambda r: block(r, 1)["input"].update(MARKER), "history"),
    "a block's status": (lambda r: block(r, 1).update(status="completed", index=0), None),
    "a status inside a result": (
        lambda r: block(r, 2).update(content=[{"type": "text", "text": "Found"}, {"status": 1}]),
        "history",
    ),
    "tail": (lambda r: block(r, 2, 1).update(text="It is one"), "tail"),
    "budget": (lambda r: r["thinking"].update(budget_tokens=3000), "settings"),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_changes_its_own_layer_or_none(name):
    edit, layer = EDITS[name]
    edited = copy.deepcopy(REQUEST)
    edit(edited)
    before, after = hashes(REQUEST), hashes(edited)
    assert before.keys() == after.keys()
    assert [key for key in before if before[key] != after[key]] == ([layer] if layer else [])


@pytest.mark.parametrize(
    ("roles", "layers"),
    [
        ("user", "tail"),
        ("system user", "system tail"),
        ("system user user", "system context tail"),
        ("developer user assistant user", "system context history tail"),
    ],
)
@pytest.mark.parametrize(("api", "field"), [("chat", "messages"), ("responses", "input")])
def test_empty_layers_are_absent(api, field, roles, layers):
    turns = [{"role": role, "content": "Text"} for role in roles.split()]
    assert list(hashes({"model": "m", field: turns}, api)) == layers.split()


@pytest.mark.parametrize("secret", [b"other", None])
def test_no_layer_compares_across_secrets(secret):
    assert not set(hashes(REQUEST).values()) & set(hashes(REQUEST, secret=secret).values())


def test_a_key_covers_every_layer_in_every_process():
    keyed = hashes(REQUEST, key="k" * 100)
    assert keyed == hashes(REQUEST, key="k" * 100, secret=b"other")
    for unlike in (hashes(REQUEST), hashes(REQUEST, key="another")):
        assert not set(keyed.values()) & set(unlike.values())


@pytest.mark.parametrize("empty", ["", [], None])
@pytest.mark.parametrize("api", ["messages", "chat"])
def test_an_empty_reply_is_still_history(api, empty):
    asked = {"role": "user", "content": "Text"}
    request = {"model": "m", "messages": [asked, {"role": "assistant", "content": empty}, asked]}
    assert list(hashes(request, api)) == ["context", "history", "tail"]
