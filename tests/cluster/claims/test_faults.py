"""Faults that need a real kubelet, scheduler or API server. The `tenant` fixture checks that nothing leaks."""

import contextlib
import os
import random
import re
import time
from collections import Counter
from collections.abc import Iterator

import pytest

from cluster import Cluster, Failure, Object, new_cluster, wait_for
from dra import FULL, NIC, OTHER_NIC, TwoNodes, claim_files, is_unschedulable, leases_seen, request, start
from drop_in import node_memlock
from release import TD_UNITS, VAR_UNITS
from rolling import end_of
from test_restarts import kill
from workloads import HELLO, HOLD, IMAGE, Namespace, container

long = pytest.mark.skipif("VERBSHARE_TEST_LONG" not in os.environ, reason="it is left to scripts/test --long")

SECOND = "second-node"
PROGRAMS = ["verbshare-kube", "verbshare-agent", "kubelet"]
TD = "rdma/mlx5-td"


def add_witness(tenant: Namespace, node: str = SECOND, **spec: object) -> None:
    """It exits at the first write that is lost or wrong."""
    start(tenant, "witness", HOLD, request(2, 1, NIC), node, **spec)
    tenant.await_start("witness")


def assert_undisturbed(tenant: Namespace, pod: str = "witness") -> None:
    tenant.await_progress(pod)
    assert tenant.status(pod)["containerStatuses"][0]["restartCount"] == 0
    wait_for("a new process to join", lambda: "mlx5_" in tenant.exec(pod, "/run/verbshare/bin/verbshare", "info"))


def assert_runs(tenant: Namespace, td: int, var: int = 0, node: str = SECOND, name: str = "later") -> None:
    start(tenant, name, HELLO, request(td, var, NIC), node)
    tenant.await_success(name)
    assert leases_seen(tenant.log(name)) == {NIC: (td, var)}


def slice_uids(two: TwoNodes) -> set[str]:
    return {each["metadata"]["uid"] for each in two.slices()}


def await_problem(node: Cluster, words: str) -> None:
    def shown() -> bool:
        text = node.run("kubectl", "describe", "node", node.node)
        if not re.search(rf"VerbshareProblem +True .* RDMAClaimsNotOffered .*{words}", text):
            raise Failure(text)
        return True

    wait_for(f"{node.node} to say that it offers no claims", shown)


def test_bad_parameters_are_explained_on_the_pod(two: TwoNodes, tenant: Namespace) -> None:
    cases = {
        "key": (request(), {"prelaod": True}, 'unknown parameter "prelaod".*`preload: true`'),
        "type": (request(), {"preload": "yes"}, "preload is not true or false"),
        "nothing": (request(0), None, "asks for no unit.*threadDomains or vars"),
    }
    for pod, (wanted, parameters, _) in cases.items():
        start(tenant, pod, HELLO, wanted, parameters=parameters)
    for pod, (_, _, words) in cases.items():
        wait_for(f"{pod}'s Event to say {words}", lambda: [
            event for event in tenant.events() if re.search(words, event["message"])
            and (event["involvedObject"]["name"], event["reason"]) == (pod, "FailedPrepareDynamicResources")])
    assert "prelaod" in two.cluster.run("kubectl", "verbshare", "why", "-n", tenant.name, "key")
    assert [claim_files(node.cluster) for node in two.nodes] == [[], []]


def test_an_unhealthy_nic_takes_no_new_claim(two: TwoNodes, tenant: Namespace) -> None:
    add_witness(tenant)
    two.second.fault("port-down", OTHER_NIC)
    try:
        two.await_offers({place: units for place, units in FULL.items() if place != (SECOND, OTHER_NIC)})
        start(tenant, "pod", HELLO, request(nic=OTHER_NIC), SECOND)
        wait_for("the scheduler's refusal", lambda: is_unschedulable(tenant, "pod"))
    finally:
        two.second.fault("port-up", OTHER_NIC)
    tenant.await_success("pod")
    assert leases_seen(tenant.log("pod")) == {OTHER_NIC: (1, 0)}
    assert_undisturbed(tenant)


