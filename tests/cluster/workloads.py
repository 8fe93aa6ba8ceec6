"""A tenant's pods, in a namespace that enforces the restricted profile."""

import itertools
import json
import re

from cluster import SOURCE, Cluster, Failure, Object, wait_for

IMAGE = "localhost/verbshare:" + re.findall(r"appVersion: (.+)", (SOURCE / "charts/verbshare/Chart.yaml").read_text())[0]
# It has rdma-core and some verbs programs, and nothing of verbshare.
BARE_IMAGE = "localhost/workload:local"
HELLO = ["verbshare-hello"]
HOLD = ["verbshare-hello", "--hold"]
EXEC = ["/run/verbshare/bin/verbshare", "exec", "--"]


def units_seen(log: str) -> tuple[int, int]:
    """The TDs in which verbshare-hello has moved data, and the VARs that it has mapped, on its one lease."""
    if log.count(": lease on ") != 1:
        raise Failure(f"not one lease:\n{log}")
    return log.count("in its own TD: wrote and verified"), log.count(": mapped VAR ")


def container(command: list[str], td: int = 0, var: int = 0, name: str = "main", image: str = IMAGE,
              limits: dict[str, int] | None = None) -> Object:
    limits = {"rdma/mlx5-td": td, "rdma/mlx5-var": var} | (limits or {})
    return {
        "name": name, "image": image, "command": command,
        "resources": {"limits": {resource: count for resource, count in limits.items() if count}},
        "securityContext": {
            "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True, "runAsNonRoot": True, "runAsUser": 1000,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


class Namespace:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.cluster = cluster
        self.name = name
        self.path = f"/api/v1/namespaces/{name}"
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        wait_for("the service account", lambda: cluster.request("GET", f"{self.path}/serviceaccounts/default"))

    def create(self, name: str, *containers: Object, **spec: object) -> None:
        spec = {"containers": containers, "restartPolicy": "Never", "automountServiceAccountToken": False} | spec
        self.cluster.request("POST", f"{self.path}/pods", {"metadata": {"name": name}, "spec": spec})

    def apply(self, example: str) -> None:
        self.cluster.run("kubectl", "-n", self.name, "apply", "-f", f"deploy/examples/{example}.yaml")

    def delete(self, name: str, force: bool = False) -> None:
        self.cluster.request("DELETE", f"{self.path}/pods/{name}" + ("?gracePeriodSeconds=0" if force else ""))

    def clear(self) -> None:
        for group, kind in (("apps", "deployments"), ("batch", "jobs")):
            self.cluster.request("DELETE", f"/apis/{group}/v1/namespaces/{self.name}/{kind}")
        wait_for("the pods to go", lambda: not json.loads(
            self.cluster.request("DELETE", f"{self.path}/pods?gracePeriodSeconds=2"))["items"])

    def statuses(self) -> dict[str, Object]:
        return {pod["metadata"]["name"]: pod["status"] for pod in self.cluster.get(f"{self.path}/pods")["items"]}

    def status(self, name: str) -> Object:
        return dict(self.cluster.get(f"{self.path}/pods/{name}")["status"])

    def log(self, name: str, container: str = "") -> str:
        return self.cluster.request("GET", f"{self.path}/pods/{name}/log?container={container}")

    def exec(self, name: str, *command: str) -> str:
        return self.cluster.run("kubectl", "-n", self.name, "exec", name, "--", *command)

    def events(self) -> list[Object]:
        return list(self.cluster.get(f"{self.path}/events")["items"])

    def explain(self) -> None:
        """Prints the warnings, and the ends of its pods' and the daemons' logs."""
        for event in self.events():
            if event["type"] != "Normal":
                print(event["involvedObject"]["name"], event["reason"], event["message"])
        state = self.cluster.state
        for node, pods in itertools.product((state, state / "second-node"), (f"{self.name}_*", "verbshare_*")):
            for log in sorted(node.glob(f"log/pods/{pods}/*/*.log")):
                print(f"--- {log.relative_to(state)}", *log.read_text().splitlines()[-20:], sep="\n")

    def await_success(self, name: str) -> None:
        wait_for(f"{name} to end", lambda: self.status(name)["phase"] in ("Succeeded", "Failed"), 300)
        if self.status(name)["phase"] == "Failed":
            raise Failure(f"{name} failed: {self.status(name)}")

    def writes(self, name: str, container: str = "") -> int:
        """How many writes a `verbshare-hello --hold` has verified. It exits at the first that is lost."""
        return max(map(int, re.findall(r"holding: (\d+) writes", self.log(name, container))), default=0)

    def await_start(self, name: str, container: str = "") -> int:
        return wait_for(f"{name} to move data", lambda: self.writes(name, container))

    def await_progress(self, name: str) -> None:
        before = self.await_start(name)
        wait_for(f"{name} to move more data", lambda: self.writes(name) > before)
