"""Renders the chart with the real Helm."""

import functools
import json
import subprocess
from pathlib import Path
from typing import Any

import pytest
import yaml

SOURCE = Path(__file__).resolve().parents[2]
CHART = SOURCE / "charts/verbshare"

Object = dict[str, Any]

EVERYTHING: Object = {
    "simulator": {"enabled": True},
    "metrics": {part: {"enabled": True} for part in ("podMonitor", "rules", "dashboard")},
}


@functools.cache
def find_helm() -> subprocess.CompletedProcess[str]:
    return subprocess.run([SOURCE / "scripts/conda-tools", "helm"], capture_output=True, text=True)


def helm_directory() -> Path:
    if find_helm().returncode != 0:
        pytest.skip(find_helm().stderr.strip())
    return Path(find_helm().stdout.strip()) / "bin"


def helm(*arguments: str, values: Object) -> subprocess.CompletedProcess[str]:
    command = [str(helm_directory() / "helm"), *arguments, str(CHART), "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render_text(values: Object, release: str = "verbshare") -> str:
    result = helm("template", "--namespace=verbshare", release, values=values)
    assert result.returncode == 0, result.stderr
    return result.stdout


def render(values: Object, release: str = "verbshare") -> dict[str, Object]:
    """The objects, by "Kind/name"."""
    objects = yaml.safe_load_all(render_text(values, release))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def pod_template(values: Object, name: str = "verbshare") -> Any:
    return render(values)[f"DaemonSet/{name}"]["spec"]["template"]


def by_name(items: list[Object]) -> dict[str, Object]:
    return {item["name"]: item for item in items}
