"""The alerts and the dashboard. tests/cluster runs their queries on real metrics."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from chart import CHART, EVERYTHING, SOURCE, render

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
