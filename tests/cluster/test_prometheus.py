"""A real Prometheus scrapes the plugin as the PodMonitor says, and runs the chart's queries."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

import pytest
import yaml

from cluster import RIG, SOURCE, Cluster, Object, wait_for
from release import Release
from workloads import HOLD, Namespace, container

ADDRESS = "127.0.0.1:9090"  # in the node's own network namespace
ALERTS = SOURCE / "charts/verbshare/files/alerts.yaml"


def render(release: Release, part: str) -> Object:
    return dict(yaml.safe_load(release.helm(
        "template", "verbshare", "charts/verbshare", f"--set=metrics.{part}.enabled=true",
        f"--show-only=templates/{part.lower()}.yaml")))


def scrape_config(monitor: Object, pod: Object) -> Object:
    """What the Prometheus operator makes of a PodMonitor. Debian's Prometheus cannot discover pods."""
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    [(name, port)] = [(each["name"], port["containerPort"]) for each in pod["spec"]["containers"]
                      for port in each.get("ports", []) if port["name"] == endpoint["port"]]
    labels = {"namespace": pod["metadata"]["namespace"], "pod": pod["metadata"]["name"], "container": name,
              "__meta_kubernetes_pod_node_name": pod["spec"]["nodeName"]}
    return {
        "job_name": "podMonitor/verbshare/verbshare/0", "scrape_interval": "1s",
        "honor_labels": endpoint["honorLabels"],
        "static_configs": [{"targets": [f"{pod['status']['podIP']}:{port}"], "labels": labels}],
        "relabel_configs": [{re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in step.items()}
                            for step in endpoint["relabelings"]],
    }


def query(cluster: Cluster, expression: str) -> list[Object]:
    url = f"http://{ADDRESS}/api/v1/query?{urlencode({'query': expression})}"
    return list(json.loads(cluster.run("busybox", "wget", "-qO-", url))["data"]["result"])


@pytest.fixture
def prometheus(cluster: Cluster, release: Release, tmp_path: Path) -> Iterator[None]:
    if not shutil.which("prometheus"):
        pytest.skip("prometheus is missing; install it")
    scrape = scrape_config(render(release, "podMonitor"), release.pods()[0])
    (tmp_path / "config").write_text(json.dumps(
        {"global": {"evaluation_interval": "1s"}, "rule_files": [str(ALERTS)], "scrape_configs": [scrape]}))
    with subprocess.Popen([RIG, "--state", cluster.state, "exec", "prometheus", "--log.level=warn",
                           f"--config.file={tmp_path}/config", f"--storage.tsdb.path={tmp_path}/data",
                           f"--web.listen-address={ADDRESS}"]):
        pids = wait_for("Prometheus", lambda: cluster.pids("prometheus"))
        try:
            yield
        finally:
            cluster.run("kill", *map(str, pids))


@pytest.mark.usefixtures("prometheus")
def test_queries_find_a_pods_use_by_its_name(cluster: Cluster, release: Release, tenant: Namespace) -> None:
    tenant.create("pod", container(HOLD, td=4, var=1))
    own = f'namespace="{tenant.name}", pod="pod", container="main", node="one-node"'
    # A page has two registers, so the four TDs of one process are on two pages.
    wait_for("the pod's use", lambda: query(cluster, f'verbshare_container_used{{{own}, kind="page"}} == 2'))
    assert query(cluster, f'verbshare_container_quota{{{own}, kind="page"}} == 5')
    assert query(cluster, f'verbshare_container_quota{{{own}, kind="var"}} == 1')
    subprocess.run(["promtool", "check", "metrics"], input=release.metrics(), text=True, check=True)

    dashboard = json.loads(render(release, "dashboard")["data"]["verbshare.json"])
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            expression = target["expr"].replace("$node", "one-node").replace("$__rate_interval", "1m")
            if panel["title"] in ("Audit findings", "Device faults", "Notices to containers"):
                assert query(cluster, expression) == []
            else:
                wait_for(f"data in the panel {panel['title']}", lambda: query(cluster, expression), 30)
    assert query(cluster, "ALERTS") == []

    pages = "".join(page.read_text() for page in SOURCE.glob("docs/*.md"))
    examples = "".join(re.findall(r"^```promql\n(.*?)^```$", pages, re.MULTILINE | re.DOTALL)).splitlines()
    assert examples
    for example in examples:
        assert query(cluster, example.replace('"store"', f'"{tenant.name}"').replace('"kv-0"', '"pod"')), example

    # The alerts are tested on written series. This shows that the plugin spells one the same way.
    release.fault("port-down")
    try:
        wait_for("the alert", lambda: query(
            cluster, 'ALERTS{alertname="VerbshareDeviceUnhealthy", node="one-node", reason="port_down"}'))
    finally:
        release.fault("port-up")
    release.await_capacity()

    tenant.delete("pod")
    wait_for("the pod's series to go", lambda: not query(cluster, f'{{namespace="{tenant.name}"}}'))
