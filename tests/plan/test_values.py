"""Several values that change in one block of text, against real reruns."""

import json
import uuid

import pytest

from otel_prefixcache.cli import commands
from otel_prefixcache.engine.verdict.replay.values import further_values
from otel_prefixcache.model.breaks import Break
from otel_prefixcache.report.comparison import compare
from otel_prefixcache.testing import SimulatedProvider, assert_prefix_stable
from tests.plan.runs import report_of

RULES = " ".join(f"Rule {n} is to check shelf {7 * n}." for n in range(300))
HOBBIES = ["runs", "swims", "reads", "cooks", "paints", "hikes", "knits", "dances"]
VALUES = {
    "timestamp": lambda turn: f"2027-01-02 09:{turn:02}:00",
    "identifier": lambda turn: str(uuid.uuid5(uuid.NAMESPACE_OID, str(turn))),
    "edited": lambda turn: HOBBIES[turn],
}
APART = (
    f"It is {{timestamp}}.\n{RULES}\nRequest id: {{identifier}}\n{RULES}\nAda {{edited}}.\n{RULES}"
)
ADJACENT = f"Time: {{timestamp}}\nRequest id: {{identifier}}\nMemory: Ada {{edited}}.\n{RULES}"


def agent(sdk, template, periods, *, one_shots=False):
    """`periods` says after how many turns each value changes. The others never do."""

    def run(provider):
        client, history = getattr(provider, sdk)(), []
        for turn in range(8):
            values = {name: make(turn // periods.get(name, 99)) for name, make in VALUES.items()}
            system = template.format(**values)
            history = [*([] if one_shots else history), {"role": "user", "content": f"Q{turn}?"}]
            if sdk == "openai":
                messages = [{"role": "system", "content": system}, *history]
                client.chat.completions.create(model="gpt-4.1", messages=messages)
            else:
                mark = {"cache_control": {"type": "ephemeral"}}
                client.messages.create(
                    model="claude-sonnet-5-5",
                    max_tokens=9,
                    system=[{"type": "text", "text": system, **mark}],
                    messages=history,
                    **mark,
                )
            history.append({"role": "assistant", "content": f"Answer {turn}."})

    return run


@pytest.mark.slow
@pytest.mark.parametrize("sdk", ["anthropic", "openai"])
@pytest.mark.parametrize(
    ("template", "periods", "one_shots"),
    [
        (APART, {"timestamp": 1, "identifier": 1, "edited": 1}, False),
        (APART, {"timestamp": 4, "identifier": 1}, False),
        (APART, {"timestamp": 1, "identifier": 1}, True),
        (ADJACENT, {"timestamp": 1, "identifier": 2, "edited": 1}, False),
    ],
    ids=["apart", "a slow clock", "one-shots", "adjacent"],
)
def test_each_value_is_a_step(telemetry, sdk, template, periods, one_shots):
    fixes = report_of(telemetry, agent(sdk, template, periods, one_shots=one_shots)).fixes
    assert [fix.place.change for fix in fixes] == list(periods)
    assert [bool(fix.hidden_turns) for fix in fixes] == [False, *[True] * (len(fixes) - 1)]
    left = dict(periods)
    for fix in fixes:
        del left[fix.place.change]
        real = report_of(telemetry, agent(sdk, template, left, one_shots=one_shots)).totals
        assert fix.hit_ratio == pytest.approx(real.hit_ratio, abs=0.05)
        assert fix.cost_usd == pytest.approx(real.cost_usd, rel=0.1)


@pytest.mark.parametrize(
    ("cause", "old", "new", "further"),
    [
        ("system_changed", "1 May 2027 at the hour 23:59.", "2 May 2027 at the hour 00:00.", 0),
        ("system_changed", f"1:00 {RULES} " * 4, f"2:00 {RULES} " * 4, 3),
        ("system_changed", f"1:00 {RULES} " * 5, f"2:00 {RULES} " * 5, 0),
        ("context_changed", f"1:00 {RULES}", f"2:00 {RULES} Observation: none.", 0),
    ],
    ids=["a date and its time", "four clocks", "a list", "a growing transcript"],
)
def test_what_is_one_fault(cause, old, new, further):
    first = Break(cause, change="timestamp", offset=0)
    assert len(further_values(first, old, new, continues=True)) == further


def test_the_guard_and_diff_list_each_value(prefixcache, tmp_path, capsys):
    provider = SimulatedProvider()
    agent("anthropic", APART, dict.fromkeys(VALUES, 1))(provider)
    bodies = [call.body for call in provider.calls]
    for check in (prefixcache.assert_stable, lambda: assert_prefix_stable(bodies)):
        with pytest.raises(AssertionError) as failure:
            check()
        places = [line for line in str(failure.value).splitlines() if line.startswith("   where")]
        assert [line.split()[-1] for line in places] == list(VALUES)
    files = [tmp_path / "a.json", tmp_path / "b.json"]
    for file, body in zip(files, bodies, strict=False):
        file.write_text(json.dumps(body))
    commands.diff(*files, as_json=True)
    assert [each["change"] for each in json.loads(capsys.readouterr().out)["breaks"]] == [*VALUES]


def test_compare_tells_the_values_of_a_block_apart(telemetry):
    one, both = (
        report_of(telemetry, agent("anthropic", APART, dict.fromkeys(names, 1)))
        for names in (["identifier"], ["timestamp", "identifier"])
    )
    assert [fix.place.change for fix in compare(both, one).mended] == ["timestamp"]
    assert [fix.place.change for fix in compare(one, both).new] == ["timestamp"]
