"""Each of deploy/examples/dra-*.yaml, and the ways in which a program uses a claim. Every pod is restricted."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from cluster import RIG, SOURCE, Cluster, Failure, run, wait_for
from dra import (API, FULL, NIC, OTHER_NIC, ROOTS, TwoNodes, add_claim, add_pod, claim_files, claiming,
                 is_unschedulable, leases_seen, node_of, request, start)
from workloads import BARE_IMAGE, EXEC, HELLO, HOLD, Namespace

GPU = "gpu.example.com"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"


def run_job(tenant: Namespace, example: str) -> str:
    """Returns its pod's name."""
    tenant.apply(example)
    [pod] = wait_for("the job's pod", lambda: [pod for pod in tenant.statuses() if pod.startswith(example)])
    tenant.await_success(pod)
    return pod


def test_eight_tds_and_a_var_are_on_one_nic(two: TwoNodes, tenant: Namespace) -> None:
    """Three NICs have seven TDs left, so only the fourth will do."""
    crowded = sorted(FULL.keys() - {("second-node", OTHER_NIC)})
    for number, (node, nic) in enumerate(crowded):
        start(tenant, f"crowd-{number}", HOLD + ["--threads=1"], request(25, nic=nic), node)
    for number in range(len(crowded)):
        tenant.await_start(f"crowd-{number}")
    assert len(claim_files(two.second.cluster)) == 2, "the check for leaks must see a grant and a spec"
    before = two.second.bytes_carried("mlx5_1")
    pod = run_job(tenant, "dra-hello")
    assert (node_of(tenant, pod), leases_seen(tenant.log(pod))) == ("second-node", {OTHER_NIC: (8, 1)})
    wait_for("the NIC to count eight writes", lambda: two.second.bytes_carried("mlx5_1") - before == 8 * 4096)


@contextlib.contextmanager
def gpus(node: Cluster, roots: list[str]) -> Iterator[None]:
    """The node has one under each of those PCIe roots."""
    command = [RIG, "--state", node.state, "--node", node.node, "exec", sys.executable, "-B",
               Path(__file__).with_name("gpu_driver.py")]
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        assert driver.stdout and driver.stdout.readline() == b"registered\n"
        node.request("POST", f"{API}/resourceslices", {"metadata": {"generateName": "gpus-"}, "spec": {
            "driver": GPU, "nodeName": node.node, "pool": {"name": node.node, "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": f"gpu-{number}", "attributes": {PCIE_ROOT: {"string": f"pci{root}"}}}
                        for number, root in enumerate(roots)]}})
        yield


def test_the_nic_is_under_the_gpus_pcie_root(two: TwoNodes, tenant: Namespace) -> None:
    """The right NIC differs between the nodes, and each node's first GPU has none under its root."""
    pytest.importorskip("grpc")
    right = {"one-node": OTHER_NIC, "second-node": NIC}
    two.cluster.request("POST", f"{API}/deviceclasses", {
        "metadata": {"name": GPU}, "spec": {"selectors": [{"cel": {"expression": f'device.driver == "{GPU}"'}}]}})
    with contextlib.ExitStack() as stack:
        for node in two.nodes:
            stack.enter_context(gpus(node.cluster, ["0000:3b", ROOTS[right[node.cluster.node]]]))
        stack.callback(tenant.clear)
        pods = [run_job(tenant, "dra-near-gpu"), *right]
        for name in right:
            tenant.create(name, claiming(HELLO), nodeSelector={"kubernetes.io/hostname": name},
                          resourceClaims=[{"name": "rdma", "resourceClaimTemplateName": "dra-near-gpu"}])
        for pod in pods:
            tenant.await_success(pod)
            assert leases_seen(tenant.log(pod)) == {right[node_of(tenant, pod)]: (4, 0)}


def test_two_containers_of_one_claim_share_a_buffer(tenant: Namespace) -> None:
    pod = run_job(tenant, "dra-shared")
    [pd] = re.findall(r"wrote 28 bytes through the owner's key, on PD (\d+)", tenant.log(pod, "writer"))
    assert tenant.log(pod, "owner") == f'owner: read "hello from the other process", on PD {pd}\n'


def test_a_claim_has_every_nic_of_its_node(two: TwoNodes, tenant: Namespace) -> None:
    assert leases_seen(tenant.log(run_job(tenant, "dra-every-nic"))) == {NIC: (2, 0), OTHER_NIC: (2, 0)}
    # The pod asked for two NICs, so it is not told that its lease is split.
    tenant.create("held", claiming(HOLD), resourceClaims=[{"name": "rdma", "resourceClaimTemplateName": "dra-every-nic"}])
    tenant.await_progress("held")
    assert "claim:held" not in str([node.status()["notices"] for node in two.nodes])


