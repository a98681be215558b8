"""The same calls give the same breaks through spans, `run`, the guard and `diff`."""

import json
import re
import sys
from itertools import pairwise

import pytest

from otel_prefixcache.cli import commands
from otel_prefixcache.testing import PrefixGuard, SimulatedProvider, assert_prefix_stable

PLAY = """
import json
from otel_prefixcache.testing import SimulatedProvider
client = SimulatedProvider().anthropic()
for request in json.load(open("requests.json")):
    client.messages.create(**request)
"""
# For each turn after the first: its breaks, in cache order.
EXPECTED = [[], ["tools_changed", "system_changed"], [], ["history_rewritten"]]


def conversation():
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in ("read", "write")]
    minute, history = 15, []
    for turn in range(1, 6):
        history.append({"role": "user", "content": f"Question {turn}. " * 500})
        if turn == 3:
            tools, minute = tools[::-1], 16
        if turn == 5:
            history[2] = {"role": "user", "content": "[removed]"}
        yield {
            "model": "claude-sonnet-5-5",
            "max_tokens": 9,
            "cache_control": {"type": "ephemeral"},
            "tools": tools,
            "system": f"It is 09:{minute}. " + "Be brief and exact. " * 400,
            "messages": list(history),
        }
        history.append({"role": "assistant", "content": f"Answer {turn}"})


REQUESTS = list(conversation())


def test_every_way_in_finds_the_same_breaks(telemetry, cli, tmp_path, capsys):
    client = SimulatedProvider().anthropic()
    with PrefixGuard() as guard:
        for request in REQUESTS:
            client.messages.create(**request)
    turns = telemetry.turns[1:]
    assert [
        [turn["miss.cause"], *turn.get("miss.also", ())] if "miss.cause" in turn else []
        for turn in turns
    ] == EXPECTED
    paths = [turn["miss.path"] for turn in turns if "miss.path" in turn]

    files = [tmp_path / f"{number}.json" for number in range(len(REQUESTS))]
    for file, request in zip(files, REQUESTS, strict=True):
        file.write_text(json.dumps(request))
    diffs = []
    for pair in pairwise(files):
        commands.diff(*pair, as_json=True)
        diffs.append(json.loads(capsys.readouterr().out)["breaks"])
    assert [[each["cause"] for each in breaks] for breaks in diffs] == EXPECTED
    assert [breaks[0]["path"] for breaks in diffs if breaks] == paths

    for check in (guard.assert_stable, lambda **allow: assert_prefix_stable(REQUESTS, **allow)):
        with pytest.raises(AssertionError, match="changed in 2 turns") as failure:
            check()
        assert re.findall(r"cause +(\w+)\n +where +([^,\n]+)", str(failure.value)) == [
            (each["cause"], each["path"]) for breaks in diffs for each in breaks
        ]
        with pytest.raises(AssertionError, match=r"in 1 turn \(system_changed\)"):
            check(allow=["tools_changed", "history_rewritten"])

    (tmp_path / "requests.json").write_text(json.dumps(REQUESTS))
    done = cli("run", "--save", "turns.json", "--", sys.executable, "-c", PLAY)
    assert "hides    system_changed (1 turn)" in done.stderr
    commands.report([tmp_path / "turns.json"], None, True, False)
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert sorted(
        (place["turn"], [finding["cause"], *finding["also"]], place["path"])
        for finding in findings
        for place in finding["places"]
    ) == [(3, EXPECTED[1], paths[0]), (5, EXPECTED[3], paths[1])]