def test_a_force_deleted_pods_successor_waits_for_its_units(two: TwoNodes, tenant: Namespace) -> None:
    everything = request(TD_UNITS, VAR_UNITS, NIC)
    start(tenant, "old", HOLD + ["--threads=1"], everything, SECOND, terminationGracePeriodSeconds=10)
    tenant.await_start("old")
    [old] = two.second.open_leases()
    # Stopped, it cannot answer SIGTERM, and so outlives its pod and its claim.
    two.second.cluster.run("kill", "-STOP", *map(str, two.second.cluster.pids("verbshare-hello")))
    start(tenant, "new", HOLD, everything, SECOND)
    wait_for("the scheduler's refusal", lambda: is_unschedulable(tenant, "new"))
    tenant.delete("old", force=True)

    def handed_over() -> bool:
        leases = two.second.open_leases()
        assert len(leases) <= 1, "one unit backs two open leases"
        return bool(leases) and leases[0]["id"] != old["id"]

    wait_for("the new pod's lease", handed_over, 300)
    tenant.await_start("new")
    assert leases_seen(tenant.log("new")) == {NIC: (TD_UNITS, VAR_UNITS)}


def test_a_claim_outlives_the_driver_the_agent_and_the_kubelet(two: TwoNodes, tenant: Namespace) -> None:
    """A kubelet that starts deletes the node's slices, and the driver writes them again."""
    add_witness(tenant)
    before = slice_uids(two)
    kill(two.second.cluster, PROGRAMS)
    wait_for("two new slices", lambda: len(slice_uids(two) - before) == 2)
    two.await_offers()
    assert_undisturbed(tenant)
    assert_runs(tenant, TD_UNITS - 2, VAR_UNITS - 1)
    assert_undisturbed(tenant)


@long
def test_no_write_is_lost_to_kills_while_pods_start(two: TwoNodes, tenant: Namespace) -> None:
    seed = int(os.environ.get("VERBSHARE_TEST_SEED", 1))
    chance = random.Random(seed)
    add_witness(tenant)
    wanted = {}
    for number, victims in enumerate(chance.sample(([[program] for program in PROGRAMS] + [PROGRAMS]) * 2, 8)):
        for pod in (f"churn-{number}-a", f"churn-{number}-b"):
            wanted[pod] = chance.randint(1, 3), chance.randint(0, 1)
            start(tenant, pod, HELLO, request(*wanted[pod]), SECOND)
        # Not a wait: it chooses the step of the new pods' start at which the kill falls.
        time.sleep(chance.uniform(0, 1.5))
        kill(two.second.cluster, victims)
        two.await_offers()
        tenant.await_progress("witness")

    wait_for("the other pods to end", lambda: all(
        tenant.status(pod)["phase"] in ("Succeeded", "Failed") for pod in wanted), 600)
    ends = {pod: end_of(tenant.status(pod)) for pod in wanted}
    print(f"seed {seed}:", Counter(ends.values()))
    assert "succeeded" in ends.values() and "failed" not in ends.values()
    for pod, end in ends.items():
        assert end != "succeeded" or list(leases_seen(tenant.log(pod)).values()) == [wanted[pod]]
    assert_undisturbed(tenant)


@long
def test_a_pod_runs_again_after_a_reboot(two: TwoNodes, tenant: Namespace) -> None:
    """Another is deleted while the node is down, and must leave nothing there."""
    add_witness(tenant, "one-node")
    for pod in ("kept", "deleted"):
        start(tenant, pod, HOLD, request(3, 1, NIC), SECOND, restartPolicy="Always")
        tenant.await_start(pod)
    node = two.second.cluster
    node.rig("down")
    tenant.delete("deleted", force=True)
    # The CDI specs were in the /run that has gone.
    node.rig("add-node")
    wait_for("the pod to run again", lambda: [
        status for status in tenant.status("kept")["containerStatuses"]
        if status["restartCount"] > 0 and "running" in status["state"]], 300)
    tenant.await_progress("kept")
    assert leases_seen(tenant.log("kept")) == {NIC: (3, 1)}
    assert_runs(tenant, TD_UNITS - 3, VAR_UNITS - 1)
    assert_undisturbed(tenant)


