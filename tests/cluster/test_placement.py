"""What the plugin infers of the real kubelet's admissions: whose units are whose, and where they go."""

import os

import pytest

from cluster import Cluster, wait_for
from release import REAL_DRIVER, TD_UNITS, VAR_UNITS, Release
from workloads import HELLO, HOLD, Namespace, container, units_seen


def free_units(release: Release) -> list[int]:
    return [row["free"] for row in release.status()["resources"]]


def test_an_init_containers_units_count_as_the_scheduler_counts_them(
        cluster: Cluster, release: Release, tenant: Namespace) -> None:
    tenant.create("pod", container(HOLD, td=1), initContainers=[container(HOLD, TD_UNITS, VAR_UNITS, "init")])
    tenant.await_start("pod", "init")
    release.await_lease(tenant.name, "pod", "")
    cluster.run("kill", *map(str, cluster.pids("verbshare-hello")))
    tenant.await_start("pod", "main")
    release.await_lease(tenant.name, "pod")

    tenant.create("next", container(HOLD, td=2, var=1))
    wait_for("the scheduler's refusal", lambda: [
        event for event in tenant.events() if "Insufficient rdma/mlx5-td" in event["message"]])
    assert free_units(release) == [0, 0]
    tenant.delete("pod")
    tenant.await_start("next")
    wait_for("only the next pod's units to count", lambda: free_units(release) == [TD_UNITS - 2, VAR_UNITS - 1])


@pytest.mark.skipif("VERBSHARE_TEST_LONG" not in os.environ or REAL_DRIVER, reason="it reinstalls; use --long")
def test_pods_that_are_admitted_back_to_back_are_whole(cluster: Cluster) -> None:
    """It holds only while the kubelet replaces its checkpoint after each container."""
    pool = {"resourceName": "mlx5", "threadDomains": 16, "vars": 1}
    release = Release(cluster, {"simulator": {"enabled": True, "devices": 2}, "config": {"pools": [pool]}})
    tenant = Namespace(cluster, "back-to-back")
    release.uninstall()
    try:
        release.helm("install", "--create-namespace", "verbshare", "charts/verbshare", "--values=-")
        wait_for("both NICs' units", lambda: cluster.node_resources("allocatable") == {
            "rdma/mlx5-td": 32, "rdma/mlx5-var": 2})
        # The kubelet's order of resources is random, so the rounds are many.
        for number in range(16):
            var, both = container(HELLO, var=1, name="var"), container(HELLO, td=4, var=1)
            if number % 2 == 0:
                tenant.create(f"var-{number}", var | {"command": HOLD})
                tenant.create(f"both-{number}", both)
            else:
                tenant.create(f"both-{number}", var, both)
            tenant.await_success(f"both-{number}")
            assert units_seen(tenant.log(f"both-{number}", "main")) == (4, 1)
            tenant.clear()
    finally:
        tenant.clear()
        release.uninstall()
