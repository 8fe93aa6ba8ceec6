"""What the chart puts on a cluster."""

import os
import re
import subprocess

import pytest
import yaml

from chart import (CHART, EVERYTHING, SOURCE, Object, by_name, daemonsets, helm, helm_directory, pod_template,
                   refusal, render)


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_lint_finds_nothing(values: Object) -> None:
    result = helm("lint", "--strict", values=values)
    assert result.returncode == 0, result.stdout + result.stderr


def test_renders_are_stable_and_the_only_hook_is_the_test() -> None:
    renders = {helm("template", values=EVERYTHING).stdout for _ in range(5)}
    assert len(renders) == 1
    assert re.findall("helm.sh/hook.*", renders.pop()) == ["helm.sh/hook: test"]


def test_plain_manifests_are_the_charts() -> None:
    path = f"{helm_directory()}:{os.environ['PATH']}"
    fresh = subprocess.check_output(SOURCE / "deploy/render-manifests", env={"PATH": path}, text=True)
    kept = (SOURCE / "deploy/verbshare.yaml").read_text()
    assert kept == fresh, "run deploy/render-manifests >deploy/verbshare.yaml"


def test_chart_and_examples_have_the_projects_version() -> None:
    [version] = re.findall(r"project\(verbshare VERSION (\S+)", (SOURCE / "CMakeLists.txt").read_text())
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (version, version)
    examples = "".join(path.read_text() for path in SOURCE.glob("deploy/examples/*"))
    assert set(re.findall(r"localhost/verbshare:(\S+)", examples)) == {version}


def test_by_default_there_is_one_daemonset_with_no_host_namespace_or_api_access() -> None:
    assert set(render({})) == {"ConfigMap/verbshare", "DaemonSet/verbshare", "ServiceAccount/verbshare", "Pod/verbshare-test"}
    pod = pod_template({})["spec"]
    assert not {"hostNetwork", "hostPID", "hostIPC"} & set(pod)
    assert pod["automountServiceAccountToken"] is False


def privileged_containers(values: Object) -> list[str]:
    return [container["name"]
            for each in render(values).values() if each["kind"] == "DaemonSet"
            for container in each["spec"]["template"]["spec"]["containers"]
            if container["securityContext"].get("privileged")]


def test_only_an_agent_with_real_nics_is_privileged() -> None:
    assert privileged_containers({}) == ["agent"]
    assert privileged_containers(EVERYTHING) == []


def test_the_agent_can_write_only_its_state_and_its_copy_of_the_config() -> None:
    agent = by_name(pod_template({})["spec"]["containers"])["agent"]
    assert agent["securityContext"]["readOnlyRootFilesystem"]
    assert [mount["name"] for mount in agent["volumeMounts"] if not mount.get("readOnly")] == ["config-copy", "state"]


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_the_agent_gets_the_hooks_directories_only_for_memlock_and_the_plugin_never(values: Object) -> None:
    pools = [{"resourceName": "a", "memlock": "1Gi"}, {"resourceName": "b"}]
    pod = pod_template(values | {"config": {"pools": pools}, "paths": {"hook": "/opt/hook"}})["spec"]
    agent, plugin, *_ = pod["containers"]
    for name, path in (("cdi", "/var/run/cdi"), ("hook", "/opt/hook")):
        assert f"--{name}-dir={path}" in agent["command"]
        assert by_name(agent["volumeMounts"])[name] == {"name": name, "mountPath": path}
        assert by_name(pod["volumes"])[name]["hostPath"] == {"path": path, "type": "DirectoryOrCreate"}
        assert name not in by_name(plugin["volumeMounts"])
        assert name not in by_name(pod_template(values)["spec"]["containers"][0]["volumeMounts"])
        assert name not in by_name(pod_template({})["spec"]["volumes"])


def test_a_change_of_config_rolls_the_pods() -> None:
    def template(units: int) -> object:
        return pod_template({"config": {"pools": [{"resourceName": "a", "threadDomains": units}]}})

    assert template(8) == template(8)
    assert template(8) != template(9)


