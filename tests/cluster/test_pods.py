"""A pod's life, on the real kubelet, scheduler and containerd."""

import re

import pytest

from cluster import Cluster, Failure, wait_for
from release import REAL_DRIVER, TD_UNITS, VAR_UNITS, Release
from workloads import BARE_IMAGE, EXEC, HELLO, HOLD, Namespace, container, units_seen

PORT = 18515  # where both verbs programs listen


def test_a_restricted_pod_has_both_resources_in_one_context(release: Release, tenant: Namespace) -> None:
    tenant.create("pod", container(HOLD, td=4, var=1))
    tenant.await_start("pod")
    assert units_seen(tenant.log("pod")) == (4, 1)
    lease = release.await_lease(tenant.name, "pod")
    assert (lease["pageQuota"], lease["varQuota"]) == (5, 1)
    assert len(release.status()["leases"]) == 1


def test_the_daemons_have_no_capabilities(cluster: Cluster, release: Release) -> None:
    for program in ("verbshare-agent", "verbshare-plugin"):
        [pid] = cluster.pids(program)
        threads = cluster.run("sh", "-c", f"cat /proc/{pid}/task/*/status")
        assert set(re.findall(r"Cap(?:Eff|Prm):\t(\w+)", threads)) == {"0" * 16}


@pytest.mark.parametrize("program, result", [
    (["ibv_rc_pingpong", "-c", "-e", "-n", "200"], r"200 iters in"),
    (["ib_write_bw", "-F", "-n", "100", "-s", "4096"], r"\n +4096 +100 "),
], ids=["ibv_rc_pingpong", "ib_write_bw"])
def test_unmodified_programs_move_data_between_two_pods(
        cluster: Cluster, tenant: Namespace, program: list[str], result: str) -> None:
    tenant.create("server", container(EXEC + program, td=2, image=BARE_IMAGE))
    pid = wait_for("the server", lambda: cluster.pids(program[0]))[0]
    wait_for("the server to listen", lambda: re.search(
        rf":{PORT:04X} 0+:0000 0A", cluster.run("cat", f"/proc/{pid}/net/tcp", f"/proc/{pid}/net/tcp6")))
    address = wait_for("the server's address", lambda: tenant.status("server").get("podIP"))
    tenant.create("client", container(EXEC + program + [address], td=2, image=BARE_IMAGE))
    for pod in ("client", "server"):
        tenant.await_success(pod)
        assert re.search(result, tenant.log(pod))
        assert "invalid data" not in tenant.log(pod)


def test_a_pod_cannot_open_the_nic_itself(tenant: Namespace) -> None:
    tenant.create("pod", container(["ibv_devinfo"], td=1, image=BARE_IMAGE))
    with pytest.raises(Failure, match="pod failed"):
        tenant.await_success("pod")
    assert "Failed to open device" in tenant.log("pod")


def test_a_pod_that_does_not_fit_waits_for_another_to_end(tenant: Namespace) -> None:
    tenant.create("first", container(HOLD, td=1, var=VAR_UNITS))
    tenant.await_start("first")
    tenant.create("second", container(HELLO, td=1, var=1))
    wait_for("the scheduler's refusal", lambda: [
        event for event in tenant.events() if "Insufficient rdma/mlx5-var" in event["message"]])
    assert tenant.status("second")["phase"] == "Pending"
    tenant.delete("first")
    tenant.await_success("second")


def test_each_container_of_a_pod_gets_its_own_lease(release: Release, tenant: Namespace) -> None:
    # The kubelet hands the init container's units on to the others, in parts.
    wanted = {"init": (5, 2), "sidecar": (1, 0), "one": (2, 1), "two": (3, 1)}
    made = {name: container(HELLO if name == "init" else HOLD, td, var, name) for name, (td, var) in wanted.items()}
    tenant.create("pod", made["one"], made["two"],
                  initContainers=[made["init"], made["sidecar"] | {"restartPolicy": "Always"}])
    leases = set()
    for name in ("sidecar", "one", "two"):
        tenant.await_start("pod", name)
        lease = release.await_lease(tenant.name, "pod", name)
        assert (lease["pageQuota"], lease["varQuota"]) == (sum(wanted[name]), wanted[name][1])
        leases.add(lease["id"])
    assert len(leases) == 3
    assert {name: units_seen(tenant.log("pod", name)) for name in wanted} == wanted
    assert {unit["resource"]: unit["granted"] for unit in release.status()["resources"]} == {
        "rdma/mlx5-td": 6, "rdma/mlx5-var": 2}


