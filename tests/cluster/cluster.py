"""A cluster that lives as long as a `with` block, and its API."""

import contextlib
import http.client
import json
import logging
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("VERBSHARE_BUILD_DIR", SOURCE / "build")).resolve()
RIG = SOURCE / "tests/one-node-cluster/one-node-cluster"
WAIT_FACTOR = int(os.environ.get("CLUSTER_WAIT_FACTOR", 1))

Object = dict[str, Any]
T = TypeVar("T")


class Failure(Exception):
    """A command or a request failed, or a wait ran out."""


class Unavailable(Failure):
    """This machine cannot run a cluster."""


def run(*command: str | Path, stdin: str = "", env: dict[str, str] | None = None) -> str:
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, cwd=SOURCE,
                            env=os.environ | (env or {}), timeout=600 * WAIT_FACTOR)
    if result.returncode != 0:
        words = " ".join(map(str, command))
        raise Failure(f"{words} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


def wait_for(what: str, probe: Callable[[], T | None], seconds: float = 120) -> T:
    """Returns the probe's first true value. A Failure in the probe means "not yet"."""
    logging.info("waiting for %s", what)
    deadline = time.monotonic() + seconds * WAIT_FACTOR
    while True:
        try:
            if value := probe():
                return value
            last = repr(value)
        except Failure as failure:
            last = str(failure)
        if time.monotonic() > deadline:
            raise Failure(f"timed out waiting for {what}; last: {last}")
        time.sleep(0.25 * WAIT_FACTOR)


class Cluster:
    """The API, and one node, on which the commands run."""

    def __init__(self, state: Path, settings: dict[str, str], node: str = "one-node") -> None:
        self.state = state
        self.settings = settings
        self.node = node
        self.proxy: subprocess.Popen[bytes] | None = None

    def rig(self, *arguments: str | Path, stdin: str = "") -> str:
        return run(RIG, "--state", self.state, "--node", self.node, *arguments, stdin=stdin, env=self.settings)

    def run(self, *command: str | Path, stdin: str = "") -> str:
        """Runs a command on the node, at the top of the source tree."""
        return self.rig("exec", *command, stdin=stdin)

    def up(self) -> None:
        logging.info("starting the cluster")
        # On cgroup v2 the rig needs a cgroup to itself.
        needs_scope = all(map(os.path.exists, ["/sys/fs/cgroup/cgroup.controllers", "/run/systemd/system"]))
        scope = ["systemd-run", "--quiet", "--scope", "-p", "Delegate=yes"] if needs_scope else []
        run(*scope, RIG, "--state", self.state, "up", env=self.settings)
        # A request through the proxy costs a hundredth of a kubectl, which matters when polling.
        (self.state / "api").unlink(missing_ok=True)
        self.proxy = subprocess.Popen(
            [RIG, "--state", self.state, "exec", "kubectl", "proxy", "--unix-socket", self.state / "api"],
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for("the API's proxy", lambda: self.request("GET", "/readyz"))

    def add_node(self, **settings: str) -> "Cluster":
        """Returns the same cluster, as seen from its second node."""
        second = Cluster(self.state, self.settings | settings, "second-node")
        second.rig("add-node")
        return second

    def down(self) -> None:
        self.rig("down")
        if self.proxy:
            self.proxy.wait()

    def request(self, method: str, path: str, body: Object | None = None) -> str:
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(60 * WAIT_FACTOR)
            try:
                connection.sock.connect(str(self.state / "api"))
                payload = json.dumps(body) if body else None
                connection.request(method, path, payload, {"Content-Type": "application/json"})
                response = connection.getresponse()
                text = response.read().decode()
            except OSError as error:
                raise Failure(f"{method} {path}: {error}") from error
        if response.status >= 300:
            raise Failure(f"{method} {path}: {response.status} {text}")
        return text

    def get(self, path: str) -> Any:
        return json.loads(self.request("GET", path))

    def node_resources(self, field: str) -> dict[str, int]:
        """The node's "capacity" or "allocatable" of our resources, without those it has none of."""
        resources = self.get(f"/api/v1/nodes/{self.node}")["status"][field]
        return {name: int(count) for name, count in resources.items() if "/" in name and count != "0"}

    def capacities_since(self, version: str) -> list[Object]:
        """Every capacity that the node has had since that resourceVersion."""
        events = self.request("GET", f"/api/v1/nodes?watch=1&timeoutSeconds={WAIT_FACTOR}&resourceVersion={version}")
        return [json.loads(line)["object"]["status"]["capacity"] for line in events.splitlines()]

    def pids(self, program: str) -> list[int]:
        """The node's processes that run this program, in a container or not."""
        lines = (line.split() for line in self.run("ps", "-eo", "pid=,args=").splitlines())
        return [int(words[0]) for words in lines if Path(words[1]).name == program]


@contextlib.contextmanager
def new_cluster(kubelet_root: str = "/var/lib/kubelet", feature_gates: str = "DRAConsumableCapacity=true") -> Iterator[Cluster]:
    check = subprocess.run([RIG, "check"], capture_output=True, text=True)
    if check.returncode != 0:
        raise Unavailable(check.stderr.strip())
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="verbshare-cluster-")),
                      {"CLUSTER_KUBELET_ROOT": kubelet_root, "CLUSTER_FEATURE_GATES": feature_gates})
    # A detached shell cleans up when its stdin closes, so even SIGKILL leaves no cluster behind.
    script = 'cat; "$0" --state "$1" down && rm -rf "$1"'
    with subprocess.Popen(["setsid", "--fork", "sh", "-c", script, RIG, cluster.state],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cleaner:
        try:
            cluster.up()
            yield cluster
        finally:
            cleaner.communicate()