def test_an_upgrade_leaves_the_simulator_alone() -> None:
    before = render(EVERYTHING)["DaemonSet/verbshare-simulator"]
    after = render(EVERYTHING | {"config": {"resourcePrefix": "example.com"}})
    assert after["DaemonSet/verbshare-simulator"] == before
    assert before["spec"]["updateStrategy"] == {"type": "OnDelete"}


def test_a_moved_kubelet_root_moves_only_pod_resources() -> None:
    pod = pod_template({"paths": {"podResources": "/data/kubelet/pod-resources"}})["spec"]
    volumes = by_name(pod["volumes"])
    assert volumes["pod-resources"]["hostPath"]["path"] == "/data/kubelet/pod-resources"
    assert volumes["device-plugins"]["hostPath"]["path"] == "/var/lib/kubelet/device-plugins"


def test_the_state_has_the_hosts_path_in_both_containers() -> None:
    pod = pod_template({"paths": {"state": "/data/state"}})["spec"]
    assert by_name(pod["volumes"])["state"]["hostPath"]["path"] == "/data/state"
    for container in pod["containers"]:
        assert by_name(container["volumeMounts"])["state"]["mountPath"] == "/data/state"
        assert "--state-dir=/data/state" in container["command"]
    assert by_name(pod["containers"][0]["env"])["VERBSHARE_STATE_DIR"]["value"] == "/data/state"


def test_the_agent_can_watch_for_nics_before_the_simulator_has_started() -> None:
    pod = pod_template(EVERYTHING)["spec"]
    volumes = by_name(pod["volumes"])
    assert {"path": "/var/lib/verbshare-sim/dev", "type": "DirectoryOrCreate"} in [
        volumes[mount["name"]].get("hostPath") for mount in pod["containers"][0]["volumeMounts"]]


def pools_of(values: Object, *pools: Object) -> list[Object]:
    text = render(values | {"config": {"pools": pools}})["ConfigMap/verbshare"]["data"]["config.yaml"]
    return list(yaml.safe_load(text)["pools"])


def test_pools_reach_the_agent_as_they_were_written() -> None:
    pools: list[Object] = [{"resourceName": "a", "bundle": {}, "rdmaCM": True},
                           {"resourceName": "b", "bundle": {"count": 2**32 - 1}}, {"resourceName": "c"}]
    rendered = pools_of({}, *pools)
    assert rendered == pools
    assert isinstance(rendered[1]["bundle"]["count"], int)


@pytest.mark.parametrize("keys, by_file", [({"bundle": {}}, True), ({"preload": True}, True),
                                           ({"preload": False}, False)], ids=str)
def test_the_simulators_shim_follows_the_first_stage_in_every_pool(keys: Object, by_file: bool) -> None:
    file = {"hostPath": "/var/lib/verbshare-sim/lib/ld.so.preload", "containerPath": "/etc/ld.so.preload",
            "readOnly": True}
    pools = pools_of(EVERYTHING, {"resourceName": "a"}, {"resourceName": "b"} | keys, {"resourceName": "c"})
    assert keys.items() <= pools[1].items()
    for pool in pools:
        assert (file in pool["container"]["mounts"]) == by_file
        assert ("LD_PRELOAD" in pool["container"]["env"]) != by_file


def test_the_simulator_drops_rdma_cm_which_it_lacks() -> None:
    [pool] = pools_of(EVERYTHING, {"resourceName": "a", "rdmaCM": True})
    assert "rdmaCM" not in pool


