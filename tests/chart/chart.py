"""Renders the chart with the real Helm."""

import functools
import json
import os
import subprocess
from pathlib import Path
from typing import Any

import pytest
import yaml

SOURCE = Path(__file__).resolve().parents[2]
CHART = SOURCE / "charts/verbshare"
CTL = Path(os.environ.get("VERBSHARE_BUILD_DIR", SOURCE / "build")) / "bin/verbsharectl"

Object = dict[str, Any]

EVERYTHING: Object = {
    **{part: {"enabled": True} for part in ("simulator", "kube", "dra", "nodeFeatures", "networkPolicy")},
    "metrics": {part: {"enabled": True} for part in ("podMonitor", "rules", "dashboard")},
}


@functools.cache
def find_helm() -> subprocess.CompletedProcess[str]:
    return subprocess.run([SOURCE / "scripts/conda-tools", "helm"], capture_output=True, text=True)


def helm_directory() -> Path:
    if find_helm().returncode != 0:
        pytest.skip(find_helm().stderr.strip())
    return Path(find_helm().stdout.strip()) / "bin"


def helm(*arguments: str, values: Object, chart: Path = CHART) -> subprocess.CompletedProcess[str]:
    command = [str(helm_directory() / "helm"), *arguments, str(chart), "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def refusal(values: Object) -> str:
    result = helm("template", values=values)
    assert result.returncode != 0
    return result.stderr


@functools.cache
def render_text(values: str, release: str, chart: Path) -> str:
    result = helm("template", "--namespace=verbshare", release, values=json.loads(values), chart=chart)
    assert result.returncode == 0, result.stderr
    return result.stdout


def render(values: Object, release: str = "verbshare", chart: Path = CHART) -> dict[str, Object]:
    """The objects, by "Kind/name"."""
    objects = yaml.load_all(render_text(json.dumps(values), release, chart), yaml.CSafeLoader)
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def daemonsets(values: Object) -> dict[str, Object]:
    """Their specs, by name."""
    return {each["metadata"]["name"]: each["spec"] for each in render(values).values() if each["kind"] == "DaemonSet"}


def selects(selector: Object, labels: dict[str, str]) -> bool:
    """For a label selector or a node selector's term, with In and NotIn."""
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        (labels.get(each["key"]) in each["values"]) == {"In": True, "NotIn": False}[each["operator"]]
        for each in selector.get("matchExpressions", []))


def pod_template(values: Object, name: str = "verbshare") -> Any:
    return render(values)[f"DaemonSet/{name}"]["spec"]["template"]


def by_name(items: list[Object]) -> dict[str, Object]:
    return {item["name"]: item for item in items}
