"""The chart, installed on a cluster, and what its daemons report."""

import json
import logging
import os
from collections import Counter
from pathlib import Path
from typing import Any

from cluster import BUILD, SOURCE, WAIT_FACTOR, Cluster, Failure, Object, run, wait_for

# Set by in-vm, where the node has the real driver.
REAL_DRIVER = os.environ.get("CLUSTER_MACHINE_NICS") == "1"
REAL_DEVICE = Path("/sys/class/infiniband/mlx5_0/device")
SIMULATOR_DIR = "/var/lib/verbshare-sim"
SIMULATOR = f"--dir={SIMULATOR_DIR}"
TD_UNITS = 32
VAR_UNITS = 8
CAPACITY = {"rdma/mlx5-td": TD_UNITS, "rdma/mlx5-var": VAR_UNITS}
VALUES: Object = {
    "kube": {"enabled": True},
    "simulator": {"enabled": not REAL_DRIVER},
    "config": {"pools": [{"resourceName": "mlx5", "threadDomains": TD_UNITS, "vars": VAR_UNITS}]},
}
# A release's packaged chart and image archive may stand in for the checkout's.
CHART = Path(os.environ.get("VERBSHARE_CHART", SOURCE / "charts/verbshare")).resolve()
IMAGES = {"verbshare": Path(os.environ["VERBSHARE_IMAGE"])} if "VERBSHARE_IMAGE" in os.environ else {}
PODS = "/api/v1/namespaces/verbshare/pods"


def load_images(cluster: Cluster, names: tuple[str, ...] = ("verbshare", "workload")) -> None:
    directory = Path(os.environ.get("VERBSHARE_TEST_IMAGES", cluster.state))
    for name in names:
        archive = IMAGES.get(name, directory / f"{name}.tar").resolve()
        if name not in IMAGES and not archive.exists():
            run(SOURCE / "tests/cluster/make-images", BUILD, directory, name)
        logging.info("loading %s", name)
        cluster.rig("load", archive)


class Release:
    def __init__(self, cluster: Cluster, values: Object = VALUES, capacity: Object = CAPACITY) -> None:
        """`capacity` is what the values should yield. A count in it may be unittest.mock.ANY."""
        self.cluster = cluster
        self.values = values
        self.capacity = capacity

    def helm(self, *arguments: str) -> str:
        return self.cluster.run("helm", "--namespace=verbshare", *arguments, stdin=json.dumps(self.values))

    def install(self, *options: str) -> None:
        """Installs or upgrades, and waits until pods can be scheduled."""
        logging.info("installing the chart")
        self.helm("upgrade", "--install", "--create-namespace", "verbshare", str(CHART), "--values=-", *options)
        self.await_rollout()
        self.await_capacity()

    def install_if_absent(self) -> None:
        """Also after a test that has left other resources, or has turned kube.enabled the other way."""
        has_kube = [any(each["name"] == "kube" for each in pod["spec"]["containers"]) for pod in self.pods()]
        if (has_kube != [self.values.get("kube", {}).get("enabled", False)]
                or self.cluster.node_resources("allocatable") != self.capacity):
            self.install()

    def await_rollout(self, nodes: int = 1) -> None:
        self.cluster.run("kubectl", "-n", "verbshare", "rollout", "status", "daemonset/verbshare",
                         f"--timeout={120 * WAIT_FACTOR}s")
        wait_for("the old pod of a surge to go", lambda: len(self.pods()) == nodes)

    def await_capacity(self) -> None:
        def offered() -> dict[str, int]:
            rows = [row for row in self.status()["resources"] if row["registered"]]
            return dict(sum((Counter({row["resource"]: row["units"]}) for row in rows), Counter()))

        try:
            wait_for("the kubelet to watch every resource", lambda: offered() == self.capacity)
            wait_for("the node's units", lambda: self.cluster.node_resources("allocatable") == offered())
        except Failure as failure:
            raise Failure(f"{failure}\n{self.ctl('status')}") from failure

    def uninstall(self) -> None:
        self.helm("uninstall", "--ignore-not-found", "verbshare")
        wait_for("the release's pods to go", lambda: not self.cluster.get(PODS)["items"])

    def pods(self, component: str = "node") -> list[Object]:
        """During a surge there are two. One that is being deleted comes last, and else the newest first."""
        pods = self.cluster.get(f"{PODS}?labelSelector=app.kubernetes.io/component={component}")["items"]
        return sorted(pods, reverse=True, key=lambda pod: (
            "deletionTimestamp" not in pod["metadata"], int(pod["metadata"]["labels"]["pod-template-generation"])))

    def ctl(self, *arguments: str) -> str:
        return self.cluster.run(BUILD / "bin/verbsharectl", *arguments)

    def status(self) -> Any:
        return json.loads(self.ctl("status", "--json"))

    def open_leases(self) -> list[Object]:
        return [lease for lease in self.status()["leases"] if lease["state"] == "open"]

    def await_lease(self, namespace: str, pod: str, container: str = "main") -> Object:
        owner = {"namespace": namespace, "pod": pod, "container": container}
        [lease] = wait_for(f"an open lease of {pod}/{container}", lambda: [
            lease for lease in self.open_leases() if owner.items() <= lease.items()])
        return lease

    def books(self, nic: str = "mlx5_0") -> dict[str, int]:
        """What the NIC itself has handed out, by kind."""
        if REAL_DRIVER:
            text = (REAL_DEVICE / "firmware_books").read_text()
        else:
            text = self.cluster.run(BUILD / "bin/verbshare-sim", "books", SIMULATOR, nic)
        counts = {words[0]: int(words[1]) for words in map(str.split, text.splitlines())}
        # The kernel makes a CQ and a QP of its own on first use, so those have no baseline.
        return {kind: counts[kind] for kind in ("uctx", "uar", "var") if kind in counts}

    def bytes_carried(self, nic: str = "mlx5_0") -> int:
        """The payload that the NIC has taken, by its own count."""
        device = REAL_DEVICE if REAL_DRIVER else Path(SIMULATOR_DIR, "sys/class/infiniband", nic, "device")
        return int(self.cluster.run("cat", device / "firmware_traffic").split()[1])

    def fault(self, fault: str, nic: str = "mlx5_0") -> None:
        if REAL_DRIVER:
            (REAL_DEVICE / "firmware_fault").write_text(fault)
        else:
            self.cluster.run(BUILD / "bin/verbshare-sim", "fault", SIMULATOR, nic, fault)

    def await_idle(self) -> dict[str, int]:
        """Waits until no lease is left and the stock is full, and returns the NIC's books."""
        def idle() -> bool:
            status = self.status()
            full = [(stock["pages"], stock["vars"]) == (stock["wantedPages"], stock["wantedVars"])
                    for stock in (device["stock"] for device in status["devices"])]
            if not (status["ready"] and full and all(full)) or status["leases"]:
                raise Failure(json.dumps(status))
            return True

        wait_for("every lease to end and every page to be back", idle)
        return self.books()

    def metrics(self) -> str:
        return self.cluster.request("GET", f"{PODS}/{self.pods()[0]['metadata']['name']}:9477/proxy/metrics")
