"""The unmodified programs that must run on a lease: how each is started, and what it must show.

docs/unmodified-programs.md has the same list, as `run --table` prints it.
"""

import functools
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from node import BUILD, SOURCE, Nic, Process, Skip, need_memlock, require, run, wait_until


@dataclass
class Peers:
    """Two places to run in. Each is the words that go before a command: none, for bare verbs."""

    nic: Nic
    server: list = field(default_factory=list)
    client: list = field(default_factory=list)
    host: str = "127.0.0.1"  # the server's, for TCP
    outputs: list = field(default_factory=list)

    def pair(self, server, client, is_listening):
        """Runs both to their end, and returns what they printed."""
        with Process(self.server + server) as serving:
            wait_until(lambda: not serving.running() or is_listening(serving), "a listening server")
            require(serving.running(), "the server ended before it had a client")
            with Process(self.client + client) as asking:
                wait_until(lambda: not asking.running() or serving.child.poll(), "the client's end")
                require(not serving.child.poll(), "the server failed")
                self.outputs += [asking.finish(), serving.finish()]
        return "".join(self.outputs[-2:])


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


# These servers take the first connection for their client's, so it cannot be tried.
def on_tcp(port):
    def is_listening(server):
        tables = Path(f"/proc/{server.child.pid}/net").glob("tcp*")
        return any(re.search(f":{port:04X} 0+:0000 0A", table.read_text()) for table in tables)
    return is_listening


def on_rdma_cm(port):
    return lambda _: re.search(rf"LISTEN .*:{port}\b", run("rdma", "resource", "show", "cm_id"))


def expect(pattern, output):
    require(re.search(pattern, output), f"nothing matches {pattern!r} in:\n{output}")


def installed(command):
    if not shutil.which(command):
        raise Skip(f"{command} is not installed; see scripts/packages/test.txt")
    return command


def need_rdma_cm_node():
    if not Path("/dev/infiniband/rdma_cm").exists():
        raise Skip("it needs /dev/infiniband/rdma_cm; run modprobe rdma_ucm")


def need_rdma_cm(nic):
    if not nic.address:
        raise Skip("it needs rdma_cm, and so the real driver and an address on the NIC")
    need_rdma_cm_node()


# Each of the functions below runs a program, checks what it can of the data, and returns the least
# number of bytes that the NIC must have carried.

MESSAGES, SIZE = 20, 1024


def pingpong(peers, transport, *options):
    port = unused_port()
    command = [installed(f"ibv_{transport}_pingpong"), "-d", peers.nic.name, "-p", port, "-c", "-e",
               "-n", MESSAGES, "-s", SIZE, *options, *(["-g", peers.nic.gid] * peers.nic.roce)]
    output = peers.pair(command, command + [peers.host], on_tcp(port))
    expect(f"{2 * MESSAGES * SIZE} bytes in", output)
    require("invalid data" not in output, output)
    return 2 * MESSAGES * SIZE


def perftest(peers, tool, *options):
    """perftest checks no data. But it fills its buffer at random, and can keep that in a file."""
    port, atomic = unused_port(), "atomic" in tool
    command = [installed(tool), "-d", peers.nic.name, "-p", port, "-F", "-n", MESSAGES, *options]
    command += [] if atomic else ["-s", SIZE]
    if "-R" in options:
        host, is_listening = peers.nic.address, on_rdma_cm(port)
    else:
        host, is_listening = peers.host, on_tcp(port)
        command += ["-x", peers.nic.gid] * peers.nic.roce
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        files = [Path(directory, name) for name in ("server", "client")]
        for file in files:
            file.write_bytes(bytes(1 << 16))
        peers.pair(command + [f"--mmap={files[0]}"], command + [f"--mmap={files[1]}", host], is_listening)
        server, client = (file.read_bytes() for file in files)

    # The client uses the start of its buffer and the server a later part. Both may have had one seed.
    if atomic:
        sums = [((int.from_bytes(client[:8], order) + 1) % 2**64).to_bytes(8, order)
                for order in ("little", "big")]
        require(any(sum in server[8:] for sum in sums), "the server lacks what was fetched, plus 1")
        return MESSAGES * 8
    # perftest leaves no room between datagrams, so each one's network header lands on the last one's end.
    sent = client[:SIZE - 40 * ("UD" in options)]
    require(any(sent) and sent in server[SIZE:], "the two buffers differ")
    return MESSAGES * SIZE


def qperf(peers, *tests):
    """Its ver_ tests check each value that an atomic returns."""
    port = unused_port()
    command = [installed("qperf"), "--listen_port", port]
    if peers.nic.roce:
        need_rdma_cm(peers.nic)
    way = [peers.nic.address, "--use_cm", 1] if peers.nic.roce else [peers.host, "--id", f"{peers.nic.name}:1"]
    output = peers.pair(command, command + [*way, "--time", 1, *tests, "quit"], on_tcp(port))
    for test in tests:
        expect(rf"{test}:\n +\w+ += +[0-9.]*[1-9]", output)
    return 8 * len(tests)


