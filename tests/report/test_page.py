"""The page, in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report.samples import READS, export, log, span
from tests.support.programs import require_program

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


@pytest.fixture(scope="module")
def browser():
    program = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def visit(browser, report):
    """Opens the report of some files. Any console message or outside request fails the test."""
    page, file, trouble = browser.new_page(), report.folder / "report.html", []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))

    def visit(*contents, scheme="light"):
        assert report(*contents, html=file).code == 0
        page.emulate_media(color_scheme=scheme)
        page.goto(file.as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []


def plotted(page, chart, axis="y"):
    traces = page.evaluate(f"document.getElementById('{chart}').data")
    return {trace.get("name"): trace[axis] for trace in traces}


def broken_session(name="s", text="Secret plan, made at 09:1"):
    hashes = {"hash__tools": "t", "hash__system": "s", "hash__history": "h"}
    miss = {"miss__cause": "system_changed", "miss__layer": "system", "tokens__missed": 4000}
    excerpts = {"miss__excerpt__before": text + "5", "miss__excerpt__after": text + "6"}
    return [
        export(
            span(name, 1, 4000, 0, 4000, ttft=0.9, **hashes),
            span(name, 2, 5000, 4000, 900, ttft=0.3, **hashes),
            span(
                name, 3, 8000, 1000, 7000, ttft=1.2, miss__path=name, **hashes, **miss, **excerpts
            ),
        )
    ]


@pytest.mark.parametrize(("scheme", "paper"), [("light", "245, 246, 248"), ("dark", "17, 21, 27")])
def test_one_session_has_four_charts_and_its_findings(visit, scheme, paper):
    page = visit(broken_session(), scheme=scheme)
    expect(page.locator("body")).to_have_css("background-color", f"rgb({paper})")
    assert plotted(page, "ratio") == {None: [0, 0.8, 0.125], "miss": [0.125]}
    assert plotted(page, "ttft")[None] == [0.9, 0.3, 1.2]
    assert plotted(page, "tokens") == {
        "read": [0, 4000, 1000],
        "written": [4000, 900, 7000],
        "uncached": [0, 100, 0],
    }
    assert plotted(page, "layers", "hovertext")["broke here"] == [
        "turn 3, system: broke here<br>system_changed at s"
    ]
    assert plotted(page, "layers", "x")["lost"] == [3]
    expect(page.locator("#tokens .bars .point")).to_have_count(9)
    expect(page.locator("#findings")).to_contain_text("4,000 tokens lost")


def test_500_sessions_can_be_filtered_and_chosen(visit):
    page = visit([line for n in range(125) for p in READS for line in log(p, f"{p}-{n}")])
    expect(page.locator("#sessions li")).to_have_count(500)
    expect(page.locator("#chosen")).to_have_text("flat_zero-0")
    page.fill("#filter", "sawtooth-124")
    page.locator("#sessions li:visible button").click()
    expect(page.locator("#chosen")).to_have_text("sawtooth-124")
    assert plotted(page, "tokens")["read"] == [line["cached"] for line in log("sawtooth")]
    expect(page.locator("#layers")).to_contain_text("A plain log does not say")


def test_a_session_with_no_usage_or_ttft_says_so(visit):
    page = visit([export(span("s", 1, None, None, outcome="unreported"))])
    expect(page.locator("#ttft")).to_contain_text("Only streamed calls")
    expect(page.locator("#tokens")).to_contain_text("no usage")


def test_users_text_stays_text(visit, monkeypatch):
    monkeypatch.setenv("OTEL_PREFIXCACHE_CAPTURE_EXCERPT", "true")
    odd = '</script><b id="made">%{x}</b><!--'
    page = visit(broken_session(odd, odd))
    expect(page.locator("#chosen")).to_have_text(odd)
    expect(page.locator(".excerpt").first).to_have_text(odd + "5")
    page.evaluate("Plotly.Fx.hover('ratio', [{curveNumber: 1, pointNumber: 0}])")
    expect(page.locator("#ratio .hoverlayer")).to_contain_text(odd)
    expect(page.locator("#made")).to_have_count(0)


def test_the_page_holds_no_prompt_text_by_default(report):
    file = report.folder / "report.html"
    assert "Secret plan" in report(broken_session(), html=file).out
    assert "Secret plan" not in file.read_text()
