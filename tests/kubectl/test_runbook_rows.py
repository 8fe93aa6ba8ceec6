"""Keeps the runbook, its cluster test and the plugin in step. It needs no cluster, so it always runs."""

import re

from fleet import PLUGIN

SOURCE = PLUGIN.parents[1]
RUNBOOK = (SOURCE / "docs/runbook.md").read_text()


def first_cells(page: str) -> list[str]:
    return [cell for cell in re.findall(r"^\| (.*?) \|", page, re.MULTILINE) if cell != "kubectl shows"]


def test_each_row_starts_from_what_kubectl_shows_and_has_a_cluster_test() -> None:
    tests = "".join(path.read_text() for path in SOURCE.glob("tests/cluster/test_runbook*.py"))
    followed = re.findall(r'"(\w+)"', "".join(re.findall(r"^@follows\(.*", tests, re.MULTILINE)))
    rows = [cell.split("`")[1] if cell.startswith("`") else cell for cell in first_cells(RUNBOOK)]
    assert sorted(rows) == sorted(followed)


def test_each_section_has_a_row() -> None:
    assert [section.splitlines()[0] for section in RUNBOOK.split("\n## ")[1:] if not first_cells(section)] == []


def test_each_reason_of_the_plugins_own_is_explained() -> None:
    explained = " ".join(first_cells(RUNBOOK + (SOURCE / "docs/man/kubectl-verbshare.1.md").read_text()))
    reasons = set(re.findall(r'Finding\("(\w+)"', PLUGIN.read_text()))
    assert reasons and [reason for reason in reasons if f"`{reason}`" not in explained] == []
