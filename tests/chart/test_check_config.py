"""`verbsharectl check-config` takes the chart's values."""

import json
import subprocess

import pytest
import yaml

from chart import CHART, CTL, render

VALUES = """\
image: {repository: example.com/verbshare}
kube: {enabled: true}
config:
  pools: &pools
    - {resourceName: ib, bundle: {}, overUse: evict}
nodeGroups:
  gpu:
    labelValues: [h100]
  removed: null
  storage:
    config: {resourcePrefix: example.com, pools: *pools}
"""


def check(text: str, *options: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run([CTL, "check-config", "-", *options], input=text, capture_output=True, text=True)


@pytest.mark.parametrize("heading", ["", "USER-SUPPLIED VALUES:\n", "\ufeff"], ids=repr)
def test_values_give_the_configs_that_the_agents_will_read(heading: str) -> None:
    objects = render(yaml.safe_load(VALUES))
    wanted = [yaml.safe_load(check(objects[f"ConfigMap/verbshare{suffix}"]["data"]["config.yaml"]).stdout)
              for suffix in ("", "-gpu", "-storage")]
    assert [config["pools"][0]["resourceName"] for config in wanted] == ["ib", "mlx5", "ib"]
    assert list(yaml.safe_load_all(check(heading + VALUES).stdout)) == wanted
    assert json.loads(check(heading + VALUES, "--json").stdout) == {
        "ok": True, "errors": [], "config": wanted[0], "nodeGroups": {"gpu": wanted[1], "storage": wanted[2]}}


def test_the_dra_driver_allows_its_pools_and_eviction() -> None:
    result = check(VALUES.replace("kube:", "dra:").replace("bundle: {}", "api: dra"))
    assert result.returncode == 0 and "api: dra" in result.stdout, result.stderr


def test_every_key_of_the_schema_is_known() -> None:
    keys = json.loads((CHART / "values.schema.json").read_text())["properties"]
    for text in (yaml.safe_dump(dict.fromkeys(keys)), (CHART / "values.yaml").read_text()):
        result = check(text)
        assert (result.stderr, result.stdout) == ("", check("version: v1").stdout)


@pytest.mark.parametrize("text, error", [
    (VALUES.replace("bundle:", "bundel:"), "config.pools[0].bundel (line 5): unknown key; did you mean bundle?"),
    (VALUES.replace("Prefix: example", "Prefix: Example"), "nodeGroups.storage.config.resourcePrefix (line 11): "),
    (VALUES.replace("true", "false"), "config.pools[0].overUse (line 5): only the kube container evicts; set kube"),
    (VALUES.replace("true", "maybe"), "kube.enabled (line 2): "),
    (VALUES.replace("bundle: {}", "api: dra"), "config.pools[0].api (line 5): only the DRA driver offers such a pool; set"),
    (VALUES.replace("kube:", "dra:").replace("overUse: evict", "api: dra"), "config.pools[0].bundle (line 5): a pool with"),
    ("image: {}\nconfg: {}", "confg (line 2): unknown key; did you mean config?"),
    ("image: {}\npools: []", "pools (line 2): wrong level; it belongs under config"),
    ("nodeGroups: {a: {pools: []}}", "nodeGroups.a.pools (line 1): wrong level; it belongs under config"),
    ("nodeGroups: [a]", "nodeGroups (line 1): expected a map"),
    ("config: |\n  pools: []", "config (line 1): expected a map"),
    ("", "it is empty; pipe a config in"),
    ("#" * 300_000, "larger than 256 KiB"),
], ids=lambda text: text[:20])
def test_an_error_has_its_path_and_line_in_the_values(text: str, error: str) -> None:
    result = check(text)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"verbsharectl: standard input: {error}" in result.stderr
