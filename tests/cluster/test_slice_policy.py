"""The chart's admission policies for DRA, on the real API server. It runs no pod."""

import json
from collections.abc import Iterator

import pytest

from cluster import Cluster, Failure, Object, run, wait_for

SLICES = "/apis/resource.k8s.io/v1/resourceslices"
NIC = "verbshare-nic-0000-3b-00-0"
LONG = "n" * 159 + "." + "x" * 40
ONLY_OWN, ONLY_NAMED = "may write only its own node's ResourceSlices", "only after its own node"


def a_slice(node: str, name: str = "", **spec: object) -> Object:
    name = name or f"{node}-{NIC}"
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": name},
            "spec": {"driver": "verbshare", "nodeName": node,
                     "pool": {"name": name, "generation": 1, "resourceSliceCount": 1}} | spec}


def answer(cluster: Cluster, node: str, method: str, body: Object) -> str:
    """To a dry run of that call, as the driver of that node."""
    headers = ["Impersonate-User: system:serviceaccount:default:trial-verbshare",
               f"Impersonate-Extra-authentication.kubernetes.io%2Fnode-name: {node}",
               "Content-Type: application/" + ("apply-patch+yaml" if method == "PATCH" else "json")]
    options = "&fieldManager=trial&force=true" if method == "PATCH" else ""
    return run("curl", "-sS", "--noproxy", "*", "--unix-socket", cluster.state / "api", "-X", method,
               *(f"-H{header}" for header in headers), "-d", json.dumps(body if options else {"dryRun": ["All"]}),
               "-w", "%{http_code}", f"http://localhost{SLICES}/{body['metadata']['name']}?dryRun=All{options}")


@pytest.fixture(scope="module", autouse=True)
def policy(cluster: Cluster) -> Iterator[None]:
    """The rights of a second release, and a stored slice each of the driver and of another."""
    objects = cluster.run("helm", "template", "trial", "charts/verbshare", "--set=dra.enabled=true",
                          "--kube-version=1.34.3", "-s", "templates/rbac.yaml", "-s", "templates/deviceclass.yaml")
    objects = objects.replace("name: verbshare\n", "name: trial\n").replace("Name: verbshare\n", "Name: trial\n")
    objects += "".join(f"---\n{json.dumps(each)}\n" for each in (a_slice("a"), a_slice("a", "gpu", driver="gpu")))
    cluster.run("kubectl", "create", "-f-", stdin=objects)
    try:
        wait_for("the policy", lambda: ONLY_OWN in answer(cluster, "b", "PATCH", a_slice("c")))
        yield
    finally:
        cluster.run("kubectl", "delete", "-f-", stdin=objects)


@pytest.mark.parametrize("node, method, body, wanted", [
    ("b", "PATCH", a_slice("b"), "}201"),
    ("a", "PATCH", a_slice("a", devices=[{"name": "nic"}]), "}200"),
    ("a", "DELETE", a_slice("a"), "}200"),
    (LONG, "PATCH", a_slice(LONG, f"{LONG[:159]}-12345-{NIC}"), "}201"),
    ("b", "PATCH", a_slice("a", devices=[{"name": "nic"}]), ONLY_OWN),
    ("b", "DELETE", a_slice("a"), ONLY_OWN),
    ("a", "DELETE", a_slice("a", "gpu"), ONLY_OWN),
    ("b", "PATCH", a_slice("b", driver="gpu"), ONLY_OWN),
    ("b", "PATCH", a_slice("b", nodeName=None, allNodes=True), ONLY_OWN),
    ("b", "PATCH", a_slice("b", f"c-{NIC}"), ONLY_NAMED),
    ("b", "PATCH", a_slice("b", f"b-verbshare-nic-1-{NIC}"), ONLY_NAMED),
    ("b", "PATCH", a_slice("b", pool=a_slice("a")["spec"]["pool"]), ONLY_NAMED),
    (LONG, "PATCH", a_slice(LONG, f"n-12345-{NIC}"), ONLY_NAMED),
], ids=["create", "change", "delete", "a long name", "change another's", "delete another's", "delete a GPU's",
        "another driver", "all nodes", "another's name", "a longer node's name", "another's pool", "a short hash"])
def test_a_node_writes_only_its_own_slices(cluster: Cluster, node: str, method: str, body: Object, wanted: str) -> None:
    assert wanted in answer(cluster, node, method, body).replace("\n", "")


def test_a_request_that_would_crash_the_scheduler_of_1_34_is_refused(cluster: Cluster) -> None:
    def refused(kind: str, **request: object) -> bool:
        spec: Object = {"devices": {"requests": [{"name": "nic", **request}]}}
        try:
            cluster.request("POST", f"/apis/resource.k8s.io/v1/namespaces/default/{kind}?dryRun=All", {
                "metadata": {"name": "trial"}, "spec": spec if kind == "resourceclaims" else {"spec": spec}})
        except Failure as failure:
            assert "write a request for each" in str(failure)
            return True
        return False

    one, two = {"deviceClassName": "verbshare"}, {"deviceClassName": "verbshare", "count": 2}
    wait_for("the policy", lambda: refused("resourceclaims", exactly=two))
    for kind in ("resourceclaims", "resourceclaimtemplates"):
        assert refused(kind, exactly=one | {"allocationMode": "All"})
        assert refused(kind, firstAvailable=[one | {"name": "a"}, two | {"name": "b"}])
        assert not refused(kind, exactly=one)
        assert not refused(kind, firstAvailable=[one | {"name": "a"}])
        assert not refused(kind, exactly=two | {"deviceClassName": "gpu"})
