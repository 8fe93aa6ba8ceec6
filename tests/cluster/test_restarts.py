"""Running pods outlive the control plane, and the node recovers from a reboot."""

import os
import random
import time
from collections import Counter

from cluster import Cluster, wait_for
from release import CAPACITY, Release
from rolling import end_of
from workloads import HELLO, HOLD, Namespace, container


def assert_undisturbed(release: Release, tenant: Namespace, pod: str) -> None:
    """The holder exits at the first message that is lost or wrong, and it is never restarted."""
    tenant.await_progress(pod)
    assert tenant.status(pod)["phase"] == "Running"
    assert release.cluster.node_resources("capacity") == CAPACITY
    wait_for("the lease to be handed back", lambda: not release.await_lease(tenant.name, pod)["findings"])
    # A new process can still join the container's lease.
    wait_for("a new process to join", lambda: "mlx5_0" in release.cluster.run(
        "kubectl", "-n", tenant.name, "exec", pod, "--", "/run/verbshare/bin/verbshare", "info"), 30)


def test_traffic_goes_on_through_a_kubelet_restart(cluster: Cluster, release: Release, tenant: Namespace) -> None:
    tenant.create("pod", container(HOLD, td=2, var=1))
    tenant.await_start("pod")
    cluster.rig("restart-kubelet")
    release.await_capacity()
    assert_undisturbed(release, tenant, "pod")
    tenant.create("later", container(HELLO, td=1))
    tenant.await_success("later")


def kill(cluster: Cluster, victims: list[str]) -> None:
    """Returns once each has a successor."""
    old = {pid for victim in victims for pid in cluster.pids(victim)}
    cluster.run("kill", "-KILL", *map(str, old))
    for victim in victims:
        wait_for(f"a new {victim}", lambda: set(cluster.pids(victim)) - old)


def test_no_message_is_lost_to_kills_under_churn(cluster: Cluster, release: Release, tenant: Namespace) -> None:
    seed = int(os.environ.get("VERBSHARE_TEST_SEED", 1))
    rounds = 50 if "VERBSHARE_TEST_LONG" in os.environ else 4
    chance = random.Random(seed)
    programs = ["verbshare-agent", "verbshare-plugin", "kubelet"]
    schedule = ([[program] for program in programs] + [programs]) * rounds
    schedule = chance.sample(schedule[:rounds], rounds)
    witnesses = ("witness-0", "witness-1")
    for pod in witnesses:
        tenant.create(pod, container(HOLD, td=2, var=1))
    for pod in witnesses:
        tenant.await_start(pod)

    for number, victims in enumerate(schedule):
        for index in range(2):
            tenant.create(f"churn-{number}-{index}", container(HELLO, chance.randint(1, 3), chance.randint(0, 1)))
        # Not a wait: it chooses the step of the new pods' start at which the kill falls.
        time.sleep(chance.uniform(0, 1.5))
        kill(cluster, victims)
        release.await_capacity()
        for pod in witnesses:
            tenant.await_progress(pod)

    for pod in witnesses:
        assert_undisturbed(release, tenant, pod)
    wait_for("the other pods to end", lambda: all(
        status["phase"] in ("Succeeded", "Failed") for pod, status in tenant.statuses().items() if pod not in witnesses))
    ends = {pod: end_of(status) for pod, status in tenant.statuses().items() if pod not in witnesses}
    writes = sum(map(tenant.writes, witnesses))
    print(f"seed {seed}, {rounds} kills, {writes} writes verified; the other pods:", Counter(ends.values()))
    assert "succeeded" in ends.values()
    for pod, end in ends.items():
        assert end != "failed", tenant.status(pod)


def test_a_deployment_recovers_from_a_reboot(cluster: Cluster, release: Release, tenant: Namespace) -> None:
    tenant.apply("service")
    tenant.await_progress(next(iter(wait_for("the pod", tenant.statuses))))
    cluster.down()
    cluster.up()
    [lease] = wait_for("a named lease", lambda: [lease for lease in release.open_leases() if lease["pod"]])
    tenant.await_progress(lease["pod"])
    assert cluster.node_resources("capacity") == CAPACITY
