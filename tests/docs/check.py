"""Checks pages of the docs against the build. README.md, beside this file, has the rules."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterator

from markdown import Fence, broken_links, project_files, read_page
from shell import run_fences

# An `sh manual` fence must have one of these, or it could have been run.
NEEDS_A_CARD_OR_CHANGES_THE_MACHINE = re.compile(
    r"\b(scripts/[\w-]+|\.ci/run|benchmarks/[\w-]+|ctest|cpack|cmake|git clone|sudo|apt|apt-get|dnf"
    r"|dpkg|systemctl|modprobe|mlxconfig|mlxfwreset|devlink|rdma system|podman|docker|buildah"
    r"|cosign|skopeo|mpirun|torchrun|ssh|mlx5-vm|one-node-cluster|dpdk-[\w-]+|\w+_perf|ucx_perftest)\b")
DAEMON = re.compile(r"^\s*(\S*/)?verbshare-(agent|plugin)\b(?!.*--(state-dir|help|version))", re.M)
COMPILERS = {"c": ["cc", "-xc"], "cpp": ["c++", "-xc++", "-std=c++20"]}


def squeezed(text: str) -> str:
    return " ".join(text.split())


def code_of(text: str) -> str:
    return squeezed(re.sub(r"/\*.*?\*/|(?<!\S)(//|# )[^\n]*", " ", text, flags=re.S))


class Checker:
    def __init__(self, source: Path, build: Path, scratch: Path):
        self.source, self.build, self.scratch = source, build, scratch

    def refusal(self, command: list[str | Path], text: str) -> str | None:
        """What the command says against `text`, which it is given as the file {}."""
        file = self.scratch / "fence"
        file.write_text(text)
        done = subprocess.run([file if word == "{}" else word for word in command],
                              stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        return None if done.returncode == 0 else done.stderr or "it was refused"

    def is_excerpt(self, fence: Fence) -> bool:
        wanted = code_of(fence.text)
        return any(wanted in code_of(file.read_text(errors="replace"))
                   for file in project_files(self.source) if file.suffix != ".md" and file.exists())

    def compile(self, fence: Fence) -> str | None:
        headers = ["errno.h", "stdio.h", "infiniband/mlx5dv.h", "verbshare.h"]
        headers += ["verbshare.hpp"] if fence.kind == "cpp" else []
        head = "".join(f"#include <{name}>\n" for name in headers)
        command: list[str | Path] = [
            *COMPILERS[fence.kind], "-fsyntax-only", "-Werror", "-I",
            self.source / "native/include", "{}"]
        as_file = self.refusal(command, head + fence.text)
        as_body = as_file and self.refusal(command, f"{head}int main(void) {{\n{fence.text}}}\n")
        return as_body and f"it compiles neither as a file:\n{as_file}nor as a body:\n{as_body}"

    def check_fence(self, fence: Fence, commands_follow: bool) -> str | None:
        tools = self.build / "bin"
        if fence.kind == "yaml config":
            return self.refusal([tools / "verbsharectl", "check-config", "{}"], fence.text)
        if fence.kind == "yaml topology":
            return self.refusal([tools / "verbshare-sim", "--topology", "{}", "--", "true"],
                                fence.text)
        if fence.file:
            return None if commands_follow else f"no `sh` fence follows that could use {fence.file}"
        if fence.kind == "sh manual" and not NEEDS_A_CARD_OR_CHANGES_THE_MACHINE.search(fence.text):
            return "nothing here is known to need a card or to change the machine; make it `sh`"
        if fence.kind in ("sh", "sh cluster", "sh manual"):
            return self.refusal(["bash", "-n", "{}"], fence.text)
        if fence.kind in ("text", "text output", "mermaid", "promql"):
            return None
        if fence.kind and self.is_excerpt(fence):
            return None
        if fence.kind in COMPILERS:
            return self.compile(fence)
        return f"nothing runs a fence of kind `{fence.kind}`; see tests/docs/README.md"

    def run_commands(self, fences: list[Fence]) -> Iterator[tuple[int, str]]:
        steps = [fence for fence in fences if fence.kind == "sh" or fence.file]
        for fence in steps:
            if fence.kind == "sh" and DAEMON.search(fence.text.replace("\\\n", " ")):
                yield fence.line, "it would use this machine's own directories; pass --state-dir"
                return
        outputs: dict[int, str] = {}
        failed = None
        if steps:
            outputs, failed = run_fences(steps, self.source, self.build, self.scratch)
        if failed:
            yield failed, f"it failed, or did not end. Its output:\n{outputs[failed]}"
            return
        printed = ""
        for fence in fences:
            if fence.kind == "sh":
                printed = outputs[fence.line]
            if fence.kind != "text output":
                continue
            for line in fence.text.splitlines():
                pattern = ".*".join(re.escape(part) for part in squeezed(line).split("…"))
                if not any(re.fullmatch(pattern, squeezed(said)) for said in printed.split("\n")):
                    yield fence.line, f"`{line}` is not in the output:\n{printed}"
                    break

    def check_page(self, path: Path) -> Iterator[tuple[int, str]]:
        page = read_page(path)
        if page.unclosed:
            yield page.unclosed.line, "this fence is not closed"
        last_command = max((f.line for f in page.fences if f.kind == "sh"), default=0)
        for fence in page.fences:
            if problem := self.check_fence(fence, fence.line < last_command):
                yield fence.line, problem
        yield from self.run_commands(page.fences)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=Path(__file__).resolve().parents[2])
    parser.add_argument("--build", type=Path, help="by default, build/ in the source tree")
    parser.add_argument("--links", action="store_true", help="check the links of every page")
    parser.add_argument("pages", nargs="*", help="relative to the source tree")
    options = parser.parse_args()
    if not options.pages and not options.links:
        parser.error("name a page, or pass --links")
    source = options.source.resolve()
    build = (options.build or source / "build").resolve()

    problems = []
    for name in options.pages:
        with tempfile.TemporaryDirectory(prefix="verbshare-docs-") as scratch:
            found = Checker(source, build, Path(scratch)).check_page(source / name)
            problems += [f"{name}:{line}: {problem}" for line, problem in found]
    for file in sorted(project_files(source)) if options.links else []:
        if file.suffix == ".md":
            name = os.path.relpath(file, source)
            problems += [f"{name}:{line}: {problem}" for line, problem in broken_links(file)]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
