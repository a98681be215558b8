"""Resending a whole history can cost more than the misses that cutting it brings."""

from otel_prefixcache.report.tables import plan_title
from tests.plan.runs import report_of


def agent(*, stamped, cuts):
    def run(provider):
        client, history = provider.openai(), []
        for turn in range(16):
            system = f"It is 09:{turn * stamped:02}. " + "Follow the rules. " * 1000
            for message in history[:-2] if cuts else ():
                message["content"] = message["content"][:40]
            history.append({"role": "user", "content": f"Page {turn} says this. " * 300})
            messages = [{"role": "system", "content": system}, *history]
            client.chat.completions.create(model="gpt-4.1", messages=messages)
            history.append({"role": "assistant", "content": f"Noted page {turn}."})

    return run


def test_a_last_step_that_costs_more_says_so_and_stays_out_of_the_total(telemetry):
    report = report_of(telemetry, agent(stamped=True, cuts=True))
    cut, whole = (report_of(telemetry, agent(stamped=False, cuts=c)).totals for c in (True, False))
    assert whole.cost_usd > cut.cost_usd
    last = report.fixes[-1]
    assert (last.cause, last.pays) == ("history_rewritten", False)
    assert last.policy.endswith("Here that costs more than it saves.")
    assert "after the first" in plan_title(report)
