"""Containers in network namespaces of their own, on RoCE. These cases change the machine's
interfaces, so they run in mlx5-vm alone."""

import json
from contextlib import contextmanager
from copy import copy

from node import BUILD, Process, as_pod, launcher, require, run, wait_until
from programs import Peers, expect, on_rdma_cm, pingpong, rping, unused_port


def ip(*lines, namespace=None):
    run("sh", "-ec", 'printf "%s\\n" "$@" | ip $0 -batch -', f"-netns {namespace}" if namespace else "-4", *lines)


@contextmanager
def pod(nic, agent, number):
    """Yields the words that put a command in a pod: it has a veth to the node, and no device node."""
    name = f"pod{number}"
    ip(f"netns add {name}", f"link add {name} up type veth peer eth0 netns {name}",
       f"address add 198.51.100.254 peer 198.51.100.{number} dev {name}")
    try:
        ip(f"address add 198.51.100.{number} peer 198.51.100.254 dev eth0", "link set lo up",
           "link set eth0 up", "route add default via 198.51.100.254", namespace=name)
        with agent.container(1) as container:
            yield ["ip", "netns", "exec", name, *container, *as_pod(nic), *launcher()]
    finally:
        ip(f"link delete {name}", f"netns delete {name}")


@contextmanager
def secondary_network(nic, number, kind):
    """Gives a pod an interface on the NIC, as Multus would. Yields its address."""
    name, address = f"pod{number}", f"192.0.2.{number}"
    ip(f"link add net1 link eth0 netns {name} type {kind}")
    try:
        ip(f"address add {address}/24 dev net1", "link set net1 up", namespace=name)
        wait_until(lambda: address in nic.roce_addresses().values(), f"a GID for {address}")
        yield address
    finally:
        ip("link delete net1", namespace=name)


def pods_connect_through(nic, agent, kind):
    with (pod(nic, agent, 11) as server, secondary_network(nic, 11, kind) as address,
          pod(nic, agent, 12) as client, secondary_network(nic, 12, kind)):
        pods_nic = copy(nic)
        pods_nic.address = address
        rping(Peers(pods_nic, server, client))
        # Plain verbs, from the GID that `info` recommends.
        info = json.loads(run(*server, BUILD / "bin/verbshare", "info", "--json"))
        pods_nic.gid = info["devices"][0]["ports"][0]["gidIndex"]
        require(nic.roce_addresses().get(pods_nic.gid) == address, f"info chose GID {pods_nic.gid}")
        peers = Peers(pods_nic, server, server)
        pingpong(peers, "rc")
        expect(f"local address: .* GID ::ffff:{address}\n", peers.outputs[-1])


def rdma_cm_connects_through_a_macvlan(nic, agent):
    pods_connect_through(nic, agent, "macvlan mode bridge")


def rdma_cm_connects_through_an_ipvlan(nic, agent):
    pods_connect_through(nic, agent, "ipvlan mode l2")


def rdma_cm_fails_without_an_interface_on_the_nic(nic, agent):
    port = unused_port()
    with pod(nic, agent, 11) as place, agent.container(1) as on_the_node:
        command = ["rping", "-p", port, "-C", 1, "-a"]
        with Process([*on_the_node, *launcher(), *command, nic.address, "-s"]) as server:
            wait_until(lambda: on_rdma_cm(port)(server), "a listening server")
            for arguments, complaint in [([nic.address, "-c"], "RDMA_CM_EVENT_ADDR_ERROR, error -19"),
                                         (["198.51.100.11", "-s"], "rdma_bind_addr: No such device")]:
                with Process(place + command + arguments) as refused:
                    require(refused.wait() != 0, "it worked")
                    expect(complaint, refused.output())


def plain_verbs_use_the_nodes_gid_without_an_interface_on_the_nic(nic, agent):
    with pod(nic, agent, 11) as server, agent.container(1) as on_the_node:
        peers = Peers(nic, server, on_the_node + launcher(), host="198.51.100.11")
        pingpong(peers, "rc")
        expect(f"local address: .* GID ::ffff:{nic.address}\n", peers.outputs[-1])


CASES = [
    rdma_cm_connects_through_a_macvlan,
    rdma_cm_connects_through_an_ipvlan,
    rdma_cm_fails_without_an_interface_on_the_nic,
    plain_verbs_use_the_nodes_gid_without_an_interface_on_the_nic,
]
