"""One cluster serves the whole run. Each test has a namespace, and must leave the NIC as it was."""

import contextlib
import itertools
import os
from collections.abc import Iterator

import pytest

from cluster import SOURCE, Cluster, Failure, Unavailable, new_cluster, wait_for
from release import Release, load_images
from workloads import Namespace

numbers = itertools.count()
# For `kubectl verbshare`.
os.environ["PATH"] += f":{SOURCE}/kubectl"


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    try:
        with new_cluster() as made:
            load_images(made)
            yield made
    except Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture(scope="session")
def holder_image(cluster: Cluster) -> None:
    load_images(cluster, ("holder",))


@pytest.fixture
def release(cluster: Cluster) -> Release:
    release = Release(cluster)
    release.install_if_absent()
    return release


@pytest.fixture
def tenant(cluster: Cluster, release: Release, request: pytest.FixtureRequest) -> Iterator[Namespace]:
    baseline = release.await_idle()
    failures = request.session.testsfailed
    namespace = Namespace(cluster, f"tenant-{next(numbers)}")
    yield namespace
    if request.session.testsfailed > failures:
        namespace.explain()
        with contextlib.suppress(Failure):
            print(release.ctl("status"))
    namespace.clear()
    release.await_idle()
    wait_for(f"the NIC's books to be {baseline} again", lambda: release.books() == baseline, 30)
