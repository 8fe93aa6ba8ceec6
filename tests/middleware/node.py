"""The machine that the programs run on: its NIC, an agent, and containers with leases."""

import argparse
import ctypes
import json
import os
import re
import resource
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("VERBSHARE_BUILD_DIR", SOURCE / "build")).resolve()
# Only a hang should reach it, even in an emulated CPU on a loaded machine.
PATIENCE_SECONDS = int(os.environ.get("VERBSHARE_TEST_PATIENCE", 240))
# In what a process prints when its lease has no page left for it.
REFUSAL = "request more rdma/"


class Failure(Exception):
    pass


class Skip(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Failure(complaint)


def pattern(text):
    """The type of an option that takes a regular expression."""
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regular expression: {error}")


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        require(time.monotonic() < deadline, f"{what} did not happen in {PATIENCE_SECONDS} s")
        time.sleep(0.1)


class Process:
    """A command and what it starts. They end with the `with` block, which shows their output if it
    fails."""

    def __init__(self, command, stdin=subprocess.DEVNULL):
        self.command = [str(word) for word in command]
        self.log = tempfile.TemporaryFile("a+", errors="replace")
        self.child = subprocess.Popen(self.command, stdin=stdin, stdout=self.log, stderr=self.log,
                                      start_new_session=True)

    def __enter__(self):
        return self

    def __exit__(self, _kind, error, _trace):
        # mpirun's ranks have groups of their own, and end with it only if it is asked.
        for number in signal.SIGTERM, signal.SIGKILL:
            if self.running():
                os.killpg(self.child.pid, number)
                with suppress(subprocess.TimeoutExpired):
                    self.child.wait(10)
        if isinstance(error, Failure):
            error.args = (f"{error}\n$ {' '.join(self.command)}\n{self.output()[-4000:]}",)
        self.log.close()

    def running(self):
        return self.child.poll() is None

    def output(self):
        self.log.seek(0)
        return self.log.read()

    def wait(self):
        wait_until(lambda: not self.running(), "the end of the program")
        return self.child.returncode

    def finish(self):
        require(self.wait() == 0, f"a program ended with status {self.child.returncode}")
        return self.output()


def run(*command):
    with Process(command) as process:
        return process.finish()


class Nic:
    """The first mlx5 device, under verbshare-sim, in mlx5-vm or on a card."""

    def __init__(self):
        devices = Path(os.environ.get("SYSFS_PATH", "/sys"), "class/infiniband").glob("*")
        mlx5 = [path for path in sorted(devices)
                if (path / "device/driver").resolve().name.startswith("mlx5_core")]
        require(mlx5, "there is no mlx5 device; run this under verbshare-sim or mlx5-vm")
        self.path = mlx5[0]
        self.name = self.path.name
        self.simulated = "VERBSHARE_SIM_DIR" in os.environ
        self.in_vm = not self.simulated and (self.path / "device/firmware_books").exists()
        self.roce = (self.path / "ports/1/link_layer").read_text() == "Ethernet\n"
        self.gid, self.address = next(iter(self.roce_addresses().items()), (0, None))
        # For rdma_cm. The simulator has none, and its addresses are not this machine's.
        self.address = None if self.simulated else self.address or self.ipoib_address()

    def ipoib_address(self):
        for interface in self.path.glob("device/net/*"):
            for link in json.loads(run("ip", "-json", "-4", "address", "show", "dev", interface.name)):
                return link["addr_info"][0]["local"]
        return None

    def roce_addresses(self):
        """The IPv4 addresses that have a RoCE v2 GID, by its index."""
        port, found = self.path / "ports/1", {}
        for index in sorted(int(file.name) for file in port.glob("gids/*")) if self.roce else []:
            gid = bytes.fromhex((port / f"gids/{index}").read_text().replace(":", ""))
            if gid[10:12] == b"\xff\xff" and "v2" in (port / f"gid_attrs/types/{index}").read_text():
                found[index] = ".".join(map(str, gid[12:]))
        return found

    def bytes_carried(self):
        """None on a card, whose port need not count what loops back inside it."""
        traffic = self.path / "device/firmware_traffic"
        return int(traffic.read_text().split()[1]) if traffic.exists() else None


class Neighbour:
    """A program outside any lease, which takes pages and keeps them."""

    def __init__(self, nic):
        verbs = ctypes.CDLL("libibverbs.so.1")
        verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
        verbs.ibv_get_device_name.restype = ctypes.c_char_p
        verbs.ibv_open_device.restype = ctypes.c_void_p
        count = ctypes.c_int()
        devices = map(ctypes.c_void_p, verbs.ibv_get_device_list(ctypes.byref(count))[:count.value])
        device = next(each for each in devices if verbs.ibv_get_device_name(each).decode() == nic.name)
        self.context = ctypes.c_void_p(verbs.ibv_open_device(device))
        require(self.context, f"{nic.name} does not open")

    def take_free_pages(self):
        """Whether there was any."""
        allocate = ctypes.CDLL("libmlx5.so.1").mlx5dv_devx_alloc_uar
        allocate.restype = ctypes.c_void_p
        taken = False
        while allocate(self.context, 0):
            taken = True
        return taken


class Agent:
    UNITS = 48

    def __init__(self, state):
        self.control = [BUILD / "bin/verbsharectl", "--state-dir", state]

    def status(self):
        reply = subprocess.run([*self.control, "status", "--json"], capture_output=True)
        return json.loads(reply.stdout) if reply.returncode == 0 else {}

    @contextmanager
    def container(self, units=None):
        """Yields the words that put a command in a new container. With no units it has a bundle."""
        request = ["--td", units] if units else ["--bundle"]
        show_and_hold = ["sh", "-c", 'echo "$VERBSHARE_GRANTS"; exec cat']
        with Process([*self.control, "run", *request, "--", *show_and_hold],
                     stdin=subprocess.PIPE) as holder:
            wait_until(lambda: holder.output().endswith("\n"), "a grant")
            require(holder.output().startswith("/"), "the agent gave no grant")
            try:
                yield ["env", f"VERBSHARE_GRANTS={holder.output().strip()}"]
            finally:
                holder.child.stdin.close()
                holder.wait()


def require_build():
    for program in "verbshare", "verbsharectl", "verbshare-agent":
        require((BUILD / "bin" / program).exists(),
                f"{BUILD} has no bin/{program}; run scripts/build, or set VERBSHARE_BUILD_DIR")


def need_memlock():
    capabilities = int(re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[1], 16)
    may_lock_any = capabilities >> 14 & 1  # CAP_IPC_LOCK
    if not may_lock_any and 0 <= resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] < 1 << 30:
        raise Skip("it pins much memory; run it as root, or with ulimit -l unlimited")


