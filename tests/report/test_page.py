"""The page, in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report.samples import READS, export, log, span
from tests.support.programs import require_program

OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
CHARTS = ["ratio", "ttft", "tokens", "layers"]


@pytest.fixture(scope="module")
def browser():
    program = require_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def visit(browser, report):
    """Opens the report of some files. Any console message or outside request fails the test."""
    pages, file, trouble = [], report.folder / "report.html", []

    def check(request):
        if request.url.partition("#")[0] != file.as_uri():
            trouble.append(request.url)

    def visit(*contents, at="", **device):
        if contents:
            assert report(*contents, html=file).code == 0
        pages.append(page := browser.new_page(**device))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("request", check)
        page.goto(file.as_uri() + at)
        return page

    yield visit
    for page in pages:
        page.close()
    assert trouble == []


def plotted(page, chart, axis="y"):
    traces = page.evaluate(f"document.getElementById('{chart}').data")
    return {trace.get("name"): trace[axis] for trace in traces}


def tooltip(page, point=0):
    """That of a miss, on the first chart."""
    page.evaluate(f"Plotly.Fx.hover('ratio', [{{curveNumber: 1, pointNumber: {point}}}])")
    return page.locator("#ratio .hovertext")


def listed(page):
    return page.locator("#sessions .name").all_inner_texts()


def ranges(page):
    return [page.evaluate(f"document.getElementById('{id}').layout.xaxis.range") for id in CHARTS]


def middle_of(page, chart):
    page.locator(f"#{chart}").scroll_into_view_if_needed()
    box = page.locator(f"#{chart} .nsewdrag").bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def session(name, *causes, lost=4000, model="big", path="system", ttft=0.5):
    """A cold turn, and then one for each cause. None is a hit."""
    shared = {"model": model, "ttft": ttft, "hash__system": "s"}
    spans = [span(name, 1, 9000, 0, 9000, **shared)]
    for turn, cause in enumerate(causes, 2):
        miss = {"miss__cause": cause, "miss__path": path, "tokens__missed": lost} if cause else {}
        spans.append(span(name, turn, 9000, 9000 - lost * bool(cause), 0, **shared, **miss))
    return export(*spans)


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
    page = visit(broken_session(), color_scheme=scheme)
    expect(page.locator("body")).to_have_css("background-color", f"rgb({paper})")
    assert plotted(page, "ratio") == {None: [0, 0.8, 0.125], "miss": [0.125]}
    assert plotted(page, "ttft")[None] == [0.9, 0.3, 1.2]
    assert plotted(page, "tokens") == {
        "read": [0, 4000, 1000],
        "written": [4000, 900, 7000],
        "uncached": [0, 100, 0],
    }
    assert plotted(page, "layers", "hovertext")["broke here"] == [
        "turn 3<br>system: broke here<br>system_changed<br>s"
    ]
    assert plotted(page, "layers", "x")["lost"] == [3]
    expect(page.locator("#tokens .bars .point")).to_have_count(9)
    expect(page.locator("#findings")).to_contain_text("4,000 tokens lost")


def test_500_sessions_can_be_filtered_and_chosen(visit):
    page = visit([line for n in range(125) for p in READS for line in log(p, f"{p}-{n}")])
    expect(page.locator("#sessions li")).to_have_count(500)
    expect(page.locator("#chosen")).to_have_text("flat_zero-0")
    page.fill("#filter", "sawtooth-124")
    page.locator("#sessions a").click()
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
    tooltip(page)
    expect(page.locator("#ratio .hoverlayer")).to_contain_text(odd)
    expect(page.locator("#made")).to_have_count(0)


def test_the_page_holds_no_prompt_text_by_default(report):
    file = report.folder / "report.html"
    assert "Secret plan" in report(broken_session(), html=file).out
    assert "Secret plan" not in file.read_text()


THREE = [
    session("a&b #1", "system_changed", "system_changed", "ttl_expired", lost=8000),
    session("second", *[None] * 19, "tools_changed"),
    session("third", None),
]


def test_the_plan_follows_the_verdict(visit):
    page = visit(THREE)
    order = page.eval_on_selector_all("section, .tiles", "all => all.map(each => each.id)")
    assert order[:2] == ["verdict", "plan"]
    expect(page.locator("#plan summary")).to_contain_text(
        ["system_changed", "ttl_expired", "tools_changed"]
    )
    expect(page.locator("#plan details").first).to_contain_text("Keep the system prompt the same")
    expect(visit([session("fine", None)]).locator("#plan")).to_have_count(0)


def test_a_link_a_reload_and_back_keep_the_session_and_the_filter(visit):
    page = visit(THREE)
    chosen, box = page.locator("#chosen"), page.locator("#filter")
    box.press_sequentially("changed")
    page.locator("#sessions a", has_text="second").click()
    expect(chosen).to_have_text("second")
    page.reload()
    for each in (page, visit(at="#" + page.url.partition("#")[2])):
        expect(each.locator("#chosen")).to_have_text("second")
        expect(each.locator("#filter")).to_have_value("changed")
        assert listed(each) == ["a&b #1", "second"]
    page.locator("#findings a").first.click()
    expect(chosen).to_have_text("a&b #1")
    expect(chosen).to_be_in_viewport()
    page.go_back()
    expect(chosen).to_have_text("second")
    expect(box).to_have_value("changed")
    page.go_back()
    page.go_back()  # the whole filter, not its last letter
    expect(box).to_have_value("")
    expect(visit(at="#session=gone").locator("#about")).to_contain_text("no session “gone”")


def test_dollars_rank_the_findings_and_show_on_sessions(visit):
    cheap = session("cheap", "tools_changed", lost=8000, model="small")
    page = visit([cheap, session("dear", "system_changed", lost=2000)])
    expect(page.locator("#findings h3 code")).to_have_text(["system_changed", "tools_changed"])
    # 9,000 written, 7,000 read and 2,000 uncached; those 2,000 could have been read.
    expect(page.locator("#sessions li").first).to_contain_text("cost $0.14, wasted $0.018")


def test_places_beyond_the_fifth_are_counted_and_can_be_opened(visit):
    names = "abcdefghijklmnopqrstuvw"
    page = visit([session(name, "system_changed", path=f"place.{name}") for name in names])
    expect(page.locator("#findings a:visible")).to_have_count(5)
    page.get_by_text("18 more places, in 18 turns").click()
    expect(page.locator("#findings a:visible")).to_have_count(20)
    expect(page.locator("#findings")).to_contain_text("3 more places, in 3 turns")


def test_the_filter_finds_a_lesser_cause_and_the_charts_follow_it(visit):
    page = visit(THREE)
    page.fill("#filter", "ttl_expired")
    assert listed(page) == ["a&b #1"]
    page.fill("#filter", "third")
    expect(page.locator("#chosen")).to_have_text("third")
    assert plotted(page, "ratio")[None] == [0, 1]
    page.fill("#filter", "nothing")
    expect(page.locator("#matches")).to_have_text("No listed session matches “nothing”.")
    expect(page.locator("#ratio")).to_be_hidden()
    page.fill("#filter", "")
    expect(page.locator("#ratio")).to_be_visible()


def test_an_exact_id_is_first_and_long_ids_show_where_they_differ(visit):
    long = [f"production-eu-west-tenant-{n}-support-agent-conversation" for n in (41, 47)]
    page = visit([session("s-10", "ttl_expired"), *(session(n, None) for n in ("s-1", *long))])
    page.fill("#filter", "s-1")
    assert listed(page) == ["s-1", "s-10"]
    page.fill("#filter", "tenant")
    assert listed(page) == long
    expect(page.locator("#sessions mark")).to_have_text(["nt-41-su", "nt-47-su"])
    assert page.eval_on_selector("#sessions", "list => list.scrollWidth <= list.clientWidth")


def test_unreported_reads_are_not_drawn_as_uncached(visit):
    lines = log(turns=3)
    lines[2]["cached"] = lines[2]["cache_hit_ratio"] = None
    tokens = plotted(visit(lines), "tokens")
    assert (tokens["uncached"], tokens["not reported"]) == ([5000, 1000, None], [None, None, 7000])


def test_a_repeated_turn_keeps_every_number(visit):
    lines = log(turns=9)[5:]
    page = visit([*lines[:2], lines[1] | {"ttft_s": 3}, *lines[2:]])
    assert plotted(page, "tokens", "x")["read"] == [6, 6.75, 7.25, 8, 9]
    page.click("#numbers summary")
    expect(page.locator("#numbers td:first-child")).to_have_text(["6", "7", "7", "8", "9"])


def test_a_session_that_recovered_says_what_it_lost(visit):
    spans = session("s", *["system_changed"] * 67)
    later = [span("s", n, 9000, 9000, 0, pattern="healthy") for n in range(69, 99)]
    page = visit([spans, export(*later)])
    expect(page.locator("#sessions .pattern")).to_have_text("healthy, 67 lost")
    expect(page.locator("#sessions .healthy")).to_have_count(0)
    expect(page.locator("#about")).to_contain_text("Missed in 67 turns: system_changed")


@pytest.mark.parametrize("way_out", ["double click", "button"])
def test_the_charts_zoom_together_and_back_out_to_their_own_session(visit, way_out):
    page = visit(THREE)
    page.locator("#sessions a", has_text="second").click()
    expect(page.locator("#chosen")).to_have_text("second")
    whole = ranges(page)
    assert whole == [[0.4, 21.6]] * 4
    x, y = middle_of(page, "ttft")
    page.mouse.move(x - 40, y)
    page.mouse.down()
    page.mouse.move(x + 40, y, steps=4)
    page.mouse.up()
    expect(page.locator("#whole")).to_be_visible()
    (first, last), *_ = zoomed = ranges(page)
    assert zoomed == [[first, last]] * 4
    assert 5 < first < last < 17
    page.click("#whole") if way_out == "button" else page.mouse.dblclick(*middle_of(page, "ratio"))
    expect(page.locator("#whole")).to_be_hidden()
    assert ranges(page) == whole


def luminance(css):
    """As WCAG defines it."""
    channels = [int(each) / 255 for each in re.findall(r"\d+", css)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_tooltip_can_be_read(visit, scheme):
    parts = tooltip(visit(THREE, color_scheme=scheme)).locator("path, text")
    fills = parts.evaluate_all("all => all.map(each => getComputedStyle(each).fill)")
    darker, lighter = sorted(map(luminance, fills))
    assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_nothing_is_cut_off_on_a_phone(visit):
    path = "messages[112].content[10].content[0].source.description"
    page = visit([session("s", *["breakpoint_on_volatile"] * 8, path=path)], **PHONE)
    chart = page.locator("#ratio").bounding_box()
    for point in range(8):
        box = tooltip(page, point).bounding_box()
        assert chart["x"] <= box["x"] < box["x"] + box["width"] <= chart["x"] + chart["width"]
    expect(tooltip(page)).to_contain_text(path)
    dollars = page.locator("#models td, #plan td").filter(has_text="$").all()
    assert len(dollars) >= 4
    assert all(box["x"] + box["width"] <= 390 for box in (d.bounding_box() for d in dollars))
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_swipe_on_a_chart_scrolls_the_page(visit):
    page = visit(THREE, **PHONE)
    x, y = middle_of(page, "ratio")
    before, top = ranges(page), page.evaluate("scrollY")
    touch = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 6]):
        finger = {"x": x + 6 * step, "y": y - 20 * step}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert page.evaluate("scrollY") > top + 50
    assert ranges(page) == before


def test_a_turns_numbers_can_be_reached_by_keyboard(visit):
    page = visit(THREE)
    page.focus("#filter")
    for key in ("Tab", "Tab", "Tab", "Enter"):  # past the link that skips the list
        page.keyboard.press(key)
    expect(page.locator("#chosen")).to_have_text("second")
    for key in ("Shift+Tab", "Shift+Tab", "Enter", "Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#numbers [role=region]")).to_be_focused()
    expect(page.locator("#numbers tr").last.locator("td")).to_have_text(
        ["21", "9,000", "5,000", "0", "56%", "0.50 s", "$0.045", "tools_changed at system"]
    )
