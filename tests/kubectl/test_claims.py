"""`kubectl verbshare` on clusters with DRA."""

import itertools
import os
import random
from pathlib import Path

import pytest

from fleet import LONG_AGO, RUNNING, Fleet, Object, agent, asks, by_name, notice, reasons

SEED = int(os.environ.get("VERBSHARE_TEST_SEED", 1))
TDS = "mlx5:threadDomains"


def request(name: str = "nic", of_class: str = "verbshare", count: int = 1, selector: str = "", **capacity: int) -> Object:
    return {"name": name, "exactly": {
        "deviceClassName": of_class, "count": count, "selectors": [{"cel": {"expression": selector}}] if selector else [],
        "capacity": {"requests": {key: str(units) for key, units in capacity.items()}}}}


class DraFleet(Fleet):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.cluster |= {"resourceslices": [], "resourceclaims": [], "resourceclaimtemplates": [],
                         "deviceclasses": [{"metadata": {"name": name}} for name in ("verbshare", "gpu")]}

    def dra_node(self, name: str, *nics: int, fault: str = "", problem: str = "", **more: object) -> None:
        """Each of `nics` is a slice's TDs. The agent has 32 on a node with no slice."""
        self.node(name, td=0)
        row = {"resource": TDS, "dra": True, "units": sum(nics) or 32, "granted": 0, "registered": not problem}
        pod = self.daemon(name, agent(fault, resources=[row], driverProblem=problem) | more, kube=RUNNING)
        pod["spec"]["containers"].append({"command": ["verbshare-kube", "--dra"]})
        for number, units in enumerate(nics):
            self.cluster["resourceslices"].append({"spec": {
                "driver": "verbshare", "nodeName": name, "pool": {"name": f"{name}-{number}"}, "devices": [{
                    "attributes": {"address": {"string": f"nic{number}"}, "pool": {"string": "mlx5"}},
                    "capacity": {"threadDomains": {"value": str(units), "requestPolicy": {"default": "1"}},
                                 "vars": {"value": "0", "requestPolicy": {"default": "0"}}}}]}})

    def claim(self, name: str, *requests: Object, **devices: object) -> Object:
        self.cluster["resourceclaims"].append(claim := {
            "metadata": {"namespace": "default", "name": name}, "spec": {"devices": {"requests": requests, **devices}}})
        return claim

    def allocated(self, name: str, node: str, nic: int, units: int, driver: str = "verbshare") -> None:
        self.claim(name)["status"] = {"reservedFor": [{"name": "first"}], "allocation": {
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]},
            "devices": {"results": [{"driver": driver, "pool": f"{node}-{nic}", "consumedCapacity": {"threadDomains": str(units)}}]}}}

    def user(self, *claims: str, node: str = "", name: str = "new", phase: str = "Pending") -> None:
        self.pod(name, node, {}, status={"phase": phase},
                 resourceClaims=[{"name": each, "resourceClaimName": each} for each in claims])


@pytest.fixture
def fleet(tmp_path: Path) -> DraFleet:
    return DraFleet(tmp_path)


def test_status_counts_slices_less_claims_and_blames_the_driver_not_the_plugin(fleet: DraFleet) -> None:
    fleet.dra_node("a", 32, 32)
    fleet.dra_node("down", fault="port_down")
    fleet.dra_node("old", problem="no CDI; turn it on")
    fleet.allocated("big", "a", 0, 30)
    fleet.allocated("small", "a", 1, 4)
    fleet.allocated("a-gpus", "a", 1, 4, driver="gpu")
    assert fleet.text("status") == """\
RESOURCE            NODES  CAPACITY  UNHEALTHY  REQUESTED  FREE  MOST ON A NODE
mlx5:threadDomains      3       128         64         34    30              28

Agents that answered: 3 of version 0.2.0

a: no fault found

down:
  RDMAPortDown: 0000:3b:00.0: cause; fix

old:
  RDMAClaimsNotOffered: no CDI; turn it on
"""
    assert [(row["capacity"], row["free"]) for row in fleet.json("status", "a", "--ask=0")["resources"]] == [(64, 30)]


