"""Follows each row of docs/runbook.md from the fault, through what kubectl shows, to the fix.

tests/kubectl checks that no row lacks a test here.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from unittest.mock import ANY

import pytest

from cluster import RIG, Cluster, Failure, Object, wait_for
from drop_in import FILES
from holder import Holder
from release import CAPACITY, REAL_DRIVER, SIMULATOR_DIR, TD_UNITS, VALUES, VAR_UNITS, Release
from workloads import HELLO, HOLD, Namespace, container, units_seen

pytestmark = [pytest.mark.usefixtures("holder_image"),
              pytest.mark.skipif(REAL_DRIVER, reason="the simulator makes the faults")]
long = pytest.mark.skipif("VERBSHARE_TEST_LONG" not in os.environ, reason="these rows take minutes; use --long")

TD = "rdma/mlx5-td"
[POOL] = VALUES["config"]["pools"]
STATE = "/var/lib/verbshare"
NODE = "node/one-node"
SLEEP = ["sh", "-c", "trap exit TERM; sleep 1d & wait"]
BUSYBOX = "localhost/busybox:local"
Install = Callable[..., tuple[Release, Namespace]]


class Operator:
    """Has only kubectl's own text to go by."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.seen: set[str] = set()

    def kubectl(self, *arguments: str) -> str:
        return self.cluster.run("kubectl", *arguments)

    def awaits(self, pattern: str, *arguments: str, seconds: int = 120) -> str:
        def shown() -> str:
            if not re.search(pattern, text := self.kubectl(*arguments), re.MULTILINE):
                raise Failure(text)
            return text

        return wait_for(f"kubectl {' '.join(arguments)} to show {pattern}", shown, seconds)

    def sees(self, reason: str, words: str, *arguments: str, seconds: int = 120) -> str:
        """Waits for a line of `kubectl verbshare`, which is run as `status` if there are no arguments."""
        text = self.awaits(rf"^  {reason}: .*{words}", "verbshare", *(arguments or ["status"]), seconds=seconds)
        print(text)
        self.seen.add(reason)
        return text

    def sees_why(self, reason: str, words: str, tenant: Namespace, pod: str = "pod") -> str:
        return self.sees(reason, words, "why", "-n", tenant.name, pod)

    def sees_fault(self, reason: str, words: str) -> None:
        self.sees(reason, words)
        self.awaits(rf"Warning +{reason} .*{words}", "describe", NODE)

    def sees_notice(self, reason: str, words: str, tenant: Namespace, pod: str = "pod") -> None:
        """`status` must list the pod, for an operator who does not know which it is."""
        assert f"\n{tenant.name}/{pod} (one-node):\n" in self.sees(reason, words, "status", "-n", tenant.name)
        self.awaits(rf"Warning +{reason} .*{words}", "describe", "-n", tenant.name, f"pod/{pod}")

    def sees_all_well(self, tenant: Namespace) -> None:
        self.awaits(r"^one-node: no fault found\n\Z", "verbshare", "status", "-n", tenant.name)

    def ctl(self, *arguments: str) -> str:
        pod = Release(self.cluster).pods()[0]["metadata"]["name"]
        return self.kubectl("-n", "verbshare", "exec", pod, "--", "verbsharectl", *arguments)


