import json

import pytest

from otel_prefixcache.cli import commands
from otel_prefixcache.engine.verdict.causes import CAUSES

ASK, ANSWER = {"role": "user", "content": "Un café?"}, {"role": "assistant", "content": "Oui."}
NEXT = [ASK, ANSWER, {"role": "user", "content": "Merci."}]
BUILDERS = {
    "system": lambda system, messages: {"system": system, "messages": messages},
    "messages[0].content": lambda system, messages: {
        "messages": [{"role": "system", "content": system}, *messages]
    },
    "instructions": lambda system, messages: {"instructions": system, "input": messages},
}
FIRST = {"model": "m", "system": "It is 09:15.", "messages": [ASK]}


@pytest.fixture
def diff(tmp_path, capsys):
    def diff(*contents, as_json=False):
        paths = tmp_path / "a.json", tmp_path / "b.json"
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if type(content) is bytes else json.dumps(content).encode())
        return commands.diff(*paths, as_json), *capsys.readouterr()

    return diff


@pytest.mark.parametrize("path", BUILDERS)
def test_each_api(diff, path):
    build = BUILDERS[path]
    first = build("It is 09:15.", [ASK])
    assert diff(first, build("It is 09:15.", NEXT), as_json=True) == (
        0,
        '{"stable":true,"breaks":[]}\n',
        "",
    )
    code, out, _ = diff(first, build("It is 09:16.", NEXT), as_json=True)
    assert code == 1
    only = {
        "cause": "system_changed",
        "layer": "system",
        "change": "timestamp",
        "path": path,
        "offset": 10,
        "excerpt": {"before": "It is 09:15.", "after": "It is 09:16.", "at": 10},
        "advice": CAUSES["system_changed"].advice,
    }
    assert json.loads(out) == {"stable": False, **only, "breaks": [only]}


def test_the_terminal_shows_the_spot(diff):
    code, out, _ = diff(FIRST, FIRST | {"system": "It is 09:16.", "messages": NEXT})
    assert code == 1
    assert "b.json breaks the prefix of" in out
    assert "after    It is 09:16.\n                      ^\n" in out


@pytest.mark.parametrize("more", [{"betas": ["a"]}, {"extra_body": {"speed": "fast"}}])
def test_saved_keyword_arguments_are_read_as_sent(diff, more):
    assert diff(FIRST | more, FIRST | more | {"messages": NEXT})[0] == 0
    assert "settings_changed" in diff(FIRST, FIRST | more | {"messages": NEXT})[1]


def test_a_first_turn_that_could_be_either_api_takes_the_others(diff):
    call = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
    later = {"messages": [ASK, {"role": "assistant", "content": [call]}]}
    assert diff({"messages": [ASK]}, later)[0] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_way_a_file_was_saved_changes_nothing(diff, encoding):
    later = FIRST | {"messages": NEXT}
    text = json.dumps(later, indent=2, sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    assert diff(FIRST, f"\r\n{text}\r\n".encode(encoding))[0] == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "b.json: the file is empty"),
        (b'{\n"messages": [],\n}', "b.json, line 3: not valid JSON"),
        (b'{"messages": []}\n{"messages": []}', "b.json, line 2: not valid JSON: Extra data"),
        (b'{\n"system": "caf\xe9"}', "b.json, line 2: not UTF-8"),
        (b'{"messages": [{"role": "user", "content": "\\ud83d"}]}', "b.json: holds half of a"),
        ({"messages": [], "extra_body": 5}, "b.json: not a model request"),
        ([ASK], "b.json: expected one request body"),
        ({"id": "msg_1"}, "b.json: not a model request"),
        ({"messages": "hello"}, "b.json: not a messages request"),
        ({"messages": [5]}, "b.json: not a messages request"),
        ({"input": "hello"}, "are for different APIs"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(diff, content, message):
    code, out, err = diff(FIRST, content)
    assert (code, out) == (2, "")
    assert message in err