def test_with_no_pool_the_driver_matters_only_if_it_is_missed(fleet: DraFleet) -> None:
    for name, connected in (("idle", True), ("missed", False)):
        fleet.node(name)
        fleet.daemon(name, agent(driverProblem="cause; fix", driverConnected=connected))
    assert by_name(fleet.json("status")["nodes"]) == {"idle": [], "missed": ["RDMAClaimsNotOffered"]}


def test_why_says_what_each_node_lacks_for_a_claim(fleet: DraFleet) -> None:
    fleet.dra_node("old", problem="no CDI")
    fleet.dra_node("split", 8, 6)
    fleet.dra_node("fits", 4, 8)
    fleet.allocated("other", "split", 0, 2)
    fleet.claim("mine", request(threadDomains=8))
    fleet.user("mine")
    assert fleet.text("why", "new") == """\
default/new is Pending

fits: no lack of a resource, label or toleration

split:
  Insufficient: request nic of mine needs 8 threadDomains, and nic0 has 6 of 8 free; default/other has 2
  Insufficient: request nic of mine needs 8 threadDomains, and nic1 has 6 of 6 free

old:
  NotOffered: the node has no ResourceSlice of verbshare
  RDMAClaimsNotOffered: no CDI
"""
    assert sorted(fleet.asked()) == ["verbshare-old", "verbshare-split"]


def test_a_node_is_called_short_only_if_no_placement_fits_and_always_if_it_has_one_nic(fleet: DraFleet) -> None:
    chance = random.Random(SEED)
    nodes = {f"node-{number}": [chance.randint(1, 16) for _ in range(chance.randint(1, 3))] for number in range(200)}
    for name, nics in nodes.items():
        fleet.dra_node(name, *nics)
    first, fallback, second = chance.randint(9, 12), chance.randint(3, 6), chance.randint(1, 3)
    fleet.claim("a", {"name": "either", "firstAvailable": [request(threadDomains=each)["exactly"] for each in (first, fallback)]})
    fleet.claim("b", request(count=2, threadDomains=second), request("by-default"))
    fleet.user("a", "b")
    found = by_name(fleet.json("why", "new", "--ask=0")["nodes"])
    needs = [fallback, second, second, 1]
    for name, nics in nodes.items():
        fits = any(all(sum(need for need, place in zip(needs, places) if place == at) <= units for at, units in enumerate(nics))
                   for places in itertools.product(range(len(nics)), repeat=len(needs)))
        assert not found[name] if fits else found[name] or len(nics) > 1, (nics, needs)
    assert any(found.values())


def test_what_is_missing_is_named(fleet: DraFleet) -> None:
    fleet.dra_node("a", 32)
    fleet.claim("classless", request(of_class="verbshar"))
    fleet.claim("new-made-x", request(threadDomain=1))
    fleet.cluster["resourceclaimtemplates"] = [{"metadata": {"namespace": "default", "name": "there"}}]
    fleet.pod("new", "", {}, status={"resourceClaimStatuses": [{"name": "made", "resourceClaimName": "new-made-x"}]},
              resourceClaims=[{"name": "a", "resourceClaimName": "gone"}, {"name": "b", "resourceClaimName": "classless"},
                              *({"name": name, "resourceClaimTemplateName": template}
                                for name, template in (("c", "typo"), ("d", "there"), ("made", "there")))])
    assert fleet.text("why", "new").splitlines()[1:6] == [
        "  NoSuchClaim: the pod's namespace has no ResourceClaim gone",
        "  NoSuchClaim: request nic of classless: no DeviceClass verbshar exists",
        "  NoSuchClaim: the pod's namespace has no ResourceClaimTemplate typo",
        "  NoSuchClaim: no claim has been made from the template there yet",
        "  UnknownResource: request nic of new-made-x: a NIC has threadDomains and vars, and no threadDomain"]


