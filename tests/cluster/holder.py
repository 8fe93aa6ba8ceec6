"""A restricted pod that does what it is told, well-behaved or not: tests/holder/main.cc has the commands."""

from cluster import Failure, wait_for
from workloads import Namespace, container

IMAGE = "localhost/holder:local"


class Holder:
    def __init__(self, tenant: Namespace, name: str, td: int = 1, var: int = 0, **spec: object) -> None:
        """Needs the fixture holder_image."""
        self.tenant = tenant
        self.name = name
        # The program ignores its argument, by which its process is found.
        self.command = ["scripted-holder", f"{tenant.name}/{name}"]
        tenant.create(name, container(self.command, td, var, image=IMAGE) | {
            "stdin": True, "env": [{"name": "LD_LIBRARY_PATH", "value": "/run/verbshare/lib"}],
        }, **{"terminationGracePeriodSeconds": 0} | spec)

    def pid(self) -> str:
        return wait_for(f"{self.name}'s process", lambda: self.tenant.cluster.run(
            "pgrep", "-fx", " ".join(self.command)).strip())

    def ask(self, command: str) -> str:
        pid = self.pid()
        wait_for(f"{self.name} to run", lambda: bool(self.tenant.status(self.name)["phase"] == "Running"))
        heard = len(self.tenant.log(self.name).splitlines())
        self.tenant.cluster.run("tee", f"/proc/{pid}/fd/0", stdin=command + "\n")
        wait_for(f"the answer to {command}", lambda: len(self.tenant.log(self.name).splitlines()) > heard)
        return self.tenant.log(self.name).splitlines()[heard]

    def does(self, *commands: str) -> "Holder":
        for command in commands:
            if (answer := self.ask(command)) != "ok":
                raise Failure(f"{self.name} answered {command} with: {answer}")
        return self
