"""How the pods roll, and that the values of 0.1.0 mean what they did."""

import shutil
from pathlib import Path

import pytest
import yaml

from chart import CHART, EVERYTHING, Object, by_name, daemonsets, refusal, render

OLD_VALUES = Path(__file__).with_name("values-0.1.0.yaml")


@pytest.mark.parametrize("given, surge, unavailable", [
    ({}, "10%", 0),
    ({"maxSurge": 3}, 3, 0),
    ({"maxUnavailable": "0%"}, "10%", 0),
    ({"maxUnavailable": 1}, 0, 1),
    ({"maxSurge": 0}, 0, "10%"),
    ({"maxSurge": 0, "maxUnavailable": "25%"}, 0, "25%"),
], ids=str)
def test_the_roll_surges_unless_the_values_say_otherwise(given: Object, surge: object, unavailable: object) -> None:
    strategy = daemonsets({"updateStrategy": {"rollingUpdate": given}})["verbshare"]["updateStrategy"]
    assert strategy == {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def test_a_surge_and_unavailable_pods_together_are_refused() -> None:
    assert "set one of them to 0" in refusal({"updateStrategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}})


def test_the_values_file_of_0_1_0_keeps_its_daemonset_and_its_roll() -> None:
    spec = daemonsets(yaml.safe_load(OLD_VALUES.read_text()))["verbshare"]
    assert spec["selector"] == {"matchLabels": {
        "app.kubernetes.io/name": "verbshare", "app.kubernetes.io/instance": "verbshare",
        "app.kubernetes.io/component": "node"}}
    assert spec["updateStrategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": "10%"}
    assert list(by_name(spec["template"]["spec"]["containers"])) == ["agent", "plugin"]


@pytest.mark.parametrize("values", [{}, EVERYTHING | {
    "nodeGroups": {"a": {"config": {"pools": [
        {"resourceName": "a", "api": "dra", "memlock": "1Gi", "overUse": "evict"}]}}},
}], ids=["as they were", "with everything turned on"])
def test_values_reused_from_0_1_0_get_the_new_defaults(values: Object, tmp_path: Path) -> None:
    """`helm upgrade --reuse-values` puts the old chart's values in place of values.yaml."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(OLD_VALUES, chart / "values.yaml")
    kept = {"updateStrategy": {"rollingUpdate": {"maxUnavailable": "10%"}},
            "plugin": {"resources": {"requests": {"cpu": "10m"}}}}
    assert render(values, chart=chart) == render(values | kept)
