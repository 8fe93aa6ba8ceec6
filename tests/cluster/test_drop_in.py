"""Pods that were written for the Mellanox shared plugin, and name only its resource."""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from cluster import RIG, SOURCE, Cluster, Failure, Object, wait_for
from drop_in import BUNDLE, FILES, FULL_MIB, MEMLOCK_MIB, MPI_IMAGE, MigratedRelease, demonstrate, may_lock
from release import REAL_DRIVER, SIMULATOR_DIR, Release, load_images
from workloads import HELLO, Namespace, container, units_seen

TD_UNITS = 2
BUNDLE_TDS = 32
OLD_COUNT = 63
# It opens the NIC once, and ends on SIGTERM.
OPEN_AND_WAIT = ["sh", "-c", "trap exit TERM; ibv_devinfo; sleep 1d & wait"]


@pytest.fixture(scope="module", autouse=True)
def mpi_image(cluster: Cluster) -> None:
    load_images(cluster, ("mpi",))


@pytest.fixture(scope="module", autouse=True)
def no_grants_left(cluster: Cluster) -> Iterator[None]:
    """A new agent reserves the pages of a grant that never opened, until the plugin finds its pod gone.

    These are not of the next tests' resources, so that would change the NIC's books under one of them.
    """
    yield
    Release(cluster).uninstall()
    cluster.run("find", "/var/lib/verbshare/grants", "-mindepth", "1", "-delete")


@pytest.fixture
def release(cluster: Cluster) -> Release:
    release = MigratedRelease(cluster, TD_UNITS)
    release.install_if_absent()
    return release


def with_bundle(command: list[str], image: str = MPI_IMAGE) -> Object:
    return container(command, image=image, limits={BUNDLE: 1})


def await_open(tenant: Namespace, pod: str) -> None:
    wait_for(f"{pod} to open the NIC", lambda: "PORT_ACTIVE" in tenant.log(pod))


@contextlib.contextmanager
def old_plugin(cluster: Cluster) -> Iterator[None]:
    """Its containers open the NIC for themselves. The simulator's nodes are a mount and not devices."""
    if REAL_DRIVER:
        answer: Object = {"devices": [{"hostPath": node, "containerPath": node, "permissions": "rwm"}
                                      for node in map(str, Path("/dev/infiniband").iterdir())]}
    else:
        answer = {"mounts": [{"hostPath": SIMULATOR_DIR, "containerPath": SIMULATOR_DIR}],
                  "envs": {"LD_PRELOAD": f"{SIMULATOR_DIR}/lib/libverbshare-sim.so",
                           "SYSFS_PATH": f"{SIMULATOR_DIR}/sys", "VERBSHARE_SIM_DIR": SIMULATOR_DIR}}
    command = [sys.executable, "-B", FILES / "old_plugin.py", BUNDLE, str(OLD_COUNT), json.dumps(answer)]
    with subprocess.Popen([RIG, "--state", cluster.state, "exec", *command], stdin=subprocess.PIPE):
        wait_for("the old plugin's count", lambda: cluster.node_resources("allocatable").get(BUNDLE) == OLD_COUNT)
        yield
    wait_for("the old plugin to be gone", lambda: BUNDLE not in cluster.node_resources("allocatable"))


def test_the_plugins_are_swapped_under_a_running_pod(cluster: Cluster, request: pytest.FixtureRequest) -> None:
    pytest.importorskip("grpc")
    # The simulator comes with the chart, which for now offers other names.
    Release(cluster).install_if_absent()
    tenant = Namespace(cluster, "swap")
    request.addfinalizer(tenant.clear)

    def restarts() -> int:
        return int(tenant.status("old")["containerStatuses"][0]["restartCount"])

    with old_plugin(cluster):
        tenant.create("old", with_bundle(OPEN_AND_WAIT), restartPolicy="Always")
        await_open(tenant, "old")
    release = MigratedRelease(cluster, TD_UNITS)
    release.install()
    assert "PORT_ACTIVE" in tenant.exec("old", "ibv_devinfo")
    assert restarts() == 0

    # The kubelet now sends verbshare the old plugin's ID, and gives the container what it had.
    with contextlib.suppress(Failure):  # the container's end may cut this off
        tenant.exec("old", "sh", "-c", "kill 1")
    wait_for("the old container to restart", restarts)
    await_open(tenant, "old")
    assert release.status()["leases"] == []

    tenant.create("new", with_bundle(OPEN_AND_WAIT), restartPolicy="Always")
    await_open(tenant, "new")
    wait_for("the new pod's lease", lambda: [lease["pod"] for lease in release.status()["leases"]] == ["new"])
    assert restarts() == 1
    assert not [event for event in tenant.events() if event["reason"] in ("UnexpectedAdmissionError", "Failed")]


def test_open_mpi_runs_between_two_pods(cluster: Cluster, release: MigratedRelease, tenant: Namespace) -> None:
    """This is the demo. Where root may not raise a limit, the hook has only the hard one to give."""
    if not may_lock(8):
        pytest.skip("this machine lets no process lock 8 MiB")
    demonstrate(release, tenant, FULL_MIB if may_lock(MEMLOCK_MIB) else 4)


@pytest.mark.skipif("VERBSHARE_TEST_LONG" not in os.environ or REAL_DRIVER, reason="it takes minutes; use --long")
def test_the_demo_registers_256_mib(cluster: Cluster) -> None:
    output = subprocess.check_output([SOURCE / "tests/cluster/demo", "--drop-in"], text=True)
    assert "received 256 MiB with 0 wrong words" in output


def test_kubectl_exec_gets_the_lease(release: Release, tenant: Namespace) -> None:
    tenant.create("pod", with_bundle(["sh", "-c", "trap exit TERM; sleep 1d & wait"]))
    wait_for("the pod to run", lambda: tenant.status("pod")["phase"] == "Running")
    # Nothing holds the lease between the two.
    for _ in range(2):
        assert "PORT_ACTIVE" in tenant.exec("pod", "ibv_devinfo")


def test_a_bundle_and_td_units_add_up_in_one_lease(tenant: Namespace) -> None:
    tenant.create("pod", container(HELLO, limits={BUNDLE: 1, f"{BUNDLE}-td": TD_UNITS}))
    tenant.await_success("pod")
    assert units_seen(tenant.log("pod")) == (BUNDLE_TDS + TD_UNITS, 0)


def test_a_bundle_harms_no_static_privileged_or_user_namespace_container(cluster: Cluster, tenant: Namespace) -> None:
    tenant.create("static", with_bundle(["wc", "-c", "/etc/ld.so.preload"], "localhost/busybox:local"))
    cluster.run("kubectl", "label", "--overwrite", "namespace", tenant.name,
                "pod-security.kubernetes.io/enforce=privileged")
    opens = with_bundle(["sh", "-ec", "test -c /dev/infiniband/uverbs0; ibv_devinfo"])
    tenant.create("privileged", opens | {"securityContext": {"privileged": True}})
    tenant.create("userns", opens, hostUsers=False)
    for pod in ("static", "privileged", "userns"):
        tenant.await_success(pod)
    assert re.fullmatch(r"[1-9]\d* /etc/ld.so.preload\n", tenant.log("static"))
    assert "PORT_ACTIVE" in tenant.log("privileged")
    assert "PORT_ACTIVE" in tenant.log("userns")