def test_a_claim_stays_pending_until_another_ends(two: TwoNodes, tenant: Namespace) -> None:
    template, listed = yaml.safe_load_all((SOURCE / "deploy/examples/dra-pending.yaml").read_text())
    two.cluster.request("POST", f"{API}/namespaces/{tenant.name}/resourceclaimtemplates", template)
    *pods, waiting = names = [pod["metadata"]["name"] for pod in listed["items"]]
    # In turn, so that it is the last that waits.
    for name, pod in zip(names, listed["items"]):
        two.cluster.request("POST", f"{tenant.path}/pods", pod)
        wait_for(f"{name}'s turn", lambda: is_unschedulable(tenant, name) if name == waiting else node_of(tenant, name))

    def place_of(pod: str) -> tuple[str, str]:
        tenant.await_start(pod)
        [(nic, units)] = leases_seen(tenant.log(pod)).items()
        assert units == (20, 0)
        return node_of(tenant, pod), nic

    places = {place_of(pod): pod for pod in pods}
    assert places.keys() == FULL.keys()
    why = two.cluster.run("kubectl", "verbshare", "why", "-n", tenant.name, waiting)
    assert all(f"{tenant.name}/{pod}" in why for pod in places.values()), why
    status = two.cluster.run("kubectl", "verbshare", "status")
    assert re.search(r"^mlx5:threadDomains +2 +128 +0 +80 +48 +12$", status, re.MULTILINE), status
    tenant.delete(places["second-node", NIC])
    assert place_of(waiting) == ("second-node", NIC)


def test_unmodified_programs_move_data_between_claims(two: TwoNodes, tenant: Namespace) -> None:
    """The server has the launcher, and the client the preload. The pool has neither."""
    pingpong = ["ibv_rc_pingpong", "--chk", "--iters=20"]
    start(tenant, "server", EXEC + pingpong, request(2, nic=NIC), "second-node", BARE_IMAGE)
    start(tenant, "neither", ["ibv_devinfo"], request(), image=BARE_IMAGE)
    node = two.second.cluster
    pid = wait_for("the server", lambda: node.pids(pingpong[0]))[0]
    wait_for("the server to listen", lambda: re.search(
        r":4853 0+:0000 0A", node.run("cat", f"/proc/{pid}/net/tcp", f"/proc/{pid}/net/tcp6")))
    address = wait_for("the server's address", lambda: tenant.status("server").get("podIP"))
    start(tenant, "client", pingpong + [address], request(2, nic=NIC), "second-node", BARE_IMAGE, {"preload": True})
    for pod in ("client", "server"):
        tenant.await_success(pod)
        assert "20 iters in" in tenant.log(pod) and "invalid data" not in tenant.log(pod)
    with pytest.raises(Failure, match="neither failed"):
        tenant.await_success("neither")
    assert "Failed to open device" in tenant.log("neither")


def test_requests_pods_and_user_namespaces_get_what_the_claim_says(two: TwoNodes, tenant: Namespace) -> None:
    add_claim(tenant, "parts", request(3, nic=NIC, name="a"), request(1, 2, nic=NIC, name="b"))
    add_pod(tenant, "parts", *(claiming(HELLO, name=name, request=name) for name in "ab"))
    start(tenant, "default", HELLO, {"name": "nic", "exactly": {"deviceClassName": "verbshare"}})
    start(tenant, "userns", HELLO, request(2, 1), hostUsers=False)
    add_claim(tenant, "common", request(2))
    for pod in ("one", "other"):
        add_pod(tenant, pod, claiming(HOLD + ["--threads=1"]), claim="common")
    assert "ok: 1 writes verified" in two.first.helm("test", "verbshare", "--logs")

    for pod, name, units in [("parts", "a", (3, 0)), ("parts", "b", (1, 2)), ("default", "", (1, 0)),
                             ("userns", "", (2, 1))]:
        tenant.await_success(pod)
        assert list(leases_seen(tenant.log(pod, name)).values()) == [units]
    # The claim outlives the pod for which it was prepared.
    for pod in ("one", "other"):
        tenant.await_start(pod)
    assert tenant.log("one").splitlines()[0] == tenant.log("other").splitlines()[0]
    tenant.delete("one")
    wait_for("the first pod to go", lambda: "one" not in tenant.statuses())
    tenant.await_progress("other")
    assert "mlx5_" in tenant.exec("other", "/run/verbshare/bin/verbshare", "info")


@pytest.mark.skipif("VERBSHARE_TEST_LONG" not in os.environ, reason="it is left to scripts/test --long")
@pytest.mark.usefixtures("two")
def test_the_demo_passes() -> None:
    """It starts a cluster of its own. The fixture is here to skip it where none can run."""
    assert "== Every page is back" in run(SOURCE / "tests/cluster/demo", "--dra")