def follows(*rows: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("operator", [rows], indirect=True, ids=["+".join(rows)])


@pytest.fixture
def operator(cluster: Cluster, request: pytest.FixtureRequest) -> Iterator[Operator]:
    failures = request.session.testsfailed
    operator = Operator(cluster)
    yield operator
    if request.session.testsfailed == failures:
        assert operator.seen >= set(request.param)


@pytest.fixture
def reader(cluster: Cluster) -> Iterator[str]:
    """The flag of a user who may list, and may not exec."""
    cluster.run("kubectl", "create", "clusterrole", "reader", "--verb=get,list", "--resource=nodes,pods,events,daemonsets")
    cluster.run("kubectl", "create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=reader")
    yield "--as=reader"
    cluster.run("kubectl", "delete", "clusterrole,clusterrolebinding", "reader")


@pytest.fixture
def install(cluster: Cluster, request: pytest.FixtureRequest) -> Iterator[Install]:
    """Installs other values or other NICs on a clean node. The next test installs the usual ones again."""
    def remove_everything() -> None:
        Release(cluster).uninstall()
        cluster.run("sh", "-c", f"umount {STATE}; rm -rf {STATE} {SIMULATOR_DIR}")

    def install(pool: Object = {}, capacity: Object = CAPACITY, **values: Object) -> tuple[Release, Namespace]:
        release = Release(cluster, VALUES | {"config": {"pools": [POOL | pool]}} | values, capacity)
        release.install()
        return release, tenant

    tenant = Namespace(cluster, re.sub(r"[^a-z]+", "-", request.node.originalname)[:60].strip("-"))
    remove_everything()
    yield install
    tenant.clear()
    remove_everything()


@contextlib.contextmanager
def until_mended(make: Callable[[], object], mend: Callable[[], object]) -> Iterator[None]:
    """The fix is applied even if the test fails, since the cluster is shared."""
    make()
    try:
        yield
    finally:
        mend()


def fault(release: Release, make: str, mend: str) -> contextlib.AbstractContextManager[None]:
    return until_mended(lambda: release.fault(make), lambda: release.fault(mend))


def shell(cluster: Cluster, make: str, mend: str) -> contextlib.AbstractContextManager[None]:
    return until_mended(lambda: cluster.run("sh", "-ec", make), lambda: cluster.run("sh", "-ec", mend))


def paused(operator: Operator) -> contextlib.AbstractContextManager[None]:
    return until_mended(lambda: operator.ctl("pause"), lambda: operator.ctl("resume"))


def stall(tenant: Namespace, pod: str = "pod") -> None:
    """Makes a pod that finds the node without units."""
    wait_for("the node to offer no TD", lambda: TD not in tenant.cluster.node_resources("allocatable"))
    tenant.create(pod, container(HELLO, td=1))


def recovers(operator: Operator, tenant: Namespace, pod: str = "pod") -> None:
    tenant.await_success(pod)
    operator.sees_all_well(tenant)


def works_again(operator: Operator, tenant: Namespace) -> None:
    operator.sees_all_well(tenant)
    wait_for("the node's units", lambda: TD in tenant.cluster.node_resources("allocatable"))
    tenant.create("later", container(HELLO, td=1, var=1))
    tenant.await_success("later")


@follows("UnknownResource", "NotSelected", "Taint")
def test_a_pod_that_asks_amiss(cluster: Cluster, operator: Operator, tenant: Namespace) -> None:
    tenant.create("typo", container(HELLO, limits={"rdma/mlx5_td": 1}))
    operator.sees_why("UnknownResource", f"did you mean {TD}", tenant, "typo")
    with shell(cluster, "kubectl taint node one-node team=a:NoSchedule",
               f"kubectl taint node one-node team-; kubectl label {NODE} fabric-"):
        tenant.create("pod", container(HELLO, td=1), nodeSelector={"fabric": "a"})
        operator.sees_why("NotSelected", "fabric=a", tenant)
        operator.kubectl("label", NODE, "fabric=a")
        assert "NotSelected" not in operator.sees_why("Taint", "team=a:NoSchedule", tenant)
        operator.kubectl("-n", tenant.name, "patch", "pod/pod", "--type=json", "--patch", json.dumps(
            [{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "team", "value": "a"}}]))
        tenant.await_success("pod")


@follows("Insufficient", "FREE")
def test_other_pods_hold_the_units(operator: Operator, tenant: Namespace) -> None:
    """The real scheduler judges the plugin's arithmetic: a pod of just what it calls free runs."""
    tenant.create("first", container(HOLD, td=2), initContainers=[
        container(HOLD, td=1, name="sidecar") | {"restartPolicy": "Always"},
        container(["true"], td=TD_UNITS - 3, name="init", image=BUSYBOX)])
    tenant.await_start("first", "main")
    tenant.create("fits", container(HELLO, td=2))
    tenant.await_success("fits")
    operator.awaits(rf"^{TD} +1 +{TD_UNITS} +0 +{TD_UNITS - 2} +2 +2$", "verbshare", "status")
    operator.seen.add("FREE")
    tenant.create("pod", container(HELLO, td=3))
    wait_for("the scheduler's refusal", lambda: f"Insufficient {TD}" in str(tenant.status("pod")))
    operator.sees_why("Insufficient", rf"needs 3 {TD}, and 2 of {TD_UNITS} are free; {tenant.name}/first has "
                                      rf"{TD_UNITS - 2} \({TD_UNITS - 5} for an init container\)\n\Z", tenant)
    tenant.delete("first")
    recovers(operator, tenant)