def test_the_simulator_joins_every_pool_and_keeps_its_settings() -> None:
    own = {"env": {"A": "b"}, "mounts": [{"hostPath": "/a", "containerPath": "/b"}]}
    pools = pools_of(EVERYTHING, {"resourceName": "a", "container": own}, {"resourceName": "b"})
    first, second = (pool["container"] for pool in pools)
    assert [mount["hostPath"] for mount in second["mounts"]] == [
        "/var/lib/verbshare-sim/lib", "/var/lib/verbshare-sim/sys"]
    assert first["env"] == {"A": "b"} | second["env"]
    assert first["mounts"] == [{"hostPath": "/a", "containerPath": "/b"}, *second["mounts"]]


def test_a_digest_takes_the_place_of_the_tag() -> None:
    digest = "sha256:" + "0" * 64
    pod = pod_template({"image": {"repository": "example.com/v", "tag": "1", "digest": digest}})["spec"]
    assert {container["image"] for container in pod["containers"]} == {f"example.com/v@{digest}"}


def test_users_labels_cannot_break_the_selector_and_stay_text() -> None:
    odd = "a: b\n{{ .Values }}"
    values = {"podLabels": {"app.kubernetes.io/component": "x", "n": "1"}, "podAnnotations": {"a": odd}}
    spec = render(values)["DaemonSet/verbshare"]["spec"]
    assert spec["template"]["metadata"]["labels"] == spec["selector"]["matchLabels"] | {"n": "1"}
    assert spec["template"]["metadata"]["annotations"]["a"] == odd


def test_the_longest_release_name_gives_valid_and_distinct_names() -> None:
    objects = render(EVERYTHING, "r" * 53)
    assert len(objects) == len(render(EVERYTHING))
    assert max(len(each["metadata"]["name"]) for each in objects.values() if "namespace" in each["metadata"]) <= 63


def test_optional_values_can_be_removed() -> None:
    gone = ("config", "nodeSelector", "affinity", "tolerations", "priorityClassName", "podLabels",
            "podAnnotations")
    assert not set(gone) & set(pod_template(dict.fromkeys(gone))["spec"])


def test_on_delete_drops_the_default_rolling_update() -> None:
    daemonset = render({"updateStrategy": {"type": "OnDelete"}})["DaemonSet/verbshare"]
    assert daemonset["spec"]["updateStrategy"] == {"type": "OnDelete"}


def test_names_and_pull_secrets_follow_the_usual_values() -> None:
    assert "DaemonSet/doorbells" in render({"fullnameOverride": "doorbells"})
    [daemons] = [each for each in render({"nameOverride": "bells"}).values() if each["kind"] == "DaemonSet"]
    assert daemons["spec"]["selector"]["matchLabels"]["app.kubernetes.io/name"] == "bells"
    secrets = [{"name": "registry"}]
    assert pod_template({"imagePullSecrets": secrets})["spec"]["imagePullSecrets"] == secrets


def test_common_labels_are_on_every_object_and_pod_and_in_no_selector() -> None:
    values = EVERYTHING | {"commonLabels": {"team": "1", "app.kubernetes.io/name": "x"}}
    sets = daemonsets(values).values()
    for each in (*render(values).values(), *(spec["template"] for spec in sets)):
        assert {"team": "1", "app.kubernetes.io/name": "verbshare"}.items() <= each["metadata"]["labels"].items()
    assert [spec["selector"] for spec in sets] == [spec["selector"] for spec in daemonsets(EVERYTHING).values()]


@pytest.mark.parametrize("account, used, made", [
    ({}, "verbshare", True), ({"name": "1"}, "1", True), ({"create": False}, "default", False),
    ({"create": False, "name": "mine"}, "mine", False)], ids=str)
def test_the_service_account(account: Object, used: str, made: bool) -> None:
    objects = render({"serviceAccount": account})
    pod = objects["DaemonSet/verbshare"]["spec"]["template"]["spec"]
    assert (pod["serviceAccountName"], pod["serviceAccount"]) == (used, used)
    assert [key for key in objects if key.startswith("ServiceAccount")] == [f"ServiceAccount/{used}"] * made


def test_the_default_service_account_gets_no_rights() -> None:
    assert "set serviceAccount.name" in refusal({"kube": {"enabled": True}, "serviceAccount": {"create": False}})


