"""The chart rolls with a surge, and the new pod takes over from the old one."""

import os
import re
from collections import Counter
from pathlib import Path

import pytest

from cluster import Cluster, run, wait_for
from release import CAPACITY, PODS, Release
from rolling import OverUser, end_of, gaps, pods_starting, upgrade
from test_restarts import assert_undisturbed
from workloads import HELLO, HOLD, Namespace, container


def has_taken_over(release: Release) -> bool:
    [pod] = release.pods()
    logs = (release.cluster.request("GET", f"{PODS}/{pod['metadata']['name']}/log?container={daemon}")
            for daemon in ("agent", "plugin"))
    return all("took over" in log for log in logs)


@pytest.mark.usefixtures("holder_image")
def test_upgrades_disturb_no_pod_and_free_no_page(cluster: Cluster, release: Release, tenant: Namespace) -> None:
    upgrades = 20 if "VERBSHARE_TEST_LONG" in os.environ else 2
    # An earlier test may have left other values, and the next upgrade must change the image.
    if release.pods()[0]["spec"]["containers"][0]["image"].endswith(":next"):
        release.install()
    tenant.create("witness", container(HOLD, td=2, var=1))
    over_user = OverUser(tenant)
    tenant.await_start("witness")
    version = cluster.get("/api/v1/nodes")["metadata"]["resourceVersion"]

    with over_user.retrying():
        # A page that moves into a lease is free for a moment, so pages are counted while no pod starts.
        caught = over_user.catches()
        upgrade(release, 0)
        assert has_taken_over(release)
        assert over_user.catches() == caught
        with pods_starting(tenant) as ended:
            for number in range(1, upgrades):
                upgrade(release, number)
                assert has_taken_over(release)
            before = len(ended)
            wait_for("a later pod to succeed", lambda: "succeeded" in map(end_of, list(ended.values())[before:]))

    print(f"{upgrades} upgrades:", Counter(map(end_of, ended.values())), "gaps in ms:", gaps(cluster))
    for status in ended.values():
        assert end_of(status) != "failed", status
    for capacity in cluster.capacities_since(version):
        assert {resource: int(capacity[resource]) for resource in CAPACITY} == CAPACITY
    assert_undisturbed(release, tenant, "witness")


@pytest.mark.skipif("VERBSHARE_RELEASE_BUILD" not in os.environ,
                    reason="set VERBSHARE_RELEASE_BUILD to a build of 0.1.0")
def test_pods_run_through_an_upgrade_from_the_real_release_and_a_rollback(
        cluster: Cluster, release: Release, tenant: Namespace) -> None:
    build = Path(os.environ["VERBSHARE_RELEASE_BUILD"])
    [source] = re.findall(r"CMAKE_HOME_DIRECTORY:\w+=(.+)", (build / "CMakeCache.txt").read_text())
    archive = cluster.state / "release.tar"
    run(f"{source}/deploy/make-image", "--build", build, "--name", "localhost/verbshare:release", archive)
    cluster.rig("load", archive)

    def add_a_pod_and_check_all(pod: str) -> None:
        release.await_rollout()
        release.await_capacity()
        tenant.create(pod, container(HOLD, td=2, var=1))
        for running in tenant.statuses():
            assert_undisturbed(release, tenant, running)

    earlier = Release(cluster, {key: release.values[key] for key in ("simulator", "config")})
    earlier.helm("upgrade", "verbshare", f"{source}/charts/verbshare", "--values=-", "--set=image.tag=release")
    add_a_pod_and_check_all("before")
    release.install()
    add_a_pod_and_check_all("after")
    release.helm("rollback", "verbshare")
    add_a_pod_and_check_all("rolled-back")
    assert release.pods()[0]["spec"]["containers"][0]["image"].endswith(":release")
    release.install()
    tenant.create("last", container(HELLO, td=1))
    tenant.await_success("last")