@contextlib.contextmanager
def api_server_away(cluster: Cluster) -> Iterator[None]:
    [server] = map(str, cluster.pids("kube-apiserver"))
    restarter = cluster.run("ps", "-o", "ppid=", server).strip()
    cluster.run("kill", "-STOP", restarter)
    try:
        cluster.run("kill", "-KILL", server)
        yield
    finally:
        cluster.run("kill", "-CONT", restarter)
        wait_for("the API server", lambda: cluster.request("GET", "/readyz"))


@long
def test_pods_run_and_restart_while_the_api_server_is_away(two: TwoNodes, tenant: Namespace) -> None:
    node = two.second.cluster
    start(tenant, "restarts", HOLD, request(2, nic=NIC), SECOND, restartPolicy="Always")
    tenant.await_start("restarts")
    [victim] = node.pids("verbshare-hello")
    add_witness(tenant)
    before = {lease["id"] for lease in two.second.open_leases()}
    try:
        with api_server_away(two.cluster):
            kill(node, ["verbshare-kube"])
            node.run("kill", "-KILL", str(victim))
            wait_for("a new lease", lambda: {lease["id"] for lease in two.second.open_leases()} - before)
            two.second.fault("port-down", OTHER_NIC)
            wait_for("the driver to say why", lambda: any(
                "cannot keep this node's ResourceSlices" in log.read_text()
                for log in node.state.glob(f"{SECOND}/log/pods/verbshare_*/kube/*.log")))
        two.await_offers({place: units for place, units in FULL.items() if place != (SECOND, OTHER_NIC)})
    finally:
        two.second.fault("port-up", OTHER_NIC)
    assert_runs(tenant, TD_UNITS - 4)
    tenant.await_progress("restarts")
    assert_undisturbed(tenant)


@long
def test_the_driver_writes_nothing_while_its_nics_do_not_change(two: TwoNodes, tenant: Namespace) -> None:
    def writes() -> Object:
        counts = re.findall(r'^apiserver_request_total\{(.*resource="resourceslices".*verb="(?!GET|LIST|WATCH).*)\} (\S+)',
                            two.cluster.request("GET", "/metrics"), re.MULTILINE)
        assert counts
        return {"slices": dict(counts),
                "events": [event["metadata"]["resourceVersion"] for event in two.cluster.get("/api/v1/events")["items"]
                           if event["source"].get("component") == "verbshare"],
                "conditions": [each for node in two.cluster.get("/api/v1/nodes")["items"]
                               for each in node["status"]["conditions"] if each["type"] == "VerbshareProblem"]}

    wait_for("both nodes to be well", lambda: [each["status"] for each in writes()["conditions"]] == ["False"] * 2)
    before = writes()
    add_witness(tenant)
    assert_runs(tenant, 4)
    # The witness prints one each second.
    wait_for("forty reports", lambda: tenant.log("witness").count("holding") >= 40)
    assert writes() == before


@long
def test_an_upgrade_keeps_claims_and_slices_and_brings_memlock(two: TwoNodes, tenant: Namespace) -> None:
    add_witness(tenant)
    before = slice_uids(two)
    for node in two.nodes:
        node.cluster.run("ctr", "images", "tag", "--force", IMAGE, "localhost/verbshare:next")
    try:
        two.install({"memlock": "6Mi"}, image={"tag": "next"})
        assert_undisturbed(tenant)
        with node_memlock(two.second.cluster, 2):
            start(tenant, "limit", ["sh", "-c", "ulimit -l"], request(), SECOND, "localhost/busybox:local")
            tenant.await_success("limit")
        assert tenant.log("limit") == f"{6 << 10}\n"
    finally:
        two.install()
    assert_undisturbed(tenant)
    assert_runs(tenant, TD_UNITS - 2)
    assert slice_uids(two) == before


