"""A made-up cluster for fake_kubectl.py, and the plugin run against it."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

Object = dict[str, Any]
PLUGIN = Path(__file__).resolve().parents[2] / "kubectl/kubectl-verbshare"
TD = "rdma/mlx5-td"
LONG_AGO = "2020-01-01T00:00:00Z"
# So that no test depends on how long it takes.
JUST_NOW = "2999-01-01T00:00:00Z"
STATE = {"name": "state", "hostPath": {}}
RUNNING: Object = {"state": {"running": {}}, "ready": True}


def crashing(words: str) -> Object:
    return {"state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"exitCode": 1, "message": words}}}


def asks(td: int, **more: object) -> Object:
    return {"resources": {"requests": {TD: str(td)}}, **more}


def agent(fault: str = "", granted: int = 0, **more: object) -> Object:
    device = {"address": "0000:3b:00.0"} | ({"fault": {"reason": fault, "message": "cause; fix"}} if fault else {})
    return {"version": "0.2.0", "devices": [device], "leases": [], "notices": [],
            "resources": [{"resource": TD, "granted": granted, "registered": True}], **more}


def notice(reason: str, pod: str, message: str = "cause; fix") -> Object:
    return {"reason": reason, "namespace": "default", "pod": pod, "container": "main", "device": "0000:3b:00.0",
            "message": message, "since": LONG_AGO}


def reasons(entry: Object) -> list[str]:
    return [each["reason"] for each in entry["findings"]]


def by_name(entries: list[Object]) -> dict[str, list[str]]:
    return {each["name"]: reasons(each) for each in entries}


class Fleet:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.cluster: Object = {"nodes": [], "pods": [], "events": [], "daemonsets": [], "agents": {}, "forbidden": [],
                                "own_namespaces": [], "root": "", "added_to_raw": "", "unreachable": "", "page": 10**6}
        kubectl = directory / "kubectl"
        kubectl.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{Path(__file__).with_name("fake_kubectl.py")}" "$@"')
        kubectl.chmod(0o755)

    def node(self, name: str, td: int = 32, healthy: int | None = None, labels: Object | None = None,
             taints: list[Object] | None = None, ready: bool = True, problem: str = "") -> Object:
        base = {"cpu": "4", "memory": "8Gi", "pods": "110"}
        conditions = [{"type": "Ready", "status": str(ready), "message": "as it says"}]
        if problem:
            conditions.append({"type": "VerbshareProblem", "status": "True", "reason": problem, "message": "its words"})
        self.cluster["nodes"].append(node := {
            "metadata": {"name": name, "labels": labels}, "spec": {"taints": taints},
            "status": {"capacity": base | ({TD: str(td)} if td else {}), "conditions": conditions,
                       "allocatable": base | ({TD: str(td if healthy is None else healthy)} if td else {})}})
        return node

    def pod(self, name: str, node: str, *containers: Object, status: Object | None = None,
            namespace: str = "default", **spec: object) -> Object:
        self.cluster["pods"].append(pod := {
            "metadata": {"name": name, "namespace": namespace, "uid": f"uid-{name}", "creationTimestamp": LONG_AGO},
            "spec": {"containers": list(containers), **({"nodeName": node} if node else {}), **spec},
            "status": {"phase": "Running" if node else "Pending"} | (status or {})})
        return pod

    def daemon(self, node: str, answers: Object | None, new: bool = False, owner: str = "verbshare",
               ready: bool = True, **containers: Object) -> Object:
        containers = {"agent": RUNNING, "plugin": RUNNING} | containers
        name = f"{owner}-{node}" + ("-new" if new else "")
        pod = self.pod(name, node, {"command": ["verbshare-agent"]}, namespace="verbshare", volumes=[STATE], status={
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [{"name": each} | state for each, state in containers.items()]})
        pod["metadata"] |= {"labels": {"app.kubernetes.io/component": "node"}, "ownerReferences": [{"name": owner}],
                            "creationTimestamp": JUST_NOW if new else LONG_AGO}
        self.cluster["agents"][name] = answers
        return pod

    def event(self, pod: str, reason: str, uid: str = "", message: str = "its words") -> None:
        self.cluster["events"].append({
            "metadata": {"namespace": "default", "creationTimestamp": LONG_AGO}, "type": "Warning", "reason": reason,
            "involvedObject": {"kind": "Pod", "name": pod, "uid": uid or f"uid-{pod}"}, "message": message,
            "source": {"component": "verbshare" if reason.startswith("RDMA") else "kubelet"}})

    def run(self, *arguments: str, **env: str) -> subprocess.CompletedProcess[str]:
        (self.directory / "cluster").write_text(json.dumps(self.cluster))
        (self.directory / "cluster.log").write_text("")
        env = {"PATH": str(self.directory), "FAKE_CLUSTER": str(self.directory / "cluster")} | env
        return subprocess.run([os.environ.get("VERBSHARE_TEST_PYTHON", sys.executable), "-S", PLUGIN, *arguments],
                              capture_output=True, text=True, env=env)

    def text(self, *arguments: str, **env: str) -> str:
        done = self.run(*arguments, **env)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def json(self, *arguments: str) -> Any:
        return json.loads(self.text(*arguments, "-o", "json"))

    def log(self) -> list[list[str] | None]:
        """Each call's arguments as it starts, and None as one ends."""
        return [json.loads(line) for line in (self.directory / "cluster.log").read_text().splitlines()]

    def asked(self) -> list[str]:
        return [call[2] for call in self.log() if call and call[0] == "exec"]