@follows("RDMAPortDown", "UnexpectedAdmissionError")
def test_a_port_is_down(operator: Operator, release: Release, tenant: Namespace, reader: str) -> None:
    with fault(release, "port-down", "port-up"):
        stall(tenant)
        operator.sees_why("RDMAPortDown", "check the cable", tenant)
        operator.awaits("Warning +RDMAPortDown .*check the cable", "describe", NODE)
        assert "may not exec" in operator.sees(r"RDMA\w+", "check the cable", "why", reader, "-n", tenant.name, "pod")
        tenant.create("bound", container(HELLO, td=1), nodeName="one-node")
        operator.sees_why("UnexpectedAdmissionError", "no healthy devices", tenant, "bound")
    recovers(operator, tenant)
    tenant.create("recreated", container(HELLO, td=1), nodeName="one-node")
    tenant.await_success("recreated")


@follows("RDMAAbsent", "RDMADeviceReset")
def test_a_nic_is_reset_under_a_pod(operator: Operator, release: Release, tenant: Namespace) -> None:
    Holder(tenant, "pod").does("open", "write")
    release.await_lease(tenant.name, "pod")
    with fault(release, "unbind", "bind"):
        operator.sees_fault("RDMAAbsent", "bind it")
    operator.sees_notice("RDMADeviceReset", "dead context", tenant)
    # As on a cluster too large to ask each agent.
    operator.sees("RDMADeviceReset", "Event at .*dead context", "status", "--ask=0", "-n", tenant.name)
    assert tenant.status("pod")["phase"] == "Running"
    tenant.delete("pod")
    works_again(operator, tenant)


@follows("RDMAPaused", "RDMAOpenRefused")
def test_a_paused_device_refuses_an_open(operator: Operator, release: Release, tenant: Namespace) -> None:
    holder = Holder(tenant, "pod").does("open")
    release.await_lease(tenant.name, "pod")
    holder.does("close")
    with paused(operator):
        operator.sees_fault("RDMAPaused", "verbsharectl resume")
        assert holder.ask("open").startswith("error")
        operator.sees_notice("RDMAOpenRefused", "verbsharectl resume", tenant)
    operator.awaits("^one-node: no fault found", "verbshare", "status")
    holder.does("open", "write")


@follows("RDMAOverUse", "RDMAStockShort")
def test_an_over_user_takes_the_stock(operator: Operator, release: Release, tenant: Namespace) -> None:
    holder = Holder(tenant, "pod").does("open")
    release.await_lease(tenant.name, "pod")
    # The stock is free only while the device is paused.
    with paused(operator):
        holder.ask("steal-pages")
    operator.sees_notice("RDMAOverUse", "over its quota", tenant)
    operator.sees_fault("RDMAStockShort", f"{tenant.name}/pod")
    tenant.delete("pod")
    works_again(operator, tenant)


@long
@follows("RDMAUnusable", "RDMAExclusiveNetns")
def test_the_node_is_set_up_amiss(cluster: Cluster, operator: Operator, tenant: Namespace) -> None:
    node = f"{SIMULATOR_DIR}/dev/uverbs0"
    with shell(cluster, f"chmod a-rw {node}", f"chmod a+rw {node}"):
        with paused(operator):  # so that the agent opens it again
            pass
        operator.sees_fault("RDMAUnusable", "Permission denied")
    operator.sees_all_well(tenant)
    # The touch spares the two minutes until the agent reads sysfs again.
    mode = f"{SIMULATOR_DIR}/sys/module/ib_core/parameters/netns_mode; touch {node}"
    with shell(cluster, f"echo N >{mode}", f"echo Y >{mode}"):
        operator.sees_fault("RDMAExclusiveNetns", "netns shared")
    works_again(operator, tenant)


