"""A pool's memlock, which reaches a restricted container through containerd's CDI."""

import json
import os
import re
import subprocess
from collections.abc import Iterator

import pytest

from cluster import RIG, Cluster, Object, run, wait_for
from release import VALUES, Release
from workloads import HELLO, Namespace, container

MIB = 1 << 20
INHERITED = 2 * MIB
# Without CAP_SYS_RESOURCE nothing can pass the hard limit, so the pool then stays below it.
MAY_RAISE = subprocess.run(["prlimit", "--memlock=0", "prlimit", "--memlock=1", "true"],
                           capture_output=True).returncode == 0
RAISED = (256 if MAY_RAISE else 6) * MIB
# It prints its soft limit in KiB at each start.
SHOW = ["sh", "-c", "trap exit TERM; echo limit $(ulimit -l); sleep 1000 & wait"]
BUSYBOX = "localhost/busybox:local"


def lower_inherited_limit(cluster: Cluster) -> None:
    """It lasts until containerd restarts."""
    cluster.run("sh", "-c", f"prlimit --pid $(cat /run/containerd.pid) --memlock={INHERITED}:")


def restart_containerd(cluster: Cluster, cdi: bool) -> None:
    run(RIG, "--state", cluster.state, "restart-containerd", env={"CLUSTER_CDI": str(int(cdi))})


def install_with_memlock(cluster: Cluster, limit: int) -> None:
    [pool] = VALUES["config"]["pools"]
    Release(cluster, VALUES | {"config": {"pools": [pool | {"memlock": f"{limit // MIB}Mi"}]}}).install()


@pytest.fixture
def raised_pod(cluster: Cluster, release: Release, tenant: Namespace) -> Iterator[str]:
    lower_inherited_limit(cluster)
    install_with_memlock(cluster, RAISED)
    tenant.create("raised", container(SHOW, td=1, var=1, image=BUSYBOX), restartPolicy="Always")
    yield "raised"
    restart_containerd(cluster, cdi=True)
    if "memlock" in release.helm("get", "values", "verbshare"):
        release.install()


def memlock_check(cluster: Cluster) -> Object:
    report = cluster.run("sh", "-c", "kubectl -n verbshare exec daemonset/verbshare -- verbsharectl doctor --json || :")
    [check] = [check for check in json.loads(report)["checks"] if check["name"] == "memlock"]
    return dict(check)


def limit_of(tenant: Namespace, pod: str) -> int:
    return int(wait_for(f"{pod}'s limit", lambda: re.findall(r"limit (\d+)", tenant.log(pod)))[0]) << 10


def await_restart(tenant: Namespace, pod: str) -> None:
    wait_for(f"{pod} to run again", lambda: [
        status for status in tenant.status(pod)["containerStatuses"]
        if status["restartCount"] > 0 and "running" in status["state"]])


def test_a_pod_gets_its_pools_memlock_where_the_runtime_has_cdi(
        cluster: Cluster, release: Release, tenant: Namespace, raised_pod: str) -> None:
    tenant.create("no-units", container(SHOW, image=BUSYBOX))
    assert (limit_of(tenant, raised_pod), limit_of(tenant, "no-units")) == (RAISED, INHERITED)
    assert memlock_check(cluster)["message"].startswith(
        "mlx5: 256 MiB, which the hook" if MAY_RAISE else "mlx5: 6 MiB is too little")
    in_pod = ["kubectl", "-n", tenant.name, "exec", raised_pod, "--"]
    assert int(cluster.run(*in_pod, "sh", "-c", "ulimit -l")) << 10 == INHERITED

    restart_containerd(cluster, cdi=False)
    lower_inherited_limit(cluster)
    tenant.create("cdi-off", container(HELLO, td=1))
    tenant.await_success("cdi-off")
    check = memlock_check(cluster)
    assert check["result"] == "fail" and "CDI is off" in check["message"] and "enable_cdi" in check["fix"]

    # The kubelet names the CDI device again, although the config no longer has the key.
    restart_containerd(cluster, cdi=True)
    lower_inherited_limit(cluster)
    release.install()
    # The exec may end with the container.
    cluster.run("sh", "-c", f"kubectl -n {tenant.name} exec {raised_pod} -- kill 1 || :")
    await_restart(tenant, raised_pod)
    assert limit_of(tenant, raised_pod) == RAISED


@pytest.mark.skipif("VERBSHARE_TEST_LONG" not in os.environ, reason="it is left to scripts/test --long")
def test_an_earlier_limits_spec_is_back_after_a_reboot(cluster: Cluster, tenant: Namespace, raised_pod: str) -> None:
    assert limit_of(tenant, raised_pod) == RAISED
    install_with_memlock(cluster, RAISED + MIB)
    cluster.down()
    cluster.up()
    lower_inherited_limit(cluster)
    wait_for("both specs", lambda: {f"verbshare-memlock-{limit}.yaml" for limit in (RAISED, RAISED + MIB)}
             <= set(cluster.run("ls", "/var/run/cdi").split()))
    # The kubelet gives up on the earlier pod if it meets it before the plugin is back.
    Release(cluster).await_capacity()
    tenant.create("later", container(SHOW, td=1, image=BUSYBOX))
    assert limit_of(tenant, "later") == RAISED + MIB