def test_selectors_constraints_and_other_drivers_are_named_and_not_evaluated(fleet: DraFleet) -> None:
    fleet.dra_node("a", 32)
    fleet.claim("mine", request(selector="false"), request("gpu", "gpu", memory=99),
                constraints=[{"requests": ["nic", "gpu"], "matchAttribute": "resource.kubernetes.io/pcieRoot"}])
    fleet.user("mine")
    report = fleet.json("why", "new")
    assert [(each["reason"], each["message"]) for each in report["findings"]] == [
        ("NotEvaluated", "claim mine: the constraint matchAttribute: resource.kubernetes.io/pcieRoot"),
        ("NotEvaluated", "claim mine: request nic's selector false"),
        ("NotEvaluated", "claim mine: request gpu, of the DeviceClass gpu")]
    assert by_name(report["nodes"]) == {"a": []}


def test_an_allocated_claim_ties_its_pods_to_its_node_and_needs_nothing_more(fleet: DraFleet) -> None:
    for name in "ab":
        fleet.dra_node(name, 32)
    fleet.allocated("shared", "a", 0, 32)
    fleet.user("shared")
    fleet.user("shared", node="b", name="pinned")
    assert by_name(fleet.json("why", "new")["nodes"]) == {"a": [], "b": ["ClaimElsewhere"]}
    assert "ClaimElsewhere: the claim shared is allocated, and reserved for first; it needs the node a\n" in fleet.text("why", "pinned")


def test_a_pod_with_a_node_has_its_failed_prepare_and_the_notices_of_a_claim_that_it_shares(fleet: DraFleet) -> None:
    fleet.dra_node("a", 32, notices=[notice(reason, "first") | {"container": f"claim:{claim}", "namespace": namespace}
                                     for reason, namespace, claim in (("device_reset", "default", "shared"),
                                                                      ("over_use", "default", "shared-2"),
                                                                      ("over_use", "other", "shared"))])
    fleet.user("shared", node="a", phase="Running")
    fleet.event("new", "FailedPrepareDynamicResources")
    assert reasons(fleet.json("why", "new")) == ["RDMADeviceReset", "FailedPrepareDynamicResources"]
    fleet.cluster["forbidden"] = ["exec"]
    fleet.event("new", "RDMAOverUse")
    assert fleet.json("status")["pods"][0]["findings"] == [{"reason": "RDMAOverUse", "message": f"Event at {LONG_AGO}: its words"}]


def test_what_a_user_may_not_read_of_dra_is_noted_and_not_guessed(fleet: DraFleet) -> None:
    fleet.dra_node("a", 32)
    fleet.dra_node("old", problem="no CDI")
    fleet.claim("mine", request(threadDomains=64))
    fleet.user("mine")
    fleet.cluster |= {"forbidden": ["resourceclaims", "deviceclasses"], "own_namespaces": ["default"]}
    assert [(row["capacity"], row["free"]) for row in fleet.json("status")["resources"]] == [(64, None)]
    report = fleet.json("why", "new")
    assert (reasons(report), by_name(report["nodes"])["a"], len(report["notes"])) == ([], ["Insufficient"], 2)
    fleet.cluster["forbidden"] = ["resourceslices"]
    for report in (fleet.json("status"), fleet.json("why", "new")):
        assert by_name(report["nodes"]) == {"a": [], "old": ["RDMAClaimsNotOffered"]} and not report.get("resources")
        assert "cannot list ResourceSlices" in report["notes"][0]


def test_a_cluster_with_no_driver_is_not_asked_about_dra_and_one_with_no_dra_gets_no_note(tmp_path: Path) -> None:
    fleet = Fleet(tmp_path)
    fleet.node("a")
    fleet.daemon("a", agent())
    fleet.pod("new", "", asks(1))
    assert fleet.json("why", "new")["notes"] == [] and "resource.k8s.io" not in str(fleet.log())
    fleet.cluster["forbidden"] = ["pods"]
    assert "ResourceSlices" not in fleet.text("status") and "resourceslices" in str(fleet.log())
