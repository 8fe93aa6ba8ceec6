"""An MPI job that was written for the Mellanox shared plugin, on values that were migrated from it."""

import contextlib
import re
import string
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import ANY

from cluster import BUILD, SOURCE, Cluster, Failure, run, wait_for
from release import REAL_DRIVER, Release
from steps import show, step
from workloads import Namespace

FILES = SOURCE / "tests/cluster/drop-in"
BUNDLE = "rdma/hca_shared_devices_a"
MPI_IMAGE = "localhost/mpi:local"
MEMLOCK_MIB = 512
FULL_MIB = 256


def may_lock(mib: int) -> bool:
    """Raising a hard limit takes CAP_SYS_RESOURCE, which root often lacks in a container."""
    return subprocess.run(["prlimit", f"--memlock={mib << 20}", "true"], capture_output=True).returncode == 0


class MigratedRelease(Release):
    """The chart with the values of `verbsharectl migrate`, and as many TD units besides."""

    def __init__(self, cluster: Cluster, td: int = 0) -> None:
        capacity = {BUNDLE: ANY} | ({f"{BUNDLE}-td": td} if td else {})
        super().__init__(cluster, {"simulator": {"enabled": not REAL_DRIVER}}, capacity)
        self.migrated = run(BUILD / "bin/verbsharectl", "migrate", FILES / "configmap.yaml")
        self.options = [f"--set=config.pools[0].threadDomains={td}"] if td else []

    def install(self, *options: str) -> None:
        file = self.cluster.state / "migrated.yaml"
        file.write_text(self.migrated)
        super().install(f"--values={file}", *self.options, *options)


@contextlib.contextmanager
def node_memlock(cluster: Cluster, mib: int) -> Iterator[None]:
    """Sets the soft limit that new pods inherit from containerd, whatever this machine's is."""
    [containerd] = cluster.pids("containerd")
    prlimit = ("prlimit", f"--pid={containerd}")
    before = cluster.run(*prlimit, "--memlock", "--output=soft", "--noheadings").strip()
    cluster.run(*prlimit, f"--memlock={mib << 20}:")
    try:
        yield
    finally:
        cluster.run(*prlimit, f"--memlock={before}:")


def add_keys(tenant: Namespace) -> None:
    with tempfile.TemporaryDirectory() as keys:
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", Path(keys, "id"))
        tenant.cluster.run("kubectl", "-n", tenant.name, "create", "secret", "generic", "ssh", f"--from-file={keys}")


def start(tenant: Namespace, pod: str, **words: object) -> None:
    manifest = string.Template((FILES / f"{pod}.yaml").read_text()).substitute(words)
    if "verbshare" in manifest.lower():
        raise Failure(f"{pod}.yaml has a word of verbshare")
    tenant.cluster.run("kubectl", "-n", tenant.name, "create", "--filename=-", stdin=manifest)


def run_job(tenant: Namespace, mib: int) -> tuple[bool, str]:
    """Whether it succeeded, and what mpirun printed."""
    start(tenant, "worker")
    wait_for("sshd", lambda: "Server listening" in tenant.log("worker"))
    start(tenant, "launcher", WORKER=wait_for("its address", lambda: tenant.status("worker").get("podIP")), MIB=mib)
    wait_for("the job to end", lambda: tenant.status("launcher")["phase"] in ("Succeeded", "Failed"), 300)
    result = tenant.status("launcher")["phase"] == "Succeeded", tenant.log("launcher")
    tenant.clear()
    return result


def demonstrate(release: MigratedRelease, tenant: Namespace, mib: int) -> None:
    """Each rank registers `mib`, which is more than the node lets a pod lock."""
    step("verbsharectl migrate turns the old plugin's ConfigMap into values")
    show(release.migrated)
    release.install()
    show(f"The node offers {release.cluster.node_resources('allocatable')[BUNDLE]} of {BUNDLE}.")
    add_keys(tenant)

    limit = min(mib, 8)
    with node_memlock(release.cluster, limit):
        step(f"Two restricted pods ask for {BUNDLE}: 1. They cannot register {mib} MiB under the node's {limit} MiB")
        succeeded, log = run_job(tenant, mib)
        refusal = re.search(rf"ibv_reg_mr\(.*length={mib << 20},.*", log)
        if succeeded or not refusal:
            raise Failure(f"the job did not fail for want of locked memory:\n{log}")
        show(refusal[0])

        step(f"With memlock: {MEMLOCK_MIB}Mi in the pool, the same pods run Open MPI over UCX")
        release.install(f"--set=config.pools[0].memlock={MEMLOCK_MIB}Mi")
        before = release.bytes_carried()
        succeeded, log = run_job(tenant, mib)

    ranks = sorted(re.findall(rf"rank \d on (\w+) .* received {mib} MiB with 0 wrong words", log))
    if not succeeded or ranks != ["launcher", "worker"]:
        raise Failure(f"the job failed:\n{log}")
    show(log)
    carried = release.bytes_carried() - before
    if carried < 2 * mib << 20:
        raise Failure(f"the NIC carried only {carried} bytes")
    show(f"RDMA carried it: the NIC counted {carried >> 20} MiB.")
