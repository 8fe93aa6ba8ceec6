"""The alerts and the dashboard. tests/cluster runs their queries on real metrics."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from chart import CHART, EVERYTHING, SOURCE, Object, render

RULES = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
ALERTS = {rule["alert"]: rule for group in RULES["groups"] for rule in group["rules"]}
CASES = Path(__file__).with_name("alert_cases.yaml")


def test_alerts_fire_when_they_should_and_not_before() -> None:
    if not shutil.which("promtool"):
        pytest.skip("promtool is missing; install prometheus")
    subprocess.run(["promtool", "test", "rules", CASES], check=True)


def test_every_alert_has_a_case_that_fires_and_one_that_does_not() -> None:
    cases = [case for test in yaml.safe_load(CASES.read_text())["tests"] for case in test["alert_rule_test"]]
    assert {(case["alertname"], "exp_alerts" in case) for case in cases} == {
        (name, fires) for name in ALERTS for fires in (True, False)}


def test_every_alert_names_its_entry_in_the_runbook() -> None:
    runbook = (SOURCE / "docs/runbook.md").read_text()
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
        assert f"\n## {name}\n" in runbook


def test_the_prometheus_rule_holds_the_tested_file() -> None:
    assert render(EVERYTHING)["PrometheusRule/verbshare"]["spec"] == RULES


def rules_with(**settings: object) -> dict[str, Object]:
    spec = render({"metrics": {"rules": {"enabled": True, **settings}}})["PrometheusRule/verbshare"]["spec"]
    return {rule["alert"]: rule for rule in spec["groups"][0]["rules"]}


def test_every_alert_can_be_turned_off() -> None:
    assert rules_with(alerts={name: {"enabled": False} for name in ALERTS}) == {}


def test_a_tuned_alert_changes_as_asked_and_no_other_does() -> None:
    full, drain = "VerbsharePoolNearlyFull", "VerbshareLeaseStuckDraining"
    tuned = rules_with(alerts={full: {"threshold": 0.75, "for": "1h", "severity": "info", "labels": {"a": "1"}},
                               drain: {"threshold": 2_000_000, "for": "0s"}})
    assert tuned == ALERTS | {
        full: ALERTS[full] | {"expr": ALERTS[full]["expr"].replace("0.9\n", "0.75"), "for": "1h",
                              "labels": {"severity": "info", "a": "1"}},
        drain: ALERTS[drain] | {"expr": ALERTS[drain]["expr"].replace("300", "2000000"), "for": "0s"}}


def test_every_alert_gets_the_common_labels_and_a_full_link() -> None:
    rules = rules_with(runbookUrl="https://example.com/runbook.md", alertLabels={"team": "network"})
    assert rules.keys() == ALERTS.keys()
    for name, rule in rules.items():
        assert rule["annotations"]["runbook_url"] == f"https://example.com/runbook.md#{name.lower()}"
        assert rule["labels"] == ALERTS[name]["labels"] | {"team": "network"}


def test_relabelings_follow_the_charts_own() -> None:
    step = {"action": "replace", "targetLabel": "zone", "replacement": "$1"}
    monitor = {"enabled": True, "relabelings": [step], "metricRelabelings": [step]}
    [plain], [endpoint] = (render(values)["PodMonitor/verbshare"]["spec"]["podMetricsEndpoints"]
                           for values in (EVERYTHING, {"metrics": {"podMonitor": monitor}}))
    assert endpoint == plain | {"relabelings": [*plain["relabelings"], step], "metricRelabelings": [step]}


def test_no_panel_counts_a_node_twice_while_it_has_two_pods(tmp_path: Path) -> None:
    """Node "two" has two pods that report the same, and node "one" has one. Each plugin has its own calls."""
    if not shutil.which("promtool"):
        pytest.skip("promtool is missing; install prometheus")
    panels = yaml.safe_load((CHART / "files/dashboard.yaml").read_text())["panels"]
    tests = []
    for panel in (each for each in panels if each["title"] != "Calls from the kubelet"):
        [target] = panel["targets"]
        one, two = (target["expr"].replace("$node", node).replace("$__rate_interval", "5m") for node in ("one", "two"))
        labels = "".join(f"{label}," for label in re.findall(r'\w+="\w+"', one))
        series = [{"series": f'{name}{{{labels} node="{node}", instance="{pod}", le="{bound}"}}', "values": "2+1x5"}
                  for name in set(re.findall(r"(\w+)\{", one)) for bound in ("1", "+Inf")
                  for node, pod in (("one", "a"), ("two", "b"), ("two", "c"))]
        tests.append({"name": panel["title"], "interval": "1m", "input_series": series, "promql_expr_test": [
            {"expr": f"sum({two}) - sum({one})", "eval_time": "5m", "exp_samples": [{"labels": "{}", "value": 0}]}]})
    (tmp_path / "cases").write_text(yaml.safe_dump({"tests": tests}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "cases"], check=True)


def test_the_pod_monitor_selects_the_plugin_and_not_the_simulator() -> None:
    objects = render(EVERYTHING)
    wanted = objects["PodMonitor/verbshare"]["spec"]["selector"]["matchLabels"].items()
    assert [name for name, each in objects.items() if each["kind"] == "DaemonSet"
            and wanted <= each["spec"]["template"]["metadata"]["labels"].items()] == ["DaemonSet/verbshare"]


def test_the_dashboards_panels_do_not_overlap() -> None:
    dashboard = json.loads(render(EVERYTHING)["ConfigMap/verbshare-dashboard"]["data"]["verbshare.json"])
    cells = [(box["x"] + x, box["y"] + y) for box in (panel["gridPos"] for panel in dashboard["panels"])
             for x in range(box["w"]) for y in range(box["h"])]
    assert cells and len(cells) == len(set(cells))
