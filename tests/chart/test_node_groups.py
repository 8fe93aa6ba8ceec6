"""Each node gets one agent, with its group's config."""

import itertools
import random

import pytest
import yaml

from chart import EVERYTHING, Object, by_name, daemonsets, refusal, render, selects

MOFED = "network.nvidia.com/operator.mofed.wait"
GROUPS: Object = {
    "config": {"resourcePrefix": "example.com"},
    "nodeGroups": {"storage": {"config": {"pools": [{"resourceName": "a", "memlock": "1Gi"}]}},
                   "gpu": {"labelValues": ["h100", "1.10"]}, "removed": None},
}


def runs_on(affinity: Object | None, labels: dict[str, str]) -> bool:
    required = (affinity or {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    return not required or any(selects(term, labels) for term in required["nodeSelectorTerms"])


def random_affinity(chance: random.Random) -> Object:
    terms = [{"matchExpressions": [{"key": key, "operator": chance.choice(["In", "NotIn"]), "values": ["a"]}
                                   for key in chance.sample(["zone", "pool"], chance.randint(1, 2))]}
             for _ in range(chance.randint(1, 3))]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


@pytest.mark.parametrize("seed", range(6))
def test_a_node_that_the_affinity_allows_gets_exactly_its_groups_agent(seed: int) -> None:
    chance = random.Random(seed)
    owners = {value: chance.choice(["x", "y", "z"]) for value in chance.sample(["a", "b", "no", "007"], 3)}
    groups = {name: {"labelValues": [value for value in owners if owners[value] == name]} for name in owners.values()}
    affinity = random_affinity(chance) if seed else None
    sets = daemonsets({"nodeGroupLabel": "pool", "nodeGroups": groups, "affinity": affinity})
    for zone, pool in itertools.product(["", "a", "b"], ["", "a", "b", "no", "007", "x"]):
        labels = {key: value for key, value in (("zone", zone), ("pool", pool)) if value}
        wanted = f"verbshare-{owners[pool]}" if pool in owners else "verbshare"
        running = [name for name, spec in sets.items() if runs_on(spec["template"]["spec"]["affinity"], labels)]
        assert running == ([wanted] if runs_on(affinity, labels) else []), labels


def test_a_groups_name_is_its_label_and_it_leaves_while_the_driver_is_replaced() -> None:
    affinity = daemonsets(GROUPS)["verbshare-storage"]["template"]["spec"]["affinity"]
    assert runs_on(affinity, {"verbshare/node-group": "storage"})
    assert not runs_on(affinity, {"verbshare/node-group": "storage", MOFED: "true"})


def test_each_group_has_a_whole_config_of_its_own_and_only_the_volumes_for_it() -> None:
    objects = render(GROUPS)
    found = {}
    for name, spec in daemonsets(GROUPS).items():
        volumes = by_name(spec["template"]["spec"]["volumes"])
        text = objects[f"ConfigMap/{volumes['config']['configMap']['name']}"]["data"]["config.yaml"]
        found[name] = (set(yaml.safe_load(text)) - {"version"}, "hook" in volumes)
    assert found == {"verbshare": ({"resourcePrefix"}, False), "verbshare-gpu": (set(), False),
                     "verbshare-storage": ({"pools"}, True)}


def test_a_change_to_one_group_rolls_no_other() -> None:
    before = daemonsets(GROUPS)
    after = daemonsets(GROUPS | {"nodeGroups": GROUPS["nodeGroups"] | {"storage": {}}})
    assert [name for name in before if before[name] != after[name]] == ["verbshare-storage"]


def test_a_daemonset_selects_only_its_own_pods_and_the_monitor_and_policy_select_every_agent() -> None:
    values = GROUPS | EVERYTHING
    objects, sets = render(values), daemonsets(values)
    pods = {name: spec["template"]["metadata"]["labels"] for name, spec in sets.items()}
    pods["test"] = objects["Pod/verbshare-test"]["metadata"]["labels"]

    def selected(selector: Object) -> set[str]:
        return {name for name, labels in pods.items() if selects(selector, labels)}

    assert all(selected(spec["selector"]) == {name} for name, spec in sets.items())
    agents = {"verbshare", "verbshare-gpu", "verbshare-storage"}
    assert selected(objects["PodMonitor/verbshare"]["spec"]["selector"]) == agents
    assert selected(objects["NetworkPolicy/verbshare"]["spec"]["podSelector"]) == agents
    assert selected({"matchLabels": {"app.kubernetes.io/component": "node"}}) == agents


@pytest.mark.parametrize("groups, words", [
    ({"a": {}, "b": {"labelValues": ["a"]}}, "nodeGroups.a and nodeGroups.b both take the nodes"),
    ({"a" * 60: {}}, "shorten the group's name"),
    ({"simulator": {}}, "simulator"),
    ({"GPU": {}}, "GPU"),
    ({"a": {"labelValues": []}}, "labelValues"),
    ({"a": {"nodeSelector": {}}}, "nodeSelector"),
    ({"a": {"config": {"pools": [{"resourceName": "p", "overUse": "evict"}]}}}, "set kube.enabled=true"),
], ids=str)
def test_a_bad_group_is_refused(groups: Object, words: str) -> None:
    assert words in refusal({"nodeGroups": groups})