def rping(peers):
    port = unused_port()
    command = [installed("rping"), "-a", peers.nic.address, "-p", port, "-C", MESSAGES, "-S", SIZE, "-V", "-v"]
    output = peers.pair(command + ["-s"], command + ["-c"], on_rdma_cm(port))
    expect(f"(?m)^ping data: rdma-ping-{MESSAGES - 1}: ", output)
    return 2 * MESSAGES * SIZE


def fi_pingpong(peers, endpoint):
    if not peers.nic.simulated:
        need_rdma_cm_node()
    port = unused_port()
    domain = peers.nic.name + ("-dgram" if endpoint == "dgram" else "")
    # libfabric opens rdma_cm even for datagrams, which make no connection.
    settings = ["FI_PROVIDER=verbs", f"FI_VERBS_GID_IDX={peers.nic.gid}", "VERBSHARE_SIM_IDLE_RDMA_CM=1"]
    command = ["env", *settings, installed("fi_pingpong"),
               "-p", "verbs", "-d", domain, "-e", endpoint, "-c", "-I", MESSAGES, "-S", SIZE]
    output = peers.pair(command + ["-B", port], command + ["-P", port, peers.host], on_tcp(port))
    expect(rf"1k +{MESSAGES} +={MESSAGES} ", output)
    return 2 * MESSAGES * SIZE


@functools.cache
def newest_ucx():
    found = subprocess.run([SOURCE / "scripts/conda-tools", "ucx"], capture_output=True, text=True)
    if found.returncode != 0:
        raise Skip(found.stderr.strip())
    return Path(found.stdout.strip())


def ucx_settings(nic, transport):
    """Leaves UCX one transport, or with ^LIST all but those. TCP stays on the loopback interface."""
    need_memlock()
    wiring = {"rc_verbs": ",ud_verbs:aux", "rc_mlx5": ",ud_mlx5:aux"}.get(transport, "")
    if transport.startswith("^"):
        # Only the count of bytes would show that it chose TCP, and a card has none.
        transport += ",tcp" * (nic.bytes_carried() is None)
    else:
        transport = f"self,{transport}{wiring}"
    may_use_tcp = transport.startswith("^") and "tcp" not in transport
    return [f"UCX_TLS={transport}", f"UCX_NET_DEVICES={nic.name}:1" + ",lo" * may_use_tcp,
            *([f"UCX_IB_GID_INDEX={nic.gid}"] * nic.roce)]


def ucx_perftest(peers, newest, transport, test):
    """In these tests each side waits for the next sequence number, which is in the payload."""
    port = unused_port()
    program = newest_ucx() / "bin/ucx_perftest" if newest else installed("ucx_perftest")
    command = ["env", *ucx_settings(peers.nic, transport), program, "-p", port, "-t", test,
               "-n", MESSAGES, "-w", 2, "-s", SIZE]
    if test == "am_lat":  # of one transport, where the others test UCX's protocols
        command += ["-d", f"{peers.nic.name}:1", "-x", transport, "-D", "bcopy"]
    output = peers.pair(command, command + [peers.host], on_tcp(port))
    expect(rf"Final: +{MESSAGES} ", output)
    return 2 * MESSAGES * SIZE


def mpi_ring():
    if not (BUILD / "tests/bin/mpi-ring").exists():
        raise Skip("the build found no MPI; install libopenmpi-dev")
    return BUILD / "tests/bin/mpi-ring"


def mpirun(nic, newest, transport):
    """The ranks have no way to each other but UCX, which Debian's Open MPI does not choose by itself."""
    settings = [*ucx_settings(nic, transport), "HWLOC_PLUGINS_PATH=/nonexistent"]
    settings += [f"LD_LIBRARY_PATH={newest_ucx()}/lib"] if newest else []
    command = ["env", *settings, installed("mpirun"), "--allow-run-as-root", "--oversubscribe",
               "--bind-to", "none"]
    choices = {"pml": "ucx", "btl": "self", "plm": "isolated", "oob_tcp_if_include": "lo",
               "mpi_yield_when_idle": 1}
    for name, value in choices.items():
        command += ["--mca", name, value]
    return command


def run_ring(peers, command):
    peers.outputs.append(run(*command))
    passed = re.search(r"4 ranks passed (\d+) bytes, 0 of them wrong", peers.outputs[-1])
    require(passed, peers.outputs[-1])
    return int(passed[1])


def mpi_in_two_places(peers, newest, transport):
    """Each rank has a launcher of its own, as across hosts."""
    first, second = (["-np", 2, *place, mpi_ring()] for place in (peers.server, peers.client))
    return run_ring(peers, [*mpirun(peers.nic, newest, transport), *first, ":", *second])


