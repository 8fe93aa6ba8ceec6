"""Runs a page's `sh` fences in one shell, on a simulated node."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path
from typing import Iterator

from markdown import Fence

TOPOLOGY = """
devices:
- {address: "0000:3b:00.0", linkType: infiniband, numaNode: 0, uars: 1024, vars: 16}
- {address: "0000:af:00.0", linkType: ether, numaNode: 1, uars: 1024, vars: 16}
"""
LIMIT_SECONDS = 240
MARK = "--- the fence on line "

SERVES = re.compile(r"verbshare-sim\s+serve\b")
WRAPS = re.compile(r"verbshare-sim\s(?:[^\n]|\\\n)*?(?<!\S)--\s")


@contextlib.contextmanager
def running(
    command: list[str], env: dict[str, str], log: Path, cwd: Path | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a process group, and ends all of it afterwards."""
    with log.open("wb") as out:
        process = subprocess.Popen(
            command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=out,
            start_new_session=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def simulated_node(scratch: Path, env: dict[str, str]) -> Iterator[dict[str, str]]:
    """Starts NICs, an agent and a grant, and gives the variables that lead to them."""
    node: dict[str, str] = {}
    with contextlib.ExitStack() as stack:

        def start(command: list[str], ready: str) -> re.Match[str]:
            log = scratch / f"{command[0]}.log"
            process = stack.enter_context(running(command, env | node, log))
            deadline = time.monotonic() + LIMIT_SECONDS
            while not (said := re.search(ready, log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.01)
            return said

        sim, state, topology = scratch / "sim", scratch / "state", scratch / "topology.yaml"
        topology.write_text(TOPOLOGY)
        start(["verbshare-sim", "serve", "--dir", str(sim), "--topology", str(topology)], "ready")
        node["LD_PRELOAD"] = str(sim / "lib/libverbshare-sim.so")
        node["SYSFS_PATH"] = str(sim / "sys")
        node["VERBSHARE_SIM_DIR"] = str(sim)
        node["VERBSHARE_STATE_DIR"] = str(state)
        start(["verbshare-agent", "--state-dir", str(state)], "agent ready")
        hold = 'echo "grants $VERBSHARE_GRANTS"; exec sleep infinity'
        command = ["verbsharectl", "run", "--td", "8", "--var", "1", "--", "sh", "-c", hold]
        node["VERBSHARE_GRANTS"] = start(command, r"grants (/.*)\n")[1]
        yield node


def write_script(fences: list[Fence], node: dict[str, str], env: dict[str, str]) -> str:
    def export(variables: dict[str, str]) -> str:
        return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())

    leave_node = f"unset {' '.join(node)}\n" + export({n: env[n] for n in node if n in env})
    script = "set -euo pipefail\n"
    on_node = serving = False
    for fence in fences:
        script += f"printf '\\n%s\\n' '{MARK}{fence.line}'\n"
        if fence.file:
            file = shlex.quote(fence.file)
            script += f'mkdir -p "$(dirname {file})"\n'
            script += f"printf %s {shlex.quote(fence.text)} >{file}\n"
            continue
        serving = serving or bool(SERVES.search(fence.text))
        wants_node = not serving and not WRAPS.search(fence.text)
        if wants_node != on_node:
            script += export(node) if wants_node else leave_node
        on_node = wants_node
        # A failure on the left of && would not stop the shell.
        script += fence.text + "(exit $?)\n"
    return script + f"printf '\\n%s\\n' '{MARK}0'\n"


def run_fences(
    fences: list[Fence], source: Path, build: Path, scratch: Path
) -> tuple[dict[int, str], int | None]:
    """Gives each fence's output by its line, and the line of the one that failed, if any."""
    home = scratch / "checkout"
    home.mkdir()
    (home / "build").symlink_to(build)
    saved = {Path(fence.file).parts[0] for fence in fences if fence.file}
    for entry in source.iterdir():
        if entry.name not in saved | {"build", ".git"}:
            (home / entry.name).symlink_to(entry)
    env = {name: value for name, value in os.environ.items() if name != "KUBERNETES_SERVICE_HOST"}
    env["PATH"] = f"{build / 'bin'}:{env['PATH']}"
    env["HOME"] = env["TMPDIR"] = str(scratch)
    # No command may find an agent that really serves this machine.
    env["VERBSHARE_STATE_DIR"] = str(scratch / "no-agent")

    log, script = scratch / "output", scratch / "page.sh"
    with simulated_node(scratch, env) as node:
        script.write_text(write_script(fences, node, env))
        with running(["bash", str(script)], env, log, home) as shell:
            with contextlib.suppress(subprocess.TimeoutExpired):
                shell.wait(LIMIT_SECONDS)
    parts = re.split(rf"\n{MARK}(\d+)\n", log.read_text(errors="replace"))
    outputs = {int(line): text for line, text in zip(parts[1::2], parts[2::2])}
    return outputs, None if 0 in outputs else max(outputs)
