"""verbshare-kube against the real API server: what kubectl shows, an eviction, and its token's limits."""

import copy
import json
import re
from collections.abc import Iterator

import pytest

from cluster import Cluster, Failure, Object, wait_for
from holder import Holder
from release import VALUES, Release
from workloads import HOLD, Namespace, container

NODE = "/api/v1/nodes/one-node"


@pytest.fixture(scope="module", autouse=True)
def reporting(cluster: Cluster) -> Iterator[None]:
    values: Object = copy.deepcopy(VALUES) | {"kube": {"enabled": True, "evictAfterSeconds": 1}}
    values["config"]["pools"][0]["overUse"] = "evict"
    Release(cluster, values).install()
    yield
    Release(cluster).install()


def await_shown(cluster: Cluster, pattern: str, *what: str) -> None:
    def shown() -> bool:
        if not re.search(pattern, text := cluster.run("kubectl", "describe", *what)):
            raise Failure(text)
        return True

    wait_for(f"kubectl describe to show {pattern}", shown)


def test_a_fault_shows_on_the_node_until_it_ends_and_keeps_its_event(cluster: Cluster, release: Release) -> None:
    release.fault("port-down")
    try:
        await_shown(cluster, r"VerbshareProblem +True .* RDMAPortDown .*check the cable", "node")
        await_shown(cluster, r"Warning +RDMAPortDown .* verbshare .*check the cable", "node")
    finally:
        release.fault("port-up")
    await_shown(cluster, r"VerbshareProblem +False .* RDMAHealthy", "node")
    release.fault("port-down")
    try:
        await_shown(cluster, r"RDMAPortDown .*\(x\d+ over ", "node")
    finally:
        release.fault("port-up")
    release.await_capacity()


@pytest.mark.usefixtures("holder_image")
def test_an_over_user_is_evicted_once_its_budget_allows(cluster: Cluster, release: Release, tenant: Namespace) -> None:
    budgets = f"/apis/policy/v1/namespaces/{tenant.name}/poddisruptionbudgets"
    cluster.request("POST", budgets, {"metadata": {"name": "keep"}, "spec": {"minAvailable": 2, "selector": {}}})
    tenant.create("modest", container(HOLD, td=1))
    greedy = Holder(tenant, "greedy").does("open")
    # Without it the budget would not count the pod.
    cluster.run("kubectl", "-n", tenant.name, "wait", "--for=condition=Ready", "pod/greedy", "--timeout=120s")
    greedy.does("steal-page")
    pod = ("-n", tenant.name, "pod", "greedy")
    await_shown(cluster, r"Warning +RDMAOverUse .* container main: .*quota", *pod)
    await_shown(cluster, r"Warning +RDMAEvictionBlocked .*budget keep", *pod)

    cluster.request("DELETE", f"{budgets}/keep")
    wait_for("the pod to go", lambda: list(tenant.statuses()) == ["modest"])
    [message] = wait_for("the reason", lambda: [
        event["message"] for event in tenant.events() if event["reason"] == "RDMAEvicted"])
    assert "overUse is evict" in message and "quota" in message
    tenant.await_progress("modest")
    tenant.create("greedy", container(HOLD, td=1))
    tenant.await_start("greedy")
    assert "Warning  RDMA" not in cluster.run("kubectl", "describe", *pod)


def test_the_token_writes_only_its_own_nodes_condition_and_events(cluster: Cluster, release: Release) -> None:
    token = cluster.run("kubectl", "-n", "verbshare", "create", "token", "verbshare", "--bound-object-kind=Pod",
                        "--bound-object-name", release.pods()[0]["metadata"]["name"]).strip()

    def answer(method: str, path: str, body: Object) -> str:
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        return cluster.run(
            "curl", "-sS", "--noproxy", "*", "--cacert", cluster.state / "pki/ca.crt", "--oauth2-bearer", token,
            "-X", method, "-H", f"Content-Type: application/{kind}", "-d", json.dumps(body),
            "-w", "%{http_code}", f"https://10.96.0.1{path}?dryRun=All")

    def condition(kind: str) -> Object:
        return {"status": {"conditions": [{"type": kind, "status": "Unknown"}]}}

    def event(host: str, node: str) -> Object:
        return {"metadata": {"name": "trial"}, "source": {"component": "verbshare", "host": host},
                "involvedObject": {"kind": "Node", "name": node}}

    events = "/api/v1/namespaces/default/events"
    wait_for("the policy", lambda: "may change only" in answer("PATCH", f"{NODE}/status", condition("Ready")))
    assert answer("PATCH", f"{NODE}/status", condition("VerbshareProblem")).endswith("200")
    for change in ({"metadata": {"labels": {"a": "b"}}}, {"metadata": {"labels": None}},
                   {"status": {"capacity": {"cpu": "1000"}}}):
        assert "may change only" in answer("PATCH", f"{NODE}/status", change)
    assert answer("POST", events, event("one-node", "one-node")).endswith("201")
    assert "may write only" in answer("POST", events, event("other", "one-node"))
    assert "may write only" in answer("POST", events, event("one-node", "other"))
    assert "cannot list resource" in answer("GET", "/api/v1/pods", {})

    # Its taint keeps the DaemonSets away.
    cluster.request("POST", "/api/v1/nodes", {
        "metadata": {"name": "other"}, "spec": {"taints": [{"key": "trial", "effect": "NoExecute"}]}})
    try:
        assert "may change only" in answer("PATCH", "/api/v1/nodes/other/status", condition("VerbshareProblem"))
    finally:
        cluster.request("DELETE", "/api/v1/nodes/other")
