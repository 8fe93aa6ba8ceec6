"""Other ways to install, and the commands that a new user types first."""

import json
import subprocess

from cluster import RIG, SOURCE, Cluster, new_cluster, run, wait_for
from release import Release, load_images
from workloads import HOLD, Namespace, container


def test_the_doctors_find_nothing_but_memlock(cluster: Cluster, release: Release, tenant: Namespace) -> None:
    """The limit on locked memory is this machine's, and may be too low."""
    def results(namespace: str, pod: str, program: str) -> dict[str, str]:
        command = ["kubectl", "-n", namespace, "exec", pod, "--", program, "doctor", "--json"]
        report = subprocess.run([RIG, "--state", cluster.state, "exec", *command], stdout=subprocess.PIPE).stdout
        return {check["name"]: check["result"] for check in json.loads(report)["checks"] if check["name"] != "memlock"}

    tenant.create("pod", container(HOLD, td=1, var=1))
    tenant.await_start("pod")
    assert set(results("verbshare", "daemonset/verbshare", "verbsharectl").values()) == {"ok"}
    assert set(results(tenant.name, "pod", "/run/verbshare/bin/verbshare").values()) == {"ok"}


def test_the_plain_manifests_run(cluster: Cluster) -> None:
    Release(cluster).uninstall()
    cluster.run("kubectl", "apply", "-f", "deploy/verbshare.yaml")
    try:
        Release(cluster).await_rollout()
        assert [pool["name"] for pool in Release(cluster).status()["pools"]] == ["mlx5"]
    finally:
        cluster.run("kubectl", "-n", "verbshare", "delete", "--cascade=foreground", "daemonset/verbshare",
                    "configmap/verbshare", "serviceaccount/verbshare")


def test_with_a_moved_kubelet_root_only_the_names_need_a_value(cluster: Cluster) -> None:
    with new_cluster(kubelet_root="/var/lib/elsewhere") as moved:
        load_images(moved)
        release = Release(moved)
        release.install()
        tenant = Namespace(moved, "tenant")
        tenant.create("pod", container(HOLD, td=2, var=1))
        tenant.await_start("pod")
        [lease] = wait_for("the lease", release.open_leases)
        assert (lease["pod"], lease["pageQuota"], lease["varQuota"]) == ("", 3, 1)
        release.install("--set=paths.podResources=/var/lib/elsewhere/pod-resources")
        release.await_lease(tenant.name, "pod")
        tenant.await_progress("pod")


def test_the_demo_passes(cluster: Cluster) -> None:
    """It starts a cluster of its own. The fixture is here to skip it where none can run."""
    assert "== Every page is back" in run(SOURCE / "tests/cluster/demo")