def mpi_in_one_place(peers, newest, transport):
    """One launcher runs mpirun, as on one host."""
    return run_ring(peers, [*peers.server, *mpirun(peers.nic, newest, transport), "-np", 4, mpi_ring()])


@dataclass(frozen=True)
class Family:
    """A row of the docs' table."""

    title: str
    data_check: str
    needs_rdma_cm: bool = False


@dataclass(frozen=True)
class Program:
    name: str
    family: Family
    start: Callable
    arguments: tuple
    slow: bool = False  # left to the long runs, in the VM
    units_each: int = 1  # the -td units that --report asks for, for each process
    processes: int = 1  # in a container

    @property
    def units(self):
        return self.units_each * self.processes

    def run(self, peers):
        if self.family.needs_rdma_cm:
            need_rdma_cm(peers.nic)
        before = peers.nic.bytes_carried()
        least = self.start(peers, *self.arguments)
        if before is not None:
            carried = peers.nic.bytes_carried() - before
            require(carried >= least, f"the NIC carried {carried} bytes of at least {least}")


PINGPONG = Family("`ibv_{rc,uc,ud,srq}_pingpong`", "Its own")
PERFTEST = Family("perftest: write, read, send and atomics; RC, UC, UD and SRQ", "Both buffers")
PERFTEST_CM = Family("perftest with `-R`", "Both buffers", needs_rdma_cm=True)
QPERF = Family("qperf", "Its own, of atomics")
RPING = Family("`rping`", "Its own", needs_rdma_cm=True)
FABRIC_DGRAM = Family("libfabric's `fi_pingpong -e dgram`", "Its own")
FABRIC_MSG = Family("`fi_pingpong -e msg`", "Its own", needs_rdma_cm=True)
UCX = Family("`ucx_perftest` of UCX 1.13, Debian's: RC and UD, by verbs and by mlx5", "Sequence numbers")
MPI = Family("Open MPI with four ranks, over UCX 1.13", "Every byte")
NEW_UCX = Family("`ucx_perftest` of UCX 1.22, conda-forge's: the same four", "Sequence numbers")
NEW_MPI = Family("Open MPI with four ranks, over UCX 1.22", "Every byte")


def ucx_programs(prefix, newest, perftest_family, mpi_family):
    def program(name, family, start, transport, *arguments, slow=True, processes=1):
        units = 3 if newest else 2 if transport in ("rc_mlx5", "^sm") else 1
        return Program(name, family, start, (newest, transport, *arguments), slow, units, processes)

    for transport in "rc_verbs", "rc_mlx5", "ud_verbs", "ud_mlx5":
        yield program(f"{prefix}_{transport}", perftest_family, ucx_perftest, transport, "am_lat",
                      slow=transport != "rc_mlx5")
    yield program(f"{prefix}_put", perftest_family, ucx_perftest, "rc_mlx5", "ucp_put_lat")
    for transport in "rc_verbs", "rc_mlx5", "ud_mlx5":
        yield program(f"mpi_{prefix}_{transport}", mpi_family, mpi_in_two_places, transport,
                      slow=newest or transport != "rc_mlx5", processes=2)
    # Here UCX chooses for itself, among all but shared memory.
    yield program(f"mpi_{prefix}_one_launcher", mpi_family, mpi_in_one_place, "^sm", processes=4)


PROGRAMS = [
    Program("pingpong_rc", PINGPONG, pingpong, ("rc",)),
    Program("pingpong_uc", PINGPONG, pingpong, ("uc",), slow=True),
    Program("pingpong_ud", PINGPONG, pingpong, ("ud",), slow=True),
    Program("pingpong_srq", PINGPONG, pingpong, ("srq", "-q", 4), slow=True),
    Program("perftest_write", PERFTEST, perftest, ("ib_write_bw",), slow=True),
    Program("perftest_read", PERFTEST, perftest, ("ib_read_bw",), slow=True),
    Program("perftest_ud", PERFTEST, perftest, ("ib_send_bw", "-c", "UD")),
    Program("perftest_uc", PERFTEST, perftest, ("ib_write_bw", "-c", "UC")),
    Program("perftest_srq", PERFTEST, perftest, ("ib_send_bw", "--use-srq")),
    Program("perftest_atomic", PERFTEST, perftest, ("ib_atomic_bw",)),
    Program("perftest_cm", PERFTEST_CM, perftest, ("ib_write_bw", "-R"), units_each=2),
    Program("qperf", QPERF, qperf, ("rc_lat", "ver_rc_fetch_add", "ver_rc_compare_swap")),
    Program("rping", RPING, rping, ()),
    Program("fabric_dgram", FABRIC_DGRAM, fi_pingpong, ("dgram",), units_each=2),
    Program("fabric_msg", FABRIC_MSG, fi_pingpong, ("msg",), units_each=2),
    *ucx_programs("ucx", False, UCX, MPI),
    *ucx_programs("new_ucx", True, NEW_UCX, NEW_MPI),
]
