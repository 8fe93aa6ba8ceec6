"""`kubectl verbshare` on clusters that the one-node rig cannot be. tests/cluster runs it on the real one."""

import itertools
import os
import random
from pathlib import Path

import pytest

from fleet import LONG_AGO, JUST_NOW, RUNNING, STATE, TD, Fleet, Object, agent, asks, by_name, crashing, notice, reasons

SEED = int(os.environ.get("VERBSHARE_TEST_SEED", 1))


@pytest.fixture
def fleet(tmp_path: Path) -> Fleet:
    return Fleet(tmp_path)


def test_status_adds_the_nodes_up_and_groups_those_that_are_alike(fleet: Fleet) -> None:
    for name in "abcde":
        fleet.node(name)
        fleet.daemon(name, agent(notices=[notice("device_reset", "kv-0")] if name == "a" else []))
    fleet.node("down", healthy=0)
    fleet.daemon("down", agent("port_down"))
    fleet.pod("kv-0", "a", asks(2))
    fleet.pod("kv-1", "down", asks(3))
    assert fleet.text("status") == """\
RESOURCE      NODES  CAPACITY  UNHEALTHY  REQUESTED  FREE  MOST ON A NODE
rdma/mlx5-td      6       192         32          5   158              32

Agents that answered: 6 of version 0.2.0

a, b, c and 2 more: no fault found

down:
  RDMAPortDown: 0000:3b:00.0: cause; fix

default/kv-0 (a):
  RDMADeviceReset: main since 2020-01-01T00:00:00Z: cause; fix
"""


def test_status_narrows_to_a_node_a_label_or_a_namespace(fleet: Fleet) -> None:
    for name in "ab":
        fleet.node(name, labels={"rack": name})
        fleet.daemon(name, agent(notices=[notice("over_use", name)]))
    assert by_name(fleet.json("status", "node/b")["pods"]) == {"default/b": ["RDMAOverUse"]}
    assert fleet.asked() == ["verbshare-b"]
    report = fleet.json("status", "-l", "rack=a", "-n", "other")
    assert (by_name(report["nodes"]), report["pods"]) == ({"a": []}, [])


def test_a_pod_counts_for_the_most_that_runs_at_any_step_of_its_life(fleet: Fleet) -> None:
    chance = random.Random(SEED)
    held = {}
    for node in (f"node-{number}" for number in range(200)):
        fleet.node(node, td=1000)
        held[node] = 0
        for number in range(chance.randint(0, 4)):
            inits = [(chance.randint(0, 40), chance.random() < 0.4) for _ in range(chance.randint(0, 4))]
            mains = [chance.randint(0, 9) for _ in range(chance.randint(1, 3))]
            phase = chance.choice(["Pending", "Running", "Running", "Succeeded", "Failed"])
            fleet.pod(f"{node}-{number}", node, *map(asks, mains), status={"phase": phase}, initContainers=[
                asks(td, restartPolicy="Always") if stays else asks(td) for td, stays in inits])
            alive: list[int] = []
            most = 0
            for td, stays in inits + [(td, True) for td in mains]:
                alive.append(td)
                most = max(most, sum(alive))
                if not stays:
                    alive.pop()
            held[node] += most if phase in ("Pending", "Running") else 0
    fleet.pod("new", "", asks(1001))
    fleet.cluster["page"] = 97
    nodes = fleet.json("why", "new")["nodes"]
    for node in nodes:
        assert f"needs 1001 {TD}, and {1000 - held[node['name']]} of 1000 are free" in node["findings"][0]["message"]
    assert [held[node["name"]] for node in nodes] == sorted(held.values())