@long
def test_no_unit_counts_twice_while_a_pool_moves_between_the_apis(two: TwoNodes, tenant: Namespace) -> None:
    def await_allocatable(count: int) -> None:
        wait_for(f"{count} of {TD}", lambda: two.second.cluster.node_resources("allocatable").get(TD, 0) == count, 300)

    on_second: Object = {"nodeSelector": {"kubernetes.io/hostname": SECOND}}
    offers = dict(FULL)
    one_thread = HOLD + ["--threads=1"]
    for nic in (NIC, OTHER_NIC):
        start(tenant, f"claim-{nic[5:7]}", one_thread, request(20, nic=nic), SECOND)
        tenant.await_start(f"claim-{nic[5:7]}")
    try:
        two.install({"api": "devicePlugin"}, {})
        await_allocatable(2 * (TD_UNITS - 20))
        tenant.delete("claim-af")
        await_allocatable(2 * TD_UNITS - 20)
        # The first fits only on the NIC that no claim is on.
        for pod, units, nic in (("whole", TD_UNITS, OTHER_NIC), ("part", 4, NIC)):
            tenant.create(pod, container(one_thread, td=units), **on_second)
            tenant.await_start(pod)
            assert list(leases_seen(tenant.log(pod))) == [nic]
            offers[SECOND, nic] = TD_UNITS - units, VAR_UNITS
    finally:
        two.install(offers=offers)
    await_allocatable(0)
    left = TD_UNITS - 20 - 4
    # A request that names no capacity still means a TD, although only VARs are left there.
    bare = request(nic=OTHER_NIC)
    del bare["exactly"]["capacity"]
    for pod, wanted in (("one-more", request(left + 1, nic=NIC)), ("bare", bare)):
        start(tenant, pod, HELLO, wanted, SECOND)
        wait_for("the scheduler's refusal", lambda: is_unschedulable(tenant, pod))
    assert_runs(tenant, left)
    for pod in ("whole", "part", "claim-3b"):
        assert_undisturbed(tenant, pod)
    for pod in ("whole", "part"):
        tenant.delete(pod)
    for pod in ("one-more", "bare"):
        tenant.await_success(pod)


@long
def test_a_node_whose_runtime_lacks_cdi_says_so_and_offers_nothing(two: TwoNodes) -> None:
    if " 1.6." not in two.cluster.run("/usr/bin/containerd", "--version"):
        pytest.skip("this machine's own containerd is not 1.6")
    without_newer_containerd = two.cluster.run("printenv", "CLUSTER_BIN").rsplit(":", 1)[0]
    with new_cluster() as cluster:
        mixed = TwoNodes(cluster, CLUSTER_BIN=without_newer_containerd)
        offers = {place: units for place, units in FULL.items() if place[0] != SECOND}
        mixed.install(offers=offers)
        await_problem(mixed.second.cluster, "containerd://1.6.*use containerd 2")
        assert mixed.offers() == offers
        tenant = Namespace(cluster, "tenant")
        start(tenant, "there", HELLO, request(), SECOND)
        wait_for("the scheduler's refusal", lambda: is_unschedulable(tenant, "there"))
        assert "RDMAClaimsNotOffered" in cluster.run("kubectl", "verbshare", "why", "-n", tenant.name, "there")
        assert_runs(tenant, 2, node="one-node")


@long
@pytest.mark.usefixtures("two")
def test_with_the_gate_off_the_nodes_say_so_and_offer_nothing() -> None:
    with new_cluster(feature_gates="DRAConsumableCapacity=false") as cluster:
        gateless = TwoNodes(cluster)
        gateless.install(offers={})
        for node in gateless.nodes:
            await_problem(node.cluster, "DRAConsumableCapacity")
        assert gateless.slices() == []
