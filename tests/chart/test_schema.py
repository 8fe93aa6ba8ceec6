"""The values' schema is closed, and agrees with the agent on what a config is."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from chart import CHART, CTL, EVERYTHING, Object, helm, render
from readme import current_readme

FULL_POOL: Object = {
    "resourceName": "roce",
    "selectors": {
        "vendors": ["15b3"], "deviceIDs": ["1021", "101e", "0x101D"], "drivers": "mlx5_core",
        "ifNames": ["bond0"], "linkTypes": ["ether"], "pciAddresses": ["0000:3b:00.0"],
        "pfNames": ["p0#0-63"], "functionTypes": ["pf", "vf"],
    },
    "threadDomains": 1024, "vars": "auto", "placement": "perDevice", "rdmaCM": True,
    "deviceNode": "real", "requirePortActive": False, "numaHints": False,
    "preload": True, "memlock": "4Gi",
    "bundle": {"name": "example.com/Hca_a", "count": 1000, "threadDomains": 8, "vars": 1},
    "container": {"env": {"A": "yes"},
                  "mounts": [{"hostPath": "/a", "containerPath": "/b", "readOnly": True}]},
}


def in_pool(**keys: object) -> Object:
    return {"config": {"pools": [{"resourceName": "a", **keys}]}}


@pytest.mark.parametrize("values, named", [
    ({"imag": {}}, ["imag"]),
    ({"image": {"pullpolicy": "Never"}}, ["image", "pullpolicy"]),
    ({"image": {"tag": 1.10}}, ["image", "tag"]),
    ({"resources": {}}, ["resources"]),
    ({"pools": []}, ["pools"]),
    ({"agent": {"resources": {"request": {}}}}, ["agent", "request"]),
    ({"plugin": {"securityContext": {"fsGroup": 1}}}, ["plugin", "fsGroup"]),
    ({"plugin": {"logLevel": "loud"}}, ["plugin", "logLevel"]),
    ({"paths": {"state": "relative"}}, ["paths", "state"]),
    ({"paths": {"state": "/a/../b"}}, ["paths", "state"]),
    ({"paths": {"state": "/a}, b: {c"}}, ["paths", "state"]),
    ({"metrics": {"port": 80}}, ["metrics", "port"]),
    ({"metrics": {"podMonitor": True}}, ["metrics", "podMonitor"]),
    ({"simulator": {"enabled": "false"}}, ["simulator", "enabled"]),
    ({"simulator": {"uars": 100}}, ["simulator", "uars"]),
    ({"updateStrategy": {"rollingUpdate": {"maxSurge": -1}}}, ["maxSurge"]),
    ({"dra": {"runtimeHasCDI": "maybe"}}, ["dra", "runtimeHasCDI"]),
    ({"paths": {"pluginRegistry": "relative"}}, ["paths", "pluginRegistry"]),
    (in_pool(api="DRA"), ["pools", "api"]),
    ({"kube": {"evictAfter": 1}}, ["kube", "evictAfter"]),
    ({"simulator": {"topology": {"device": []}}}, ["topology", "device"]),
    ({"metrics": {"rules": {"runbookUrl": "docs/runbook.md"}}}, ["runbookUrl"]),
    ({"metrics": {"rules": {"alerts": {"VerbshareOveruse": {}}}}}, ["alerts", "VerbshareOveruse"]),
    ({"metrics": {"rules": {"alerts": {"VerbshareOverUse": {"for": 5}}}}}, ["VerbshareOverUse", "for"]),
    ({"metrics": {"rules": {"alerts": {"VerbshareOverUse": {"threshold": 1}}}}}, ["VerbshareOverUse", "threshold"]),
    ({"metrics": {"rules": {"alerts": {"VerbsharePoolNearlyFull": {"threshold": 80}}}}}, ["threshold"]),
    ({"config": {"configList": []}}, ["config", "configList"]),
    ({"config": {"pools": [{}]}}, ["pools", "resourceName"]),
    (in_pool(rdmaHcaMax=63), ["pools", "rdmaHcaMax"]),
    (in_pool(ifNames=["a"]), ["pools", "ifNames"]),
    (in_pool(threadDomains=-1), ["pools", "threadDomains"]),
    (in_pool(preload="yes"), ["pools", "preload"]),
    (in_pool(memlock="lots"), ["pools", "memlock"]),
    (in_pool(bundle=True), ["pools", "bundle"]),
    (in_pool(bundle={"rdmaHcaMax": 63}), ["bundle", "rdmaHcaMax"]),
    (in_pool(bundle={"threadDomains": "auto"}), ["bundle", "threadDomains"]),
    (in_pool(selectors={"deviceId": ["1021"]}), ["selectors", "deviceId"]),
    (in_pool(selectors={"deviceIDs": [0x1021]}), ["selectors", "deviceIDs"]),
], ids=str)
def test_a_bad_value_is_refused_with_its_path(values: Object, named: list[str]) -> None:
    result = helm("template", values=values)
    assert result.returncode != 0
    for word in ["schema", *named]:
        assert word in result.stderr


def check_config(values: Object, directory: Path) -> Object:
    """What the agent makes of the chart's config file, with the defaults filled in."""
    file = directory / "config.yaml"
    file.write_text(render(values)["ConfigMap/verbshare"]["data"]["config.yaml"])
    return dict(yaml.safe_load(subprocess.check_output([CTL, "check-config", file])))


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_the_agent_reads_the_default_pool(values: Object, tmp_path: Path) -> None:
    assert [pool["resourceName"] for pool in check_config(values, tmp_path)["pools"]] == ["mlx5"]


def test_the_schema_has_exactly_the_agents_keys(tmp_path: Path) -> None:
    config = check_config({"config": {"pools": [FULL_POOL]}}, tmp_path)
    [pool] = config["pools"]
    schema = json.loads((CHART / "values.schema.json").read_text())["definitions"]
    assert set(config) == set(schema["config"]["properties"])
    assert set(pool) == set(schema["pool"]["properties"])
    assert set(pool["selectors"]) == set(schema["selectors"]["properties"])
    assert set(pool["bundle"]) == set(schema["pool"]["properties"]["bundle"]["properties"])
    assert set(pool["selectors"]["deviceIDs"]) == {"1021", "101e", "101d"}
    assert pool["container"] == FULL_POOL["container"]


def test_the_readme_is_current() -> None:
    assert (CHART / "README.md").read_text() == current_readme(), "run tests/chart/readme.py"