def test_eviction_needs_the_kube_container() -> None:
    values = {"config": {"pools": [{"resourceName": "a"}, {"resourceName": "b", "overUse": "evict"}]}}
    assert "pool b has overUse: evict, and only the kube container evicts; set kube.enabled=true" in refusal(values)
    assert "kube" in by_name(pod_template(values | {"kube": {"enabled": True}})["spec"]["containers"])


def test_only_the_agent_gets_the_directory_of_node_features() -> None:
    pod = pod_template({"nodeFeatures": {"enabled": True}, "paths": {"nodeFeatures": "/opt/features"}})["spec"]
    agent, plugin = pod["containers"]
    assert "--node-features-dir=/opt/features" in agent["command"]
    assert by_name(agent["volumeMounts"])["node-features"] == {"name": "node-features", "mountPath": "/opt/features"}
    assert by_name(pod["volumes"])["node-features"]["hostPath"]["path"] == "/opt/features"
    assert "node-features" not in by_name(plugin["volumeMounts"])


def test_the_network_policy_allows_only_scrapes_and_the_kube_containers_calls() -> None:
    def policy(kube: bool, **settings: object) -> Object:
        values = {"networkPolicy": {"enabled": True, **settings}, "kube": {"enabled": kube}, "metrics": {"port": 2000}}
        return dict(render(values)["NetworkPolicy/verbshare"]["spec"])

    peers = [{"ipBlock": {"cidr": "192.0.2.0/24"}}]
    assert policy(False, metricsFrom=peers)["ingress"] == [{"from": peers, "ports": [{"port": 2000, "protocol": "TCP"}]}]
    # A rule with no peers would let in everybody.
    closed = policy(False, metricsFrom=[])
    assert closed["policyTypes"] == ["Ingress", "Egress"] and not {"ingress", "egress"} & set(closed)
    assert [port["port"] for rule in policy(True)["egress"] for port in rule["ports"]] == [443, 6443]


def test_min_ready_seconds_holds_for_every_group() -> None:
    assert [spec["minReadySeconds"] for spec in daemonsets({"minReadySeconds": 30, "nodeGroups": {"a": {}}}).values()] == [30, 30]


def test_a_kubernetes_with_no_surge_is_refused() -> None:
    assert "kubeVersion" in helm("template", "--kube-version=1.21.9", values={}).stderr
    assert helm("template", "--kube-version=1.22.1-vendor.2", values={}).returncode == 0


def test_no_pools_stay_none_with_the_simulator() -> None:
    assert pools_of(EVERYTHING) == []


@pytest.mark.parametrize("pool, resource", [
    ({}, "example.com/a-td"),
    ({"placement": "perDevice"}, "example.com/a-0-td"),
    ({"threadDomains": 0}, "example.com/a-var"),
    ({"threadDomains": 0, "bundle": {}}, "example.com/a"),
    ({"threadDomains": 0, "bundle": {"name": "rdma/Old"}}, "rdma/Old"),
    ({"threadDomains": 0, "vars": 0, "bundle": {"count": 0}}, "example.com/b-td"),
], ids=str)
def test_helm_test_asks_for_the_first_resource_and_preempts_nobody(pool: Object, resource: str) -> None:
    pools = [{"resourceName": "a"} | pool, {"resourceName": "b"}]
    pod = render({"config": {"resourcePrefix": "example.com", "pools": pools}})["Pod/verbshare-test"]["spec"]
    assert pod["containers"][0]["resources"] == {"limits": {resource: 1}}
    assert "priorityClassName" not in pod


def test_helm_test_takes_a_named_resource_and_has_no_pod_without_any() -> None:
    pod = render({"test": {"resource": "rdma/x"}})["Pod/verbshare-test"]["spec"]
    assert pod["containers"][0]["resources"] == {"limits": {"rdma/x": 1}}
    assert "Pod/verbshare-test" not in render({"config": {"pools": []}})