def launcher(*options):
    return [BUILD / "bin/verbshare", "exec", *options, "--"]


def as_pod(nic, *options):
    """The words, after a container's, that leave a command only a stand-in for the device's node."""
    node = next(nic.path.glob("device/infiniband_verbs/*")).name
    return [SOURCE / "tests/exec/as-pod", *options, BUILD, node]


@contextmanager
def drained_node(nic):
    """Yields an agent whose stock is all that is left of the NIC's pages."""
    with tempfile.TemporaryDirectory() as directory:
        config, state = Path(directory, "config.yaml"), Path(directory, "state")
        selectors = {"pciAddresses": [(nic.path / "device").resolve().name], "functionTypes": ["pf", "vf"]}
        pool = {"resourceName": "mlx5", "selectors": selectors, "threadDomains": Agent.UNITS, "vars": 0,
                "bundle": {"count": 2}}
        config.write_text(json.dumps({"pools": [pool]}))
        with Process([BUILD / "bin/verbshare-agent", "--state-dir", state, "--config", config]) as daemon:
            agent = Agent(state)
            wait_until(lambda: not daemon.running() or agent.status().get("ready"), "the agent's start")
            require(daemon.running(), "the agent ended")
            neighbour = Neighbour(nic)
            require(neighbour.take_free_pages(), f"{nic.name} needs more than {Agent.UNITS} free pages")
            yield agent
            wait_until(lambda: not agent.status().get("leases"), "the end of every lease")
            require(not neighbour.take_free_pages(), "the NIC had a free page after the leases")