@pytest.mark.parametrize("spec, lacks", [
    ({"containers": [{"resources": {"requests": {"cpu": "4", "memory": "8Gi", TD: "1k"}}}]}, ""),
    ({"containers": [{"resources": {"requests": {"memory": "9e9"}}}]}, "needs 9000000000 memory"),
    ({"containers": [{"resources": {"requests": {"cpu": "3900m"}}}], "overhead": {"cpu": "0.2"}}, "needs 4100m cpu"),
    ({"containers": [{"resources": {"requests": {"cpu": "1"}}}], "resources": {"requests": {"cpu": "5"}}}, "5000m cpu"),
])
def test_other_resources_count_as_they_do_for_the_scheduler(fleet: Fleet, spec: Object, lacks: str) -> None:
    fleet.node("a", td=1000)
    fleet.pod("new", "")["spec"] = spec
    assert (lacks or "a: no lack of") in fleet.text("why", "new")


def test_why_says_what_each_node_lacks(fleet: Fleet) -> None:
    ours = {"zone": "x", "gpus": "8"}
    for name, healthy, answer in (("fits", 32, agent()), ("full", 32, agent(granted=30)), ("swapped", 32, agent()),
                                  ("down", 0, agent("port_down"))):
        fleet.node(name, healthy=healthy, labels=ours)
        fleet.daemon(name, answer)
    fleet.pod("big", "full", asks(2), initContainers=[asks(30)])
    fleet.pod("old", "swapped", asks(31))
    fleet.node("bare", td=0, labels=ours)
    fleet.node("away", healthy=0, labels=ours, ready=False)
    fleet.node("elsewhere", labels=ours | {"zone": "y"})
    fleet.node("small", labels=ours | {"gpus": "4"})
    fleet.node("named", labels={"zone": "x"})
    for name, taint in {"tainted": {"key": "team", "value": "b", "effect": "NoSchedule"},
                        "tolerated": {"key": "team", "value": "a", "effect": "NoExecute"},
                        "any-value": {"key": "gpu", "value": "z", "effect": "NoSchedule"},
                        "other-effect": {"key": "gpu", "effect": "NoExecute"},
                        "preferred": {"key": "spot", "effect": "PreferNoSchedule"}}.items():
        fleet.node(name, labels=ours, taints=[taint])
    fleet.cluster["daemonsets"] = [{"metadata": {"namespace": "verbshare", "name": "verbshare-hgx"}, "spec": {"template": {
        "metadata": {"labels": {"app.kubernetes.io/component": "node"}},
        "spec": {"containers": [{"command": ["verbshare-agent"]}], "volumes": [STATE], "nodeSelector": {"board": "hgx"}}}}}]
    fleet.pod("new", "", asks(4), nodeSelector={"zone": "x"}, tolerations=[
        {"key": "team", "value": "a"}, {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"},
    ], affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
        {"matchExpressions": [{"key": "gpus", "operator": "Gt", "values": ["4"]},
                              {"key": "drain", "operator": "NotIn", "values": ["true"]}]},
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["named"]}]}, {}]}}})
    assert by_name(fleet.json("why", "pod/new")["nodes"]) == {
        "fits": [], "full": ["Insufficient"], "swapped": ["Insufficient", "NotGranted"],
        "down": ["Insufficient", "RDMAPortDown"], "bare": ["NotOffered", "NoVerbsharePod"],
        "away": ["Insufficient", "NodeNotReady"], "elsewhere": ["NotSelected"], "small": ["NotSelected"], "named": [],
        "tainted": ["Taint"], "tolerated": [], "any-value": [], "other-effect": ["Taint"], "preferred": []}
    assert sorted(fleet.asked()) == ["verbshare-down", "verbshare-full", "verbshare-swapped"]
    text = fleet.text("why", "new")
    assert "2 of 32 are free; default/big has 30 (28 for an init container)\n" in text
    assert "NoVerbsharePod: verbshare/verbshare-hgx: the node lacks the label board=hgx\n" in text


def test_a_mistyped_resource_gets_the_nearest_name_that_a_node_still_has(fleet: Fleet) -> None:
    fleet.node("a")["status"]["capacity"]["rdma/mlx5_tds"] = "0"
    fleet.pod("new", "", {"resources": {"requests": {"rdma/mlx5_td": "1"}}})
    assert f"UnknownResource: no node has rdma/mlx5_td; did you mean {TD}?" in fleet.text("why", "new")


