"""Checks the manual pages against the programs and the library. Takes the build directory."""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv.pop(1)).resolve()
PROGRAMS = [SOURCE / "kubectl/kubectl-verbshare"] + [
    BUILD / "bin" / name for name in ("verbshare", "verbsharectl", "verbshare-agent",
                                      "verbshare-plugin", "verbshare-kube", "verbshare-sim")]
FLAG = r"(?<![\w-])--?[a-z][a-z-]*"


def run(*command: str | Path, env: dict[str, str] | None = None) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, env=os.environ | (env or {})).stdout


def files_in(folder: Path) -> dict[Path, bytes]:
    return {file.relative_to(folder): file.read_bytes() for file in folder.glob("*/*")}


def commands_in(usage: str) -> set[str]:
    """As CLI11, the launcher and argparse each list them."""
    listed = re.findall(r"^  (\S+)", usage.partition("\nSubcommands:\n")[2], re.M)
    return {*listed, *re.findall(r"^(?:[Uu]sage:)? +(?:kubectl )?verbshare ([a-z]+)", usage, re.M)}


def source_of(program: Path) -> str:
    [page] = SOURCE.glob(f"docs/man/{program.name}.?.md")
    return page.read_text()


def flags_of(program: Path) -> set[str]:
    usage = run(program, "--help")
    if "\nSubcommands:\n" in usage:
        usage += "".join(run(program, command, "--help") for command in commands_in(usage))
    return set(re.findall(FLAG, usage))


class ManualPages(unittest.TestCase):
    pages: Path

    @classmethod
    def setUpClass(cls) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="verbshare-man-")
        cls.addClassCleanup(scratch.cleanup)
        cls.pages = Path(scratch.name)
        run(SOURCE / "scripts/make-man-pages", cls.pages)

    def shown(self, section: str, name: str) -> str:
        """The page as a reader sees it, with no bold or underline."""
        return re.sub(".\b", "", run("env", "-C", self.pages, "mandoc", "-Tascii",
                                     f"man{section}/{name}.{section}"))

    def test_each_exported_call_has_a_page_that_declares_it(self) -> None:
        symbols = run("nm", "-D", "--defined-only", BUILD / "lib/libverbshare.so.1")
        calls = set(re.findall(r" T (verbshare_\w+)", symbols))
        self.assertEqual({page.stem for page in self.pages.glob("man3/*")}, calls)
        for call in calls:
            self.assertRegex(self.shown("3", call), rf"(?s)SYNOPSIS.* {call}\(.*DESCRIPTION")

    def test_each_command_has_a_heading(self) -> None:
        found = 0
        for program in PROGRAMS:
            headings = " ".join(re.findall(r"^## (.*)", source_of(program), re.M))
            commands = commands_in(run(program, "--help"))
            self.assertEqual(set(re.findall(r"[\w-]+", headings)) - {"and"}, commands, program.name)
            found += bool(commands)
        self.assertEqual(found, 4)

    def test_each_flag_is_explained_and_each_listed_flag_exists(self) -> None:
        for program in PROGRAMS:
            flags = flags_of(program)
            self.assertIn("--help", flags)
            prose = re.sub(r"```.*?```", "", source_of(program), flags=re.S)
            explained = set(re.findall(FLAG, " ".join(re.findall(r"`(-[^`]*)`", prose))))
            listed = set(re.findall(FLAG, " ".join(re.findall(r"^\| (`-[^|]*)", prose, re.M))))
            self.assertEqual(flags - explained, set(), f"the page of {program.name} lacks these")
            self.assertEqual(listed - flags, set(), f"{program.name} --help lacks these")

    def test_the_roff_is_clean(self) -> None:
        pages = [name for name, text in files_in(self.pages).items() if not text.startswith(b".so")]
        self.assertEqual(len(pages), len(list(SOURCE.glob("docs/man/*.md"))))
        lint = subprocess.run(["mandoc", "-Tlint", "-Wwarning", *pages], cwd=self.pages,
                              stdout=subprocess.PIPE, text=True, check=False)
        # The date is left out on purpose.
        self.assertEqual([re.sub(r".*WARNING: ", "", line) for line in lint.stdout.splitlines()],
                         ['missing date, using "": TH'] * len(pages), lint.stdout)

    def test_another_time_zone_and_locale_give_the_same_bytes(self) -> None:
        with tempfile.TemporaryDirectory(prefix="verbshare-man-") as again:
            run(SOURCE / "scripts/make-man-pages", again, env={"TZ": "UTC-14", "LC_ALL": "C"})
            self.assertEqual(files_in(Path(again)), files_in(self.pages))


if __name__ == "__main__":
    unittest.main()
