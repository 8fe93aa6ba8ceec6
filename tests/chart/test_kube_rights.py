"""Who gets a token, and with which rights."""

from chart import Object, by_name, pod_template, render

KUBE: Object = {"kube": {"enabled": True}}


def rights(values: Object) -> dict[str, list[str]]:
    roles = [each for each in render(values).values() if each["kind"].endswith("Role")]
    return {resource: rule["verbs"] for role in roles for rule in role["rules"] for resource in rule["resources"]}


def test_the_right_to_evict_comes_only_with_a_pool_that_evicts() -> None:
    evicting = {"config": {"pools": [{"resourceName": "mlx5", "overUse": "evict"}]}}
    least = {"events": ["create", "patch"], "nodes/status": ["get", "patch"], "pods": ["get"]}
    assert rights({}) == {}
    assert rights(KUBE) == least
    assert rights(KUBE | evicting) == least | {"pods/eviction": ["create"]}


def test_the_dra_driver_only_reads_claims() -> None:
    assert rights({"dra": {"enabled": True}}) == rights(KUBE) | {
        "resourceclaims": ["get"], "resourceslices": ["list", "watch", "create", "patch", "delete"]}


def test_one_container_has_the_token_and_no_probe_that_the_api_server_could_fail() -> None:
    spec = pod_template(KUBE)["spec"]
    assert spec["automountServiceAccountToken"] is False
    [holder] = [each for each in spec["containers"] if "api-access" in by_name(each["volumeMounts"])]
    assert holder["name"] == "kube"
    assert all(mount["readOnly"] for mount in holder["volumeMounts"])
    assert not [key for key in holder if key.endswith("Probe")]
