"""The daemons leave a node cleanly."""

from cluster import Cluster, wait_for
from release import Release


def test_the_daemons_leave_while_the_driver_is_replaced(cluster: Cluster, release: Release) -> None:
    label = ("kubectl", "label", "--overwrite", "node", "one-node")
    cluster.run(*label, "network.nvidia.com/operator.mofed.wait=true")
    try:
        wait_for("the agent to leave", lambda: not cluster.pids("verbshare-agent") and not release.pods())
    finally:
        cluster.run(*label, "network.nvidia.com/operator.mofed.wait=false")
    release.await_capacity()


def test_uninstall_leaves_no_socket_or_process(cluster: Cluster, release: Release) -> None:
    def sockets() -> list[str]:
        return cluster.run("sh", "-c", "find /var/lib/verbshare* /var/lib/kubelet/device-plugins"
                           " -type s ! -name kubelet.sock").split()

    assert sockets()
    release.uninstall()
    assert "verbshare-" not in cluster.run("ps", "-eo", "comm")
    assert sockets() == []
    wait_for("the node to offer nothing", lambda: not cluster.node_resources("allocatable"))