@follows("UpgradeStalled", "RDMAAgentAway")
def test_an_upgrade_has_a_bad_config(cluster: Cluster, operator: Operator, release: Release, tenant: Namespace) -> None:
    def roll_back() -> None:
        release.helm("rollback", "verbshare")
        release.await_rollout()
        release.await_capacity()

    [old] = release.pods()
    # The chart's schema cannot tell that two pools have one name.
    bad = Release(cluster, VALUES | {"config": {"pools": [POOL, POOL]}})
    with until_mended(lambda: bad.helm("upgrade", "verbshare", "charts/verbshare", "--values=-"), roll_back):
        operator.sees("UpgradeStalled", "agent exited .*has the same name")
        tenant.create("meanwhile", container(HELLO, td=1))
        tenant.await_success("meanwhile")
        # As a reboot would. The runbook's first command must now do without an agent.
        operator.kubectl("-n", "verbshare", "delete", "pod", old["metadata"]["name"])
        operator.sees("RDMAAgentAway", "agent exited .*has the same name")
        operator.awaits("Warning +RDMAAgentAway", "describe", NODE)
    works_again(operator, tenant)


@long
@follows("NoVerbsharePod")
def test_the_daemons_are_kept_off_the_node(cluster: Cluster, operator: Operator, tenant: Namespace) -> None:
    label = "network.nvidia.com/operator.mofed.wait"
    with shell(cluster, f"kubectl label --overwrite {NODE} {label}=true", f"kubectl label {NODE} {label}-"):
        stall(tenant)
        operator.sees_why("NoVerbsharePod", f"verbshare/verbshare: .*{label}", tenant)
    recovers(operator, tenant)


@long
@follows("CreateContainerConfigError")
def test_a_container_restarts_on_a_paused_device(cluster: Cluster, operator: Operator, tenant: Namespace) -> None:
    tenant.create("pod", container(HOLD, td=1), restartPolicy="Always")
    tenant.await_start("pod")
    with paused(operator):
        cluster.run("kill", "-KILL", *map(str, cluster.pids("verbshare-hello")))
        operator.sees_why("CreateContainerConfigError", "verbsharectl resume", tenant)
    wait_for("the restart", lambda: tenant.status("pod")["containerStatuses"][0]["ready"])
    tenant.await_progress("pod")
    operator.sees_all_well(tenant)


@long
@follows("RDMAFirmwareHung")
def test_the_firmware_hangs(operator: Operator, release: Release, tenant: Namespace) -> None:
    with fault(release, "hang", "unhang"):
        tenant.create("pod", container(HELLO, td=1))
        operator.sees_fault("RDMAFirmwareHung", "does not answer")
    recovers(operator, tenant)


@long
@follows("RDMAPDsExhausted", "RDMANoPds")
def test_a_pod_leaks_every_pd(operator: Operator, release: Release, tenant: Namespace) -> None:
    holder = Holder(tenant, "pod").does("open")
    release.await_lease(tenant.name, "pod")
    # The agent's own probe may have the last PD just as a leak ends.
    wait_for("the NIC to run out", lambda: holder.does("leak-pds") and "fault" in release.status()["devices"][0])
    stall(tenant, "neighbour")
    operator.sees_fault("RDMANoPds", f"{tenant.name}/pod")
    operator.sees_notice("RDMAPDsExhausted", "protection domains", tenant)
    tenant.delete("pod")
    recovers(operator, tenant, "neighbour")


@long
@follows("RDMALeaseStuckDraining")
def test_a_process_keeps_a_closed_lease(operator: Operator, release: Release, tenant: Namespace) -> None:
    holder = Holder(tenant, "pod", var=1).does("open")
    release.await_lease(tenant.name, "pod")
    holder.does("keep-mapping", "close")
    operator.sees("RDMALeaseStuckDraining", f"{tenant.name}/pod", seconds=300)
    tenant.delete("pod")
    works_again(operator, tenant)


@long
@follows("NoAnswer")
def test_the_agent_hangs(cluster: Cluster, operator: Operator, release: Release, tenant: Namespace) -> None:
    [pod] = release.pods()
    [agent] = cluster.pids("verbshare-agent")
    with shell(cluster, f"kill -STOP {agent}", f"kubectl -n verbshare delete pod {pod['metadata']['name']}"):
        operator.sees("NoAnswer", "agent")
    release.await_capacity()
    works_again(operator, tenant)


@long
@follows("RDMANotRegistered")
def test_the_kubelets_socket_is_missing(cluster: Cluster, operator: Operator, tenant: Namespace) -> None:
    with until_mended(lambda: cluster.run("rm", "/var/lib/kubelet/device-plugins/kubelet.sock"),
                      lambda: cluster.rig("restart-kubelet")):
        cluster.run("kill", *map(str, cluster.pids("verbshare-plugin")))
        operator.sees_fault("RDMANotRegistered", TD)
        stall(tenant)
    recovers(operator, tenant)