def test_why_shows_a_failing_pods_containers_and_only_its_own_notices_and_events(fleet: Fleet) -> None:
    fleet.node("a")
    fleet.daemon("a", agent(notices=[notice("pds_exhausted", "pod"), notice("over_use", "other")]))
    fleet.pod("pod", "a", asks(1), status={"containerStatuses": [
        {"name": "main"} | crashing("no TD left"), {"name": "healed"} | crashing("once") | RUNNING,
        {"name": "late", "state": {"waiting": {"reason": "CreateContainerConfigError", "message": "paused"}}}]})
    fleet.event("pod", "BackOff")
    fleet.event("pod", "RDMAPDsExhausted")
    fleet.event("pod", "FailedMount", uid="an earlier pod's")
    assert reasons(fleet.json("why", "pod")) == ["Exited", "CreateContainerConfigError", "RDMAPDsExhausted", "BackOff"]


def test_a_pod_that_has_gone_is_explained_by_its_events(fleet: Fleet) -> None:
    fleet.event("pod", "RDMAEvicted")
    assert fleet.text("why", "pod") == f"pod is gone\n  RDMAEvicted: Event at {LONG_AGO}: its words\n"


def test_the_state_of_verbshares_own_pods_needs_no_agent(fleet: Fleet) -> None:
    for name in ("surge", "stalled", "beside-0.1.0", "crashing", "no-plugin", "hung", "twice", "moving", "relapsed"):
        fleet.node(name)
    fleet.daemon("surge", agent())
    fleet.daemon("surge", None, new=True, ready=False)
    fleet.daemon("stalled", agent("paused"))
    fleet.daemon("stalled", None, new=True, ready=False, agent=crashing("1\n2\n3\nline 3: no such key\n"))
    old = agent(version="0.1.0", leases=[notice("", "greedy") | {"state": "open", "findings": ["over-use"]}])
    del old["notices"]
    fleet.daemon("beside-0.1.0", old)["metadata"]["deletionTimestamp"] = JUST_NOW
    fleet.daemon("beside-0.1.0", old, new=True)
    fleet.daemon("crashing", None, ready=False, agent=crashing("the disk is full"))
    fleet.daemon("no-plugin", agent(), ready=False, plugin={"state": {"waiting": {"reason": "ImagePullBackOff"}}})
    fleet.daemon("hung", None)
    fleet.daemon("twice", agent())
    fleet.daemon("twice", agent(), owner="verbshare-hgx")
    fleet.daemon("moving", agent())["metadata"]["deletionTimestamp"] = JUST_NOW
    fleet.daemon("moving", agent(), owner="verbshare-hgx")
    fleet.daemon("relapsed", agent(), new=True, ready=False)["status"]["conditions"][0]["lastTransitionTime"] = JUST_NOW
    fleet.pod("of-a-csi-driver", "surge", {})["metadata"]["labels"] = {"app.kubernetes.io/component": "node"}
    report = fleet.json("status")
    assert by_name(report["nodes"]) == {
        "surge": ["Starting"], "stalled": ["RDMAPaused", "UpgradeStalled"], "beside-0.1.0": [],
        "crashing": ["RDMAAgentAway"], "no-plugin": ["PodNotReady"], "hung": ["NoAnswer"], "twice": ["TwoDaemonSets"],
        "moving": [], "relapsed": ["PodNotReady"]}
    assert report["nodes"][1]["findings"][1]["message"].endswith("agent exited with 1: 2 | 3 | line 3: no such key")
    assert by_name(report["pods"]) == {"default/greedy": ["RDMAOverUse"]}
    assert report["resources"][0]["capacity"] == 9 * 32


def test_a_tenant_cannot_speak_for_an_agent(fleet: Fleet) -> None:
    fleet.node("a")
    fleet.daemon("a", None)
    forged = fleet.daemon("a", agent(notices=[notice("over_use", "victim")]), new=True, owner="tenant")
    forged["spec"]["volumes"] = [{"name": "state", "emptyDir": {}}]
    fleet.pod("victim", "a", asks(1), namespace="other")
    fleet.event("victim", "RDMAOverUse")
    assert fleet.json("status")["pods"] == [] and fleet.asked() == ["verbshare-a"]


