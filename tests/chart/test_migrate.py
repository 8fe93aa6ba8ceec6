"""What `verbsharectl migrate` prints is values of this chart."""

import json
import subprocess

import yaml

from chart import CTL, render


def test_migrated_values_reach_the_agents_config_unchanged() -> None:
    old = {"configList": [
        {"resourceName": "Hca_A", "resourcePrefix": "example.com", "rdmaHcaMax": 10**12,
         "devices": ["no"]},
        {"resourceName": "007", "rdmaHcaMax": 63,
         "selectors": {"vendors": ["15b3"], "deviceIDs": ["1017"], "drivers": ["mlx5_core"],
                       "ifNames": ["eth0.5"], "linkTypes": ["ether"]}},
        {"resourceName": "x" * 63, "rdmaHcaMax": 1, "devices": ["ib0"]},
    ]}
    printed = subprocess.check_output([CTL, "migrate", "-"], input=json.dumps(old), text=True)
    values = yaml.safe_load(printed)
    config = yaml.safe_load(render(values)["ConfigMap/verbshare"]["data"]["config.yaml"])
    assert config["pools"] == values["config"]["pools"]
    assert [pool["bundle"]["name"] for pool in config["pools"]] == ["example.com/Hca_A", "007", "x" * 63]