@long
@follows("PodNotReady")
def test_the_plugin_cannot_start(operator: Operator, install: Install) -> None:
    _, tenant = install(updateStrategy={"rollingUpdate": {"maxUnavailable": 1}})
    operator.kubectl("-n", "verbshare", "set", "image", "daemonset/verbshare", f"plugin={BUSYBOX}")
    stall(tenant)
    operator.sees_why("PodNotReady", "plugin.*executable file not found", tenant)
    operator.kubectl("-n", "verbshare", "rollout", "undo", "daemonset/verbshare")
    recovers(operator, tenant)


@long
@follows("AgentProblem")
def test_the_state_disk_is_full(cluster: Cluster, operator: Operator, install: Install) -> None:
    cluster.run("sh", "-ec", f"mkdir {STATE}; mount -t tmpfs -o size=64m,mode=755 tmpfs {STATE}")
    _, tenant = install()
    with shell(cluster, f"cat /dev/zero >{STATE}/filler || :", f"rm {STATE}/filler"):
        stall(tenant)
        operator.sees_why("AgentProblem", "No space left", tenant)
        operator.awaits("Warning +RDMANodeBroken .*No space left", "describe", NODE)
    recovers(operator, tenant)


@long
@follows("Unhealthy")
def test_without_kube_a_reader_needs_somebody_who_may_exec(operator: Operator, install: Install, reader: str) -> None:
    release, tenant = install(kube={"enabled": False})
    with fault(release, "port-down", "port-up"):
        stall(tenant)
        assert "may not exec" in operator.sees("Unhealthy", f"{TD_UNITS} of {TD_UNITS} {TD}", "status", reader)
        operator.sees("RDMAPortDown", "check the cable", "status", NODE)
    recovers(operator, tenant)


@long
@follows("RDMAEvictionBlocked", "RDMAEvicted")
def test_an_over_user_is_evicted(operator: Operator, install: Install) -> None:
    release, tenant = install({"overUse": "evict"}, kube={"enabled": True, "evictAfterSeconds": 5})
    holder = Holder(tenant, "pod").does("open")
    operator.kubectl("-n", tenant.name, "label", "pod/pod", "app=greedy")
    operator.kubectl("-n", tenant.name, "create", "pdb", "keep", "--selector=app=greedy", "--min-available=1")
    holder.does("steal-page")
    operator.sees_why("RDMAEvictionBlocked", "keep", tenant)
    operator.kubectl("-n", tenant.name, "delete", "pdb/keep")
    wait_for("the eviction", lambda: not tenant.statuses())
    assert operator.sees_why("RDMAEvicted", "over its quota", tenant).startswith("pod is gone")
    tenant.create("larger", container(HELLO, td=2))
    recovers(operator, tenant, "larger")


@long
@follows("RDMASplitLease")
def test_no_one_nic_has_room(operator: Operator, install: Install) -> None:
    _, tenant = install({"threadDomains": 4}, {TD: 8, "rdma/mlx5-var": 2 * VAR_UNITS},
                        simulator={"enabled": True, "devices": 2})
    for name in ("first", "second"):
        tenant.create(name, container(HOLD, td=3))
        tenant.await_start(name)
    tenant.create("pod", container(HOLD, td=2))
    operator.sees_notice("RDMASplitLease", "recreate the pod", tenant)
    for name in ("first", "pod"):
        tenant.delete(name)
    wait_for("room on one NIC", lambda: list(tenant.statuses()) == ["second"])
    tenant.create("pod", container(HOLD, td=2))
    tenant.await_start("pod")
    assert units_seen(tenant.log("pod")) == (2, 0)
    operator.sees_all_well(tenant)


