"""Two nodes with two simulated NICs each, whose pool is offered through DRA, and claims on them."""

import re

from cluster import Cluster, Failure, Object, wait_for
from release import CHART, TD_UNITS, VAR_UNITS, Release, load_images
from workloads import IMAGE, Namespace, container

API = "/apis/resource.k8s.io/v1"
# Each NIC's PCIe root, which is not its own bus.
ROOTS = {"0000:3b:00.0": "0000:3a", "0000:af:00.0": "0000:ae"}
NIC, OTHER_NIC = ROOTS
POOL = {"resourceName": "mlx5", "api": "dra", "threadDomains": TD_UNITS, "vars": VAR_UNITS}
VALUES: Object = {
    "dra": {"enabled": True},
    "simulator": {"enabled": True,
                  "topology": {"devices": [{"address": nic, "pcieRoot": root} for nic, root in ROOTS.items()]}},
}
# TDs and VARs, by node and NIC.
Offers = dict[tuple[str, str], tuple[int, int]]
FULL: Offers = {(node, nic): (TD_UNITS, VAR_UNITS) for node in ("one-node", "second-node") for nic in ROOTS}


class TwoNodes:
    def __init__(self, cluster: Cluster, **second_settings: str) -> None:
        self.cluster = cluster
        self.nodes = [Release(cluster), Release(cluster.add_node(**second_settings))]
        self.first, self.second = self.nodes
        for node in self.nodes:
            load_images(node.cluster)

    def install(self, pool: Object = {}, offers: Offers = FULL, **values: Object) -> None:
        """Installs or upgrades, and waits until the slices hold those offers."""
        release = Release(self.cluster, VALUES | {"config": {"pools": [POOL | pool]}} | values)
        release.helm("upgrade", "--install", "--create-namespace", "verbshare", str(CHART), "--values=-")
        release.await_rollout(nodes=2)
        self.await_offers(offers)

    def slices(self) -> list[Object]:
        return list(self.cluster.get(f"{API}/resourceslices?fieldSelector=spec.driver=verbshare")["items"])

    def offers(self) -> Offers:
        return {(each["spec"]["nodeName"], device["attributes"]["address"]["string"]):
                (int(device["capacity"]["threadDomains"]["value"]), int(device["capacity"]["vars"]["value"]))
                for each in self.slices() for device in each["spec"]["devices"]}

    def await_offers(self, wanted: Offers = FULL) -> None:
        def offered() -> bool:
            if (offers := self.offers()) != wanted:
                raise Failure(str(offers))
            return True

        wait_for(f"the slices to offer {wanted}", offered, 300)

    def await_idle(self) -> list[dict[str, int]]:
        """Waits until no lease is left, nor a claim's grant or CDI spec, and returns each NIC's own books."""
        for node in self.nodes:
            node.await_idle()
            wait_for(f"{node.cluster.node} to keep nothing of a claim", lambda: not claim_files(node.cluster), 300)
        return [node.books(nic) for node in self.nodes for nic in ROOTS]


def claim_files(node: Cluster) -> list[str]:
    """The claims' CDI specs, and the records of the grants that name a claim as their owner."""
    return node.run("sh", "-c", "find /run/cdi -name 'verbshare-claim-*';"
                                "grep -ls claim: /var/lib/verbshare/grants/*/record || :").split()


def request(td: int = 1, var: int = 0, nic: str = "", name: str = "nic") -> Object:
    selectors = [{"cel": {"expression": f'device.attributes["verbshare"].address == "{nic}"'}}] if nic else []
    return {"name": name, "exactly": {"deviceClassName": "verbshare", "selectors": selectors,
                                      "capacity": {"requests": {"threadDomains": td, "vars": var}}}}


def add_claim(tenant: Namespace, name: str, *requests: Object, parameters: Object | None = None) -> None:
    config = [{"opaque": {"driver": "verbshare", "parameters": parameters}}] if parameters else []
    tenant.cluster.request("POST", f"{API}/namespaces/{tenant.name}/resourceclaims", {
        "metadata": {"name": name}, "spec": {"devices": {"requests": requests, "config": config}}})


def claiming(command: list[str], image: str = IMAGE, name: str = "main", request: str = "") -> Object:
    """A container with its pod's claim, or with one request of it."""
    return container(command, name=name, image=image) | {"resources": {"claims": [{"name": "rdma", "request": request}]}}


def add_pod(tenant: Namespace, name: str, *containers: Object, claim: str = "", node: str = "", **spec: object) -> None:
    """Its claim is that of its own name, unless another is given."""
    tenant.create(name, *containers, resourceClaims=[{"name": "rdma", "resourceClaimName": claim or name}],
                  nodeSelector={"kubernetes.io/hostname": node} if node else {}, **spec)


def start(tenant: Namespace, name: str, command: list[str], wanted: Object, node: str = "", image: str = IMAGE,
          parameters: Object | None = None, **spec: object) -> None:
    """A pod of one container, with a claim of one request."""
    add_claim(tenant, name, wanted, parameters=parameters)
    add_pod(tenant, name, claiming(command, image), node=node, **spec)


def node_of(tenant: Namespace, pod: str) -> str:
    return str(tenant.cluster.get(f"{tenant.path}/pods/{pod}")["spec"].get("nodeName", ""))


def is_unschedulable(tenant: Namespace, pod: str) -> bool:
    """Whether the scheduler has found no room for its claim."""
    return any("cannot allocate all claims" in condition.get("message", "")
               for condition in tenant.status(pod).get("conditions", []))


def leases_seen(log: str) -> dict[str, tuple[int, int]]:
    """For each NIC's address, the TDs in which verbshare-hello has moved data, and the VARs that it has mapped."""
    return {address: (len(re.findall(rf"^{name}: QP \d+ in its own TD: wrote and verified", log, re.MULTILINE)),
                      log.count(f"{name}: mapped VAR "))
            for name, address in re.findall(r"^(\w+): lease on (\S+) ", log, re.MULTILINE)}
