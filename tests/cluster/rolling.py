"""What goes on around an upgrade, for its test and its benchmark."""

import contextlib
import itertools
import re
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from cluster import RIG, Cluster, Object, wait_for
from holder import Holder
from release import Release
from workloads import HELLO, IMAGE, Namespace, container

ENDED = ("Succeeded", "Failed")


def end_of(status: Object) -> str:
    """Tells a pod whose program failed from one that the kubelet ended, which no plugin can prevent."""
    ended = [each["state"].get("terminated", {}) for each in status.get("containerStatuses", [])]
    code = ended[0].get("exitCode") if ended else None
    if code == 0:
        return "succeeded"
    # With no plugin registered, it refuses a pod, and signals one that a former kubelet had just started.
    if code in (None, 137, 143):
        return "refused by the kubelet"
    if code == 128 and "cancel" in ended[0].get("message", ""):
        return "start cut off by the kubelet's death"
    return "failed"


@contextlib.contextmanager
def repeating(step: Callable[[], None], seconds: float) -> Iterator[None]:
    """Takes the step on another thread, with that pause, for as long as the block lasts."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            step()

    with ThreadPoolExecutor() as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            over.set()
        running.result()


@contextlib.contextmanager
def pods_starting(tenant: Namespace, at_once: int = 2) -> Iterator[dict[str, Object]]:
    """Keeps so many short pods on their way. By the end of the block, it has each one's last status."""
    numbers = itertools.count()
    ended: dict[str, Object] = {}

    def still_to_end() -> int:
        statuses = {pod: status for pod, status in tenant.statuses().items()
                    if pod.startswith("short-") and pod not in ended}
        for pod, status in statuses.items():
            if status["phase"] in ENDED:
                ended[pod] = status
                tenant.delete(pod)
        return len(statuses.keys() - ended.keys())

    def top_up() -> None:
        if still_to_end() < at_once:
            number = next(numbers)
            tenant.create(f"short-{number}", container(HELLO, td=1, var=number % 2))

    with repeating(top_up, 0.2):
        yield ended
    wait_for("the short pods to end", lambda: still_to_end() == 0)


class OverUser:
    """A pod that goes past its quota until the NIC is drained."""

    def __init__(self, tenant: Namespace) -> None:
        self.tenant = tenant
        self.holder = Holder(tenant, "over-user").does("open")

    def answers(self) -> list[tuple[float, bool]]:
        """The time of each, and whether it got a page."""
        [log] = self.tenant.cluster.state.glob(f"log/pods/{self.tenant.name}_over-user_*/main/0.log")
        lines = re.findall(r"^(\S+) stdout F (\w+).*\n", log.read_text(), re.MULTILINE)
        return [(datetime.fromisoformat(stamp).timestamp(), word == "ok") for stamp, word in lines]

    def catches(self) -> list[float]:
        """When it got each page, up to a try that it makes after this call."""
        before = len(self.answers())
        wait_for("the over-user's next try", lambda: len(self.answers()) > before + 1)
        return [time for time, caught in self.answers() if caught]

    @contextlib.contextmanager
    def retrying(self) -> Iterator[None]:
        """It asks for another page ten times a second."""
        command = [RIG, "--state", self.tenant.cluster.state, "exec", "tee", f"/proc/{self.holder.pid()}/fd/0"]
        with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
                              bufsize=0) as commands:
            def ask(times: int = 1) -> None:
                assert commands.stdin
                commands.stdin.write(b"steal-page\n" * times)

            def is_drained() -> bool:
                ask(256)
                return not self.answers()[-1][1]

            wait_for("the NIC to be drained", is_drained)
            with repeating(ask, 0.1):
                yield


def upgrade(release: Release, number: int) -> None:
    """Rolls to another image, and after an odd number back. It returns once the old pod has gone."""
    release.cluster.run("ctr", "images", "tag", "--force", IMAGE, "localhost/verbshare:next")
    options = ["--set=image.tag=next"] if number % 2 == 0 else []
    release.helm("upgrade", "verbshare", "charts/verbshare", "--values=-", *options)
    release.await_rollout()


def gaps(cluster: Cluster) -> dict[str, list[float]]:
    """For each resource, the milliseconds from each end of its stream to its next list, by the kubelet's log."""
    found: dict[str, list[float]] = {}
    since: dict[str, datetime] = {}
    pattern = r'^\w\d{4} (\S+) .*"(ListAndWatch ended|State pushed) .* resource="([^"]+)"'
    for stamp, event, resource in re.findall(pattern, (cluster.state / "log/kubelet.log").read_text(), re.MULTILINE):
        time = datetime.strptime(stamp, "%H:%M:%S.%f")
        if event == "ListAndWatch ended":
            since.setdefault(resource, time)
        elif resource in since:
            found.setdefault(resource, []).append((time - since.pop(resource)).total_seconds() % 86400 * 1000)
    return found