def test_one_agents_strange_answer_harms_no_other_node(fleet: Fleet) -> None:
    chance = random.Random(SEED)

    def spoiled(value: object) -> object:
        if isinstance(value, dict) and value and chance.random() < 0.85:
            key = chance.choice(sorted(value))
            return value | {key: spoiled(value[key])}
        if isinstance(value, list) and value and chance.random() < 0.85:
            return [spoiled(value[0])]
        return chance.choice([None, 1e999, "text", [[]], {"x": 1}, [{"x": []}]])

    whole = agent("port_down", notices=[notice("over_use", "pod")], problems=["a"], pools=[{"warnings": ["b"]}],
                  resources=[{"resource": "a:vars", "dra": True, "units": 1, "granted": 0, "registered": False}],
                  driverProblem="c",
                  leases=[notice("", "pod") | {"state": "draining"}])
    for number, answer in enumerate([whole, agent(devices=[{"fault": {"x": 1}}]), "[" * 10_000,
                                     *(spoiled(whole) for _ in range(30))]):
        fleet.node(f"node-{number}")
        fleet.daemon(f"node-{number}", answer)  # type: ignore[arg-type]
    text = fleet.text("status")
    assert "RDMAPortDown" in text and "NoAnswer: the answer is not verbsharectl's status" in text


def test_a_lease_is_stuck_only_once_it_has_drained_for_a_while(fleet: Fleet) -> None:
    for name, since in (("stuck", LONG_AGO), ("draining", JUST_NOW)):
        fleet.node(name)
        fleet.daemon(name, agent(leases=[notice("", "pod") | {"state": "draining", "since": since}]))
    assert by_name(fleet.json("status")["nodes"]) == {"stuck": ["RDMALeaseStuckDraining"], "draining": []}


def test_a_user_who_may_not_exec_gets_the_conditions_and_the_events_of_live_pods(fleet: Fleet) -> None:
    fleet.cluster["forbidden"] = ["exec"]
    fleet.node("with-kube", healthy=0, problem="RDMAPortDown")
    fleet.daemon("with-kube", agent("port_down"), kube=RUNNING)
    fleet.node("without", healthy=30)
    fleet.daemon("without", agent("stock_short"))
    fleet.node("no-longer", problem="RDMAPortDown")
    fleet.daemon("no-longer", agent())
    fleet.pod("hit", "with-kube", asks(1))
    fleet.event("hit", "RDMADeviceReset")
    fleet.event("hit", "RDMAOverUse", uid="an earlier pod's")
    report = fleet.json("status")
    assert by_name(report["nodes"]) == {"with-kube": ["RDMAPortDown"], "without": ["Unhealthy"], "no-longer": []}
    assert by_name(report["pods"]) == {"default/hit": ["RDMADeviceReset"]}
    assert "may not exec" in report["notes"][0] and fleet.asked() == []


