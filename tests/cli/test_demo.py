import re
from pathlib import Path

from otel_prefixcache.cli.demo import agents
from tests.support.otlp import OtlpReceiver
from tests.support.programs import free_port


def test_it_shows_four_patterns_their_causes_and_the_guilty_lines(cli, tmp_path):
    done = cli("demo", "--html", "page.html")
    assert (done.returncode, done.stderr) == (0, "Wrote page.html\n")
    assert done.stdout.startswith("Simulated provider")
    assert dict(re.findall(r"^([a-z]+-[a-z-]+) +([a-z_]+) +12 ", done.stdout, re.MULTILINE)) == {
        "append-only": "healthy",
        "clock-in-prompt": "flat_zero",
        "slow-builds": "sawtooth",
        "edited-context": "steady_decline",
    }
    causes = re.findall(r"^\d\. (\w+):", done.stdout, re.MULTILINE)
    assert sorted(causes) == [
        "context_changed",
        "history_rewritten",
        "system_changed",
        "ttl_expired",
    ]
    assert causes.index("history_rewritten") == causes.index("system_changed") + 1
    assert "history_rewritten: 8 turns, hidden behind another break" in done.stdout
    ratios = [
        int(n)
        for n in re.findall(
            r"^[\d ] +[A-Za-z].* (\d+)% +\$[\d.]+(?: +[\d.]+ s)? *$", done.stdout, re.MULTILINE
        )
    ]
    assert len(ratios) == 5
    assert ratios == sorted(set(ratios))
    source = Path(agents.__file__).read_text().splitlines()
    blamed = re.findall(r"agents\.py:(\d+)makesthechangingtext", "".join(done.stdout.split()))
    assert {source[int(line) - 1].split()[0] for line in blamed} >= {"system", "plan"}
    assert "simulated provider" in (tmp_path / "page.html").read_text()


def test_otlp_sends_spans_and_metrics(cli):
    with OtlpReceiver() as otlp:
        assert cli("demo", "--otlp", env=otlp.env).returncode == 0
    turns = [span for span in otlp.spans() if "prefixcache.turn" in span.attributes]
    assert len(turns) == otlp.total("prefixcache.turns") == 3 * 4 * agents.TURNS
    assert otlp.total("prefixcache.misses", {"prefixcache.miss.cause": "ttl_expired"}) == 9
    assert otlp.total("prefixcache.cost.wasted_usd") > 0


def test_otlp_with_no_collector_says_so(cli):
    nobody = f"http://127.0.0.1:{free_port()}"
    done = cli("demo", "--otlp", env={"OTEL_EXPORTER_OTLP_ENDPOINT": nobody})
    assert done.returncode == 2
    assert done.stderr.startswith(f"Error: no collector took the data at {nobody}")