def test_a_restarted_container_gets_a_fresh_lease(cluster: Cluster, release: Release, tenant: Namespace) -> None:
    tenant.create("pod", container(HOLD, td=2, var=1), restartPolicy="Always")
    tenant.await_start("pod")
    old = release.await_lease(tenant.name, "pod")
    cluster.run("kill", "-KILL", *map(str, cluster.pids("verbshare-hello")))
    wait_for("the restart", lambda: tenant.status("pod")["containerStatuses"][0]["restartCount"])
    tenant.await_start("pod")
    assert units_seen(tenant.log("pod")) == (2, 1)
    assert release.await_lease(tenant.name, "pod")["id"] != old["id"]
    assert tenant.status("pod")["containerStatuses"][0]["restartCount"] == 1


def test_the_example_jobs_complete(tenant: Namespace) -> None:
    tenant.apply("hello")
    tenant.apply("unmodified")
    wait_for("both jobs' pods", lambda: len(tenant.statuses()) == 2)
    hello, unmodified = sorted(tenant.statuses())
    tenant.await_success(hello)
    tenant.await_success(unmodified)
    assert units_seen(tenant.log(hello)) == (4, 1)
    assert "PORT_ACTIVE" in tenant.log(unmodified)


@pytest.mark.skipif(REAL_DRIVER, reason="it tells contexts apart by the simulator's sockets")
def test_after_a_force_delete_the_next_owner_gets_a_context_of_its_own(
        cluster: Cluster, release: Release, tenant: Namespace) -> None:
    def connections(pid: int) -> set[str]:
        """A simulated context is a socket, so two processes that share one show the same inode."""
        return set(re.findall(r"socket:\[\d+\]", cluster.run("ls", "-l", f"/proc/{pid}/fd")))

    tenant.create("old", container(HOLD, td=1, var=VAR_UNITS))
    tenant.await_start("old")
    old_lease = release.await_lease(tenant.name, "old")
    [old_pid] = cluster.pids("verbshare-hello")
    old_connections = connections(old_pid)
    # Stopped, the holder cannot answer SIGTERM, and so outlives its pod by some seconds.
    cluster.run("kill", "-STOP", str(old_pid))
    # Waiting in the scheduler already, it is admitted as early as can be.
    tenant.create("new", container(HOLD, td=1, var=VAR_UNITS))
    tenant.delete("old", force=True)

    def handed_over() -> bool:
        leases = release.open_leases()
        assert len(leases) <= 1, "one unit backs two open leases"
        return bool(leases) and leases[0]["id"] != old_lease["id"]

    wait_for("the new pod's lease", handed_over)
    tenant.await_start("new")
    [new_pid] = cluster.pids("verbshare-hello")
    assert new_pid != old_pid
    assert old_connections and old_connections.isdisjoint(connections(new_pid))
    assert units_seen(tenant.log("new")) == (1, VAR_UNITS)


def test_thirty_pods_started_at_once_all_run(release: Release, tenant: Namespace) -> None:
    names = [f"pod-{index}" for index in range(30)]
    assert len(names) <= TD_UNITS
    for index, name in enumerate(names):
        tenant.create(name, container(HOLD, td=1, var=int(index < VAR_UNITS)))

    def all_running() -> bool:
        statuses = tenant.statuses().values()
        assert not [status for status in statuses if status["phase"] == "Failed"]
        return all(status["phase"] == "Running" for status in statuses)

    wait_for("thirty running pods", all_running, 300)
    for index, name in enumerate(names):
        tenant.await_start(name)
        assert units_seen(tenant.log(name)) == (1, int(index < VAR_UNITS))
    assert len(release.open_leases()) == len(names)
    assert not [event for event in tenant.events() if event["reason"] in ("UnexpectedAdmissionError", "Failed")]