def test_what_a_user_may_not_list_is_noted_and_not_guessed(fleet: Fleet) -> None:
    fleet.node("a", healthy=0)
    fleet.daemon("a", agent("port_down"))
    fleet.pod("new", "", asks(1), status={"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]})
    fleet.cluster |= {"forbidden": ["pods"], "own_namespaces": ["default", "verbshare"]}
    report = fleet.json("status")
    assert (by_name(report["nodes"]), report["resources"][0]["free"]) == ({"a": ["RDMAPortDown"]}, None)
    assert by_name(fleet.json("status", "--verbshare-namespace=default")["nodes"]) == {"a": ["Unhealthy"]}
    fleet.cluster["forbidden"] = ["pods", "nodes"]
    report = fleet.json("why", "new")
    assert (reasons(report), report["nodes"]) == (["Unschedulable"], [])
    assert "cannot list nodes" in report["notes"][0]


def test_on_5000_nodes_the_calls_and_the_text_are_bounded_and_trouble_comes_first(fleet: Fleet) -> None:
    names = [f"node-{number:04}" for number in range(5000)]
    down = random.Random(SEED).sample(names, 20)
    for name in names:
        fleet.node(name, healthy=0 if name in down else 32)
        fleet.daemon(name, None)
    fleet.cluster["agents"] = {f"verbshare-{name}": agent(devices=[
        {"address": name, "fault": {"reason": "port_down", "message": "cause; fix"}}]) for name in down}
    text = fleet.text("status", "--ask=20")
    assert sorted(fleet.asked()) == sorted(fleet.cluster["agents"])
    assert max(itertools.accumulate(1 if call else -1 for call in fleet.log())) <= 16
    assert len(list(filter(None, fleet.log()))) <= 20 + 12
    assert "and 4977 more: no fault found" in text and "and 12 more: also RDMAPortDown" in text
    assert "4980 of 5000 agents were not asked" in text and len(text.splitlines()) < 30


@pytest.mark.parametrize("added_to_raw", ["", "/k8s/clusters/c-1"])
def test_a_server_below_a_path_is_reached_whether_or_not_kubectl_adds_that(fleet: Fleet, added_to_raw: str) -> None:
    fleet.cluster |= {"root": "/k8s/clusters/c-1", "added_to_raw": added_to_raw}
    fleet.node("a")
    assert by_name(fleet.json("status")["nodes"]) == {"a": ["NoVerbsharePod"]}


def test_no_text_from_the_cluster_drives_the_terminal(fleet: Fleet) -> None:
    chance = random.Random(SEED)
    pieces = ["\x1b[2J", "\x1b]0;x\x07", "\r", "\n", "\b", "\x9b", "\x7f", "\u202e", "\u2028", "\ud800", "\0", "é", "a"]
    texts = ["".join(chance.choices(pieces, k=30)) + "\nForged: line" for _ in range(3)]
    fleet.node("a")
    fleet.daemon("a", agent(notices=[notice("open_refused", "pod", texts[0])], problems=["é" * 100_000]))
    fleet.pod("pod", "a", asks(1), status={"containerStatuses": [{"name": "main"} | crashing(texts[1])]})
    fleet.event("pod", "\x1bc", message=texts[2])
    for text in (fleet.text("why", "pod"), fleet.text("status", PYTHONIOENCODING="ascii")):
        assert all(line.isprintable() and not line.startswith("Forged") for line in text.split("\n"))
        assert len(text) < 10_000
    assert fleet.text("why", "pod", "-o", "json").replace("\n", "").isprintable()
    fleet.cluster["unreachable"] = "\x1b[2J"
    assert fleet.run("status").stderr.startswith("\\x1b[2J\n")


def test_kubectls_flags_reach_every_call_as_they_were_typed(fleet: Fleet) -> None:
    fleet.node("a")
    fleet.daemon("a", agent())
    fleet.pod("pod", "a", asks(1), namespace="store")
    flags = ["--kubeconfig=a b;$(c)", "--context=-x", "--as-group=1", "--as-group=2"]
    assert fleet.text("-n", "store", "why", *flags, "pod").startswith("store/pod is Running on a\n")
    assert all(call[:4] == flags for call in fleet.log() if call)


@pytest.mark.parametrize("arguments, code, words", [
    ([], 2, "status"), (["why"], 2, "one pod"), (["why", "store/pod"], 2, "with -n"), (["why", "a,b=c"], 2, "not a name"),
    (["status", "--ask=-1"], 2, "from 0 up"), (["status", "-o", "yaml"], 2, "json"),
    (["why", "pod"], 1, "there is no pod pod"), (["status", "b"], 1, "no such node"),
])
def test_a_mistake_gets_a_short_error(fleet: Fleet, arguments: list[str], code: int, words: str) -> None:
    fleet.node("a")
    done = fleet.run(*arguments)
    assert (done.returncode, done.stdout) == (code, "")
    assert words in done.stderr and "Traceback" not in done.stderr


def test_a_missing_kubectl_is_named(fleet: Fleet) -> None:
    (fleet.directory / "kubectl").unlink()
    assert "put kubectl on the PATH" in fleet.run("status").stderr
