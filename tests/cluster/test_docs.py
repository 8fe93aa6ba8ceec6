"""Runs the docs' ```sh cluster blocks on the node, a page at a time and in order."""

import re
from pathlib import Path

import pytest

from cluster import BUILD, SOURCE, Cluster
from release import Release


def script(page: Path) -> str:
    return "".join(re.findall(r"^ *```sh cluster\n(.*?)^ *```$", page.read_text(), re.MULTILINE | re.DOTALL))


PAGES = [page for page in [SOURCE / "README.md", *sorted(SOURCE.glob("docs/**/*.md"))] if script(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_work(cluster: Cluster, page: Path, tmp_path: Path, request: pytest.FixtureRequest) -> None:
    """A page that installs the chart starts with nothing. Any other finds it there, on the simulator."""
    installs = "helm install" in script(page)

    def remove_everything() -> None:
        Release(cluster).uninstall()
        cluster.run("kubectl", "delete", "namespace", "verbshare", "--ignore-not-found")

    if installs:
        remove_everything()
        request.addfinalizer(Release(cluster).uninstall)
    else:
        request.getfixturevalue("release")
    # A checkout in which the commands may leave files.
    (tmp_path / "build").mkdir()
    for folder in ("charts", "deploy", "kubectl"):
        (tmp_path / folder).symlink_to(SOURCE / folder)
    print(cluster.run("env", "-C", tmp_path, "NODE=one-node", f"VERBSHARE_BUILD_DIR={BUILD}",
                      "bash", "-euxo", "pipefail", "-c", script(page)))