@long
@follows("RDMAPoolWarning", "NotOffered")
def test_a_pool_selects_amiss(operator: Operator, install: Install) -> None:
    nics = {"enabled": True, "topology": {"devices": [{"linkType": "infiniband"}, {"linkType": "ether"}]}}
    install({}, {name: 2 * count for name, count in CAPACITY.items()}, simulator=nics)
    operator.sees_fault("RDMAPoolWarning", "linkTypes")
    _, tenant = install({"selectors": {"linkTypes": ["infiniband"], "ifNames": ["eth1"]}}, {}, simulator=nics)
    stall(tenant)
    operator.sees_why("NotOffered", TD, tenant)
    assert "pool mlx5: ifNames is [eth1]" in operator.ctl("devices")
    # Or it could reach the kubelet just as one plugin hands over to the next.
    tenant.delete("pod")
    install({"selectors": {"linkTypes": ["infiniband"]}}, simulator=nics)
    works_again(operator, tenant)


@long
@follows("RDMANoRdmaCm")
def test_the_node_lacks_rdma_cm(cluster: Cluster, operator: Operator, install: Install) -> None:
    release, tenant = install()
    # With the simulator the chart drops rdmaCM, so it is put in by hand.
    config = {"data": {"config.yaml": json.dumps({"version": "v1", "pools": [POOL | {"rdmaCM": True}]})}}
    operator.kubectl("-n", "verbshare", "patch", "configmap/verbshare", "--patch", json.dumps(config))
    operator.kubectl("-n", "verbshare", "delete", "pod", release.pods()[0]["metadata"]["name"])
    operator.sees_fault("RDMANoRdmaCm", "modprobe rdma_ucm")
    wait_for("the node to offer nothing", lambda: not cluster.node_resources("allocatable"))
    cluster.run("touch", f"{SIMULATOR_DIR}/dev/rdma_cm")
    operator.sees_all_well(tenant)
    release.await_capacity()


@long
@follows("TwoDaemonSets")
def test_a_second_release_selects_the_node(cluster: Cluster, operator: Operator, install: Install) -> None:
    release, tenant = install()
    second = release.helm("template", "second", "charts/verbshare", "--values=-", "--set=kube.enabled=false")
    objects = "---".join(each for each in second.split("---") if "templates/simulator" not in each and "hook" not in each)
    with until_mended(lambda: cluster.run("kubectl", "create", "--filename=-", stdin=objects),
                      lambda: cluster.run("kubectl", "delete", "--filename=-", stdin=objects)):
        operator.sees("TwoDaemonSets", "verbshare/second-verbshare and verbshare/verbshare")
    wait_for("the second pod to go", lambda: len(release.pods()) == 1)
    operator.kubectl("-n", "verbshare", "delete", "pod", release.pods()[0]["metadata"]["name"])
    release.await_capacity()
    works_again(operator, tenant)


@long
@follows("NotGranted")
def test_a_pod_of_the_old_plugin_still_counts(cluster: Cluster, operator: Operator, install: Install) -> None:
    pytest.importorskip("grpc")
    release, tenant = install()
    release.uninstall()
    command = [sys.executable, "-B", FILES / "old_plugin.py", TD, "63", "{}"]
    with subprocess.Popen([RIG, "--state", cluster.state, "exec", *command], stdin=subprocess.PIPE):
        wait_for("the old plugin's count", lambda: cluster.node_resources("allocatable").get(TD) == 63)
        tenant.create("old", container(SLEEP, td=TD_UNITS, image=BUSYBOX))
        wait_for("the old pod", lambda: tenant.status("old")["phase"] == "Running")
    release.install()
    tenant.create("pod", container(HELLO, td=1))
    operator.sees_why("NotGranted", f"{TD_UNITS} {TD}", tenant)
    tenant.delete("old")
    recovers(operator, tenant)


@long
@follows("RDMATooManyLeases")
def test_many_small_containers_use_up_the_shared_pages(cluster: Cluster, operator: Operator, install: Install) -> None:
    release, tenant = install({"threadDomains": 1024, "vars": 0}, {TD: ANY},
                              simulator={"enabled": True, "uars": 1024, "vars": 0})
    # A container that has ended keeps its lease ready for a restart, while its pod runs.
    small = [container(["true"], td=1, name=f"c{number}", image=BUSYBOX) for number in range(50)]
    for number in range(5):
        tenant.create(f"small-{number}", *small, container(SLEEP, image=BUSYBOX))
    operator.sees("RDMATooManyLeases", "more units each", seconds=600)
    operator.awaits("Warning +RDMATooManyLeases", "describe", NODE)
    tenant.clear()
    tenant.create("large", container(HELLO, td=250))
    recovers(operator, tenant, "large")
