"""The shipped files are current, valid and consistent with each other."""

import json
import re
from urllib.parse import urlsplit

import pytest
import yaml

from grafana.generate.files import generated_files
from grafana.generate.thresholds import Thresholds
from tests.stack.panels import DASHBOARDS, panels_of
from tests.stack.services import COMPOSE
from tests.support.programs import ROOT, require_program, run

GRAFANA = ROOT / "grafana"
CORE_PANELS = {"barchart", "piechart", "stat", "state-timeline", "table", "timeseries"}


def load(name):
    return yaml.safe_load((GRAFANA / name).read_text())


def mounted_at(service, path):
    """The file of this repository that a container sees at a path."""
    for volume in COMPOSE[service]["volumes"]:
        source, target, *_ = volume.split(":")
        if path.startswith(target) and source.startswith("./"):
            return ROOT / (source + path.removeprefix(target))
    raise AssertionError(f"{service} has nothing at {path}")


def test_the_generated_files_are_current():
    stale = [
        name
        for name, text in generated_files(Thresholds()).items()
        if (GRAFANA / name).read_text(encoding="utf-8") != text
    ]
    assert not stale, "Run `python -m grafana.generate`."


def test_compose_pins_its_images_and_publishes_only_on_loopback():
    output = run(require_program("docker-compose"), "config", "--format=json", cwd=ROOT).stdout
    services = json.loads(output)["services"]
    assert set(services) == {
        "alertmanager",
        "collector",
        "grafana",
        "prometheus",
        "tempo",
        "valkey",
    }
    for service in services.values():
        assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        for volume in service.get("volumes", []):
            if volume["type"] == "bind":
                assert volume["read_only"]
                assert (ROOT / volume["source"]).exists()


@pytest.mark.parametrize("service", ["alertmanager", "collector", "prometheus", "tempo"])
def test_each_container_is_given_its_config(service):
    [path] = re.findall(r"-config(?:\.file)?=(\S+)", " ".join(COMPOSE[service]["command"]))
    assert mounted_at(service, path).is_file()


def test_prometheus_finds_the_rules():
    [pattern] = load("services/prometheus.yaml")["rule_files"]
    rules = mounted_at("prometheus", f"/etc/prometheus/{pattern}")
    assert list(rules.parent.glob(rules.name)) == [GRAFANA / "alerts/prefixcache.yaml"]


def test_grafana_finds_the_dashboards_and_its_data_sources():
    [provider] = load("provisioning/dashboards/prefixcache.yaml")["providers"]
    home = COMPOSE["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert mounted_at("grafana", provider["options"]["path"]) == GRAFANA / "dashboards"
    assert mounted_at("grafana", home).is_file()
    sources = {
        s["uid"]: s for s in load("provisioning/datasources/prefixcache.yaml")["datasources"]
    }
    assert all(urlsplit(source["url"]).hostname in COMPOSE for source in sources.values())
    [exemplars] = sources["prometheus"]["jsonData"]["exemplarTraceIdDestinations"]
    assert (exemplars["name"], sources[exemplars["datasourceUid"]]["type"]) == ("trace_id", "tempo")


def test_nobody_is_let_in_anonymously_and_nothing_reports_home():
    settings = COMPOSE["grafana"]["environment"]
    assert settings["GF_AUTH_ANONYMOUS_ENABLED"] == "false"
    assert settings["GF_ANALYTICS_REPORTING_ENABLED"] == "false"
    assert settings["GF_PLUGINS_PREINSTALL_AUTO_UPDATE"] == "false"
    assert load("services/tempo.yaml")["usage_report"] == {"reporting_enabled": False}


@pytest.mark.parametrize(("name", "source"), [("overview", "prometheus"), ("session", "tempo")])
def test_a_dashboard_is_classic_json_of_described_core_panels(name, source):
    dashboard, panels = DASHBOARDS[name], panels_of(name).values()
    assert "schemaVersion" in dashboard
    assert dashboard["templating"]["list"][0]["type"] == "datasource"
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(dashboard["panels"])
    assert len(panels) == sum(panel["type"] != "row" for panel in dashboard["panels"])
    for panel in panels:
        assert panel["type"] in CORE_PANELS
        assert panel["description"]
        assert panel["datasource"] == {"type": source, "uid": f"${{{source}}}"}
        assert panel["gridPos"]["x"] + panel["gridPos"]["w"] <= 24
        assert re.search('"(unit|mappings)"', json.dumps(panel["fieldConfig"]))


@pytest.mark.parametrize("name", DASHBOARDS)
def test_the_link_between_the_dashboards_is_in_plain_sight(name):
    [link] = DASHBOARDS[name]["links"]
    assert "placement" not in link
    assert all(link["tags"] == other["tags"] for other in DASHBOARDS.values())


def test_tempos_pickers_look_back_past_a_quiet_spell():
    sources = load("provisioning/datasources/prefixcache.yaml")["datasources"]
    [tempo] = (source for source in sources if source["type"] == "tempo")
    assert tempo["jsonData"]["timeRangeForTags"] == 7 * 24 * 3600


def test_every_alert_links_to_its_runbook_section():
    [group] = load("alerts/prefixcache.yaml")["groups"]
    for rule in (rule for rule in group["rules"] if "alert" in rule):
        page, anchor = rule["annotations"]["runbook_url"].split("#")
        assert anchor == rule["alert"].lower()
        assert f"\n### {rule['alert']}\n" in (ROOT / page).read_text()


def test_the_docs_list_every_threshold():
    page = (ROOT / "docs/alerts.md").read_text()
    assert [name for name in vars(Thresholds()) if f"`{name}`" not in page] == []
