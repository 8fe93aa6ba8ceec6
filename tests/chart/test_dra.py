"""What dra.enabled adds. tests/cluster runs the admission policy on a real API server."""

import shutil
from pathlib import Path

import pytest
import yaml

from chart import CHART, Object, by_name, daemonsets, helm, pod_template, refusal, render

DRA: Object = {"dra": {"enabled": True}}
CLAIMED: Object = {"resourceName": "a", "api": "dra"}


def with_pools(*pools: Object) -> Object:
    return DRA | {"config": {"pools": pools}}


def kube_container(values: Object) -> Object:
    return by_name(pod_template(values)["spec"]["containers"])["kube"]


def test_the_driver_brings_the_kube_container_to_every_group_and_writes_three_directories() -> None:
    specs = daemonsets(DRA | {"nodeGroups": {"a": {"config": {"pools": [CLAIMED | {"memlock": "1Gi"}]}}}})
    assert len(specs) == 2
    for pod in (spec["template"]["spec"] for spec in specs.values()):
        _, plugin, kube = pod["containers"]
        volumes, mounts = by_name(pod["volumes"]), by_name(kube["volumeMounts"])
        assert len(volumes) == len(pod["volumes"])
        assert {volumes[name]["hostPath"]["path"] for name in mounts if not mounts[name].get("readOnly")} == {
            "/var/lib/verbshare", "/var/run/cdi", "/var/lib/kubelet/plugins_registry"}
        assert {"--dra", "--runtime-has-cdi=auto", f"--cdi-dir={mounts['cdi']['mountPath']}",
                f"--plugin-registry-dir={mounts['plugin-registry']['mountPath']}"} <= set(kube["command"])
        assert not {"cdi", "plugin-registry"} & set(by_name(plugin["volumeMounts"]))


def test_the_driver_gets_all_that_kube_enabled_gives() -> None:
    values = with_pools(CLAIMED | {"overUse": "evict"}) | {"networkPolicy": {"enabled": True}}
    assert render(values) == render(values | {"kube": {"enabled": True}})
    assert "set serviceAccount.name" in refusal(DRA | {"serviceAccount": {"create": False}})


def test_the_kube_container_alone_is_no_driver() -> None:
    values = {"kube": {"enabled": True}}
    assert "--dra" not in kube_container(values)["command"]
    assert "DeviceClass/verbshare" not in render(values)


@pytest.mark.parametrize("value, flag", [(True, "yes"), ("yes", "yes"), (False, "no")])
def test_the_runtime_can_be_said_to_have_cdi(value: object, flag: str) -> None:
    assert f"--runtime-has-cdi={flag}" in kube_container({"dra": {"enabled": True, "runtimeHasCDI": value}})["command"]


@pytest.mark.parametrize("paths, registry", [
    ({"podResources": "/data/kubelet/pod-resources"}, "/data/kubelet/plugins_registry"),
    ({"pluginRegistry": "/opt/registry"}, "/opt/registry")], ids=str)
def test_the_plugin_registry_follows_a_moved_kubelet_root(paths: Object, registry: str) -> None:
    volumes = by_name(pod_template(DRA | {"paths": paths})["spec"]["volumes"])
    assert volumes["plugin-registry"]["hostPath"]["path"] == registry


@pytest.mark.parametrize("values, words", [
    ({"nodeGroups": {"gpu": {"config": {"pools": [CLAIMED]}}}}, "pool a has api: dra, and only the DRA driver offers"),
    ({"test": {"resource": "claim"}}, "set dra.enabled=true"),
    (DRA | {"paths": {"pluginRegistry": "/" + "a" * 80}}, "is over 80 bytes"),
], ids=lambda value: str(value)[:20])
def test_what_could_not_work_is_refused(values: Object, words: str) -> None:
    assert words in refusal(values)


def test_a_kubernetes_with_no_stable_dra_is_refused() -> None:
    assert "dra.enabled needs Kubernetes 1.34" in helm("template", "--kube-version=1.33.5", values=DRA).stderr


@pytest.mark.parametrize("version, guarded", [("1.34.1-vendor.2", True), ("1.35.0-vendor.2", False)])
def test_only_the_scheduler_of_1_34_is_kept_from_requests_for_several_nics(version: str, guarded: bool) -> None:
    text = helm("template", f"--kube-version={version}", values=DRA).stdout
    assert "kind: DeviceClass" in text and ("one request several NICs" in text) == guarded


def test_two_releases_share_no_object_if_one_leaves_out_the_device_class() -> None:
    first, second = render(DRA, "first"), render({"dra": {"enabled": True, "createDeviceClass": False}}, "second")
    assert first["DeviceClass/verbshare"]["spec"] == {"selectors": [{"cel": {"expression": 'device.driver == "verbshare"'}}]}
    assert len(second) == len(first) - 1 and not first.keys() & second.keys()


@pytest.mark.parametrize("values, claims", [
    (with_pools(CLAIMED, {"resourceName": "b"}), True),
    (with_pools({"resourceName": "b"}, CLAIMED), False),
    (with_pools({"resourceName": "b"}, CLAIMED) | {"test": {"resource": "claim"}}, True),
    (with_pools(CLAIMED | {"threadDomains": 0, "vars": 0}, {"resourceName": "b"}), False),
], ids=["first", "second", "named", "empty"])
def test_helm_test_makes_a_claim_for_a_claimed_pool(values: Object, claims: bool) -> None:
    objects = render(values)
    pod = objects["Pod/verbshare-test"]["spec"]
    assert pod["containers"][0]["resources"] == ({"claims": [{"name": "nic"}]} if claims else {"limits": {"rdma/b-td": 1}})
    assert [f"ResourceClaimTemplate/{each['resourceClaimTemplateName']}" for each in pod.get("resourceClaims", [])] == [
        key for key in objects if key.startswith("ResourceClaimTemplate/")]


def test_values_reused_from_before_the_driver_get_its_defaults(tmp_path: Path) -> None:
    chart = shutil.copytree(CHART, tmp_path / "chart")
    old = yaml.safe_load((CHART / "values.yaml").read_text())
    del old["dra"], old["paths"]["pluginRegistry"]
    (chart / "values.yaml").write_text(yaml.safe_dump(old))
    for values in ({}, with_pools(CLAIMED)):
        assert render(values, chart=chart) == render(values)


def test_the_notes_say_when_the_driver_has_no_pool() -> None:
    def notes(values: Object) -> str:
        result = helm("install", "--dry-run=client", "verbshare", values=values)
        assert result.returncode == 0, result.stderr
        return result.stdout.split("NOTES:")[1]

    idle, busy = notes(DRA), notes(with_pools(CLAIMED))
    assert "no pool has `api: dra`" in idle and "get resourceslices" not in idle
    assert "no pool has `api: dra`" not in busy and "get resourceslices" in busy
