"""The chart's node groups and topology, and a roll that stalls."""

import json
import os
from collections.abc import Iterator

import pytest

from cluster import Cluster, Object, wait_for
from release import CAPACITY, REAL_DRIVER, VALUES, Release
from workloads import HELLO, HOLD, Namespace, container

LONG = pytest.mark.skipif("VERBSHARE_TEST_LONG" not in os.environ, reason="it is left to scripts/test --long")
LABEL = ("kubectl", "label", "--overwrite", "node", "one-node")


@pytest.fixture
def restored(release: Release) -> Iterator[None]:
    """Puts the shared release's values back."""
    yield
    release.install()


def owners(release: Release) -> list[str]:
    return [pod["metadata"]["ownerReferences"][0]["name"] for pod in release.pods()]


def agent_status(pod: Object) -> Object:
    return next((each for each in pod["status"].get("containerStatuses", []) if each["name"] == "agent"), {})


@pytest.mark.usefixtures("restored")
@LONG
def test_a_node_moves_to_a_group_and_back_under_a_running_pod(
        cluster: Cluster, release: Release, tenant: Namespace) -> None:
    tenant.create("pod", container(HOLD, td=2))
    tenant.await_start("pod")
    pools = [{"resourceName": "mlx5", "threadDomains": 12, "vars": 4}]
    values = VALUES | {"nodeGroups": {"small": {"config": {"pools": pools}}}}
    grouped = Release(cluster, values, {"rdma/mlx5-td": 12, "rdma/mlx5-var": 4})
    Release(cluster, values, CAPACITY).install()
    cluster.run(*LABEL, "verbshare/node-group=small")
    try:
        wait_for("only the group's pod", lambda: owners(release) == ["verbshare-small"])
        grouped.await_capacity()
        grouped.await_lease(tenant.name, "pod")
    finally:
        cluster.run(*LABEL, "verbshare/node-group-")
    wait_for("only the first DaemonSet's pod", lambda: owners(release) == ["verbshare"])
    release.await_capacity()
    release.await_lease(tenant.name, "pod")
    tenant.await_progress("pod")


@LONG
@pytest.mark.usefixtures("restored")
def test_an_old_pod_serves_on_while_its_config_map_is_bad(
        cluster: Cluster, release: Release, tenant: Namespace) -> None:
    [old], [pid] = release.pods(), cluster.pids("verbshare-agent")
    bad = VALUES | {"config": {"pools": [{"resourceName": "twice"}, {"resourceName": "twice"}]}}
    Release(cluster, bad).helm("upgrade", "verbshare", "charts/verbshare", "--values=-")
    wait_for("the new agent to fail", lambda: len(pods := release.pods()) == 2 and agent_status(pods[0]).get("restartCount"))
    # The kubelet refreshes a pod's volumes when the pod changes, and otherwise after a minute.
    cluster.run("kubectl", "-n", "verbshare", "annotate", "pod", old["metadata"]["name"], "refresh=now")
    wait_for("the old pod's file to change",
             lambda: "twice" in cluster.run("cat", f"/proc/{pid}/root/etc/verbshare/config.yaml"))
    release.await_capacity()
    tenant.create("pod", container(HELLO, td=1))
    tenant.await_success("pod")
    assert release.pods()[-1]["metadata"]["name"] == old["metadata"]["name"]


@LONG
@pytest.mark.skipif(REAL_DRIVER, reason="it needs the simulator")
def test_the_simulator_takes_a_topology(cluster: Cluster) -> None:
    topology = {"devices": [{"address": "0000:3b:00.0", "numaNode": 0}, {"linkType": "ether", "bond": "bond0"}]}
    [pool] = VALUES["config"]["pools"]
    release = Release(cluster, {"simulator": {"enabled": True, "topology": topology},
                                "config": {"pools": [pool | {"selectors": {"ifNames": ["bond0"]}}]}})
    release.uninstall()
    try:
        release.install()
        devices = json.loads(release.ctl("devices", "--json"))["devices"]
        assert {(each["name"], each["linkType"]) for each in devices} == {
            ("mlx5_0", "infiniband"), ("mlx5_bond_0", "ether")}
    finally:
        release.uninstall()
        # Or the next agent would list these NICs as absent.
        cluster.run("rm", "-r", "/var/lib/verbshare")
