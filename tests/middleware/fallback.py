"""When UCX cannot have RDMA it takes TCP, and the program still works. These cases show when that
happens in a container, and that it can be noticed."""

from node import REFUSAL, Failure, Process, Skip, as_pod, launcher, require
from programs import MESSAGES, SIZE, Peers, expect, ucx_perftest


def carried_by_rdma(peers, newest, transports):
    before = peers.nic.bytes_carried()
    ucx_perftest(peers, newest, transports, "tag_lat")
    return peers.nic.bytes_carried() - before >= 2 * MESSAGES * SIZE


def failure_of(*arguments):
    try:
        carried_by_rdma(*arguments)
    except Failure as failure:
        return str(failure)
    raise Failure("the program did not fail")


def pods(nic, server, client, *wrapper):
    with Process(server + as_pod(nic) + ["true"]) as trial:
        if trial.wait() == 77:
            raise Skip("a pod needs a mount namespace")
    return Peers(nic, *([*container, *as_pod(nic), *wrapper] for container in (server, client)))


def ucx_chooses_rdma_in_a_pod(nic, agent):
    with agent.container(3) as server, agent.container(3) as client:
        for newest in False, True:
            require(carried_by_rdma(pods(nic, server, client, *launcher()), newest, "^sm"), "it took TCP")


def ucx_takes_tcp_without_the_launcher_unless_it_is_forbidden(nic, agent):
    with agent.container(3) as server, agent.container(3) as client:
        for newest in False, True:
            require(not carried_by_rdma(pods(nic, server, client), newest, "^sm"), "it had the NIC")
            expect("UCX +ERROR", failure_of(pods(nic, server, client), newest, "^sm,tcp"))


def ucx_keeps_to_rdma_or_fails_on_too_few_units_and_the_reason_is_printed(nic, agent):
    with agent.container(1) as server, agent.container(1) as client:
        peers = pods(nic, server, client, *launcher())
        require(carried_by_rdma(peers, False, "^sm"), "it took TCP")
        expect(REFUSAL, "".join(peers.outputs))
        expect(REFUSAL, failure_of(peers, True, "^sm"))


CASES = [
    ucx_chooses_rdma_in_a_pod,
    ucx_takes_tcp_without_the_launcher_unless_it_is_forbidden,
    ucx_keeps_to_rdma_or_fails_on_too_few_units_and_the_reason_is_printed,
]
