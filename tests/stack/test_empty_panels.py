"""What a new user sees: each panel's own text, rather than an error from Grafana."""

import pytest

from tests.stack.panels import frame, panels_of, with_grafana_packages

PANELS = panels_of("overview") | panels_of("session")
CHARTS = [title for title, panel in PANELS.items() if panel["type"] not in ("stat", "table")]
TEMPOS_COLUMNS = {"traceIdHidden": "string", "spanID": "string", "time": "time"}


def shows_its_own_text(kind, frames):
    """The conditions in Grafana's source for each kind of panel. A trend has none."""
    if kind == "state-timeline":
        return not frames
    no_rows = not any(column for columns in frames for column in columns.values())
    return no_rows and kind in ("barchart", "piechart", "timeseries")


@pytest.mark.parametrize(
    "answer",
    [[], [frame([], {}, refId="A")], [frame([], TEMPOS_COLUMNS, refId="A")]],
    ids=["no frame", "no fields", "no rows"],
)
def test_a_chart_with_no_data_shows_its_own_text(answer, tmp_path):
    only_tempos = any(each["fields"] for each in answer)
    titles = [title for title in CHARTS if title in panels_of("session") or not only_tempos]
    request = [
        {"transformations": PANELS[title].get("transformations", []), "frames": answer}
        for title in titles
    ]
    results = zip(titles, with_grafana_packages("transform", request, tmp_path), strict=True)
    assert [t for t, frames in results if not shows_its_own_text(PANELS[t]["type"], frames)] == []


def test_the_verdicts_over_time_keep_their_data(tmp_path):
    verdicts = frame([{"Time": 1000, "Value": 2}], {"Time": "time", "Value": "number"})
    steps = PANELS["Verdict over time"]["transformations"]
    request = [{"transformations": steps, "frames": [verdicts, verdicts]}]
    [frames] = with_grafana_packages("transform", request, tmp_path)
    assert frames == [{"Time": [1000], "Value": [2]}] * 2
