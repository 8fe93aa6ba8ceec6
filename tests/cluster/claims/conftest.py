"""These tests share a cluster of their own. Each has a namespace, and must leave all four NICs as they were."""

import contextlib
import itertools
from collections.abc import Iterator

import pytest

from cluster import Failure, Unavailable, new_cluster, wait_for
from dra import API, TwoNodes
from release import REAL_DRIVER
from workloads import Namespace

numbers = itertools.count()


@pytest.fixture(scope="package")
def two() -> Iterator[TwoNodes]:
    if REAL_DRIVER:
        pytest.skip("the VM has one NIC, and these need four")
    try:
        with new_cluster() as cluster:
            two = TwoNodes(cluster)
            two.install()
            yield two
    except Unavailable as reason:
        pytest.skip(str(reason))


@pytest.fixture
def tenant(two: TwoNodes, request: pytest.FixtureRequest) -> Iterator[Namespace]:
    baseline = two.await_idle()
    failures = request.session.testsfailed
    namespace = Namespace(two.cluster, f"tenant-{next(numbers)}")
    yield namespace
    if request.session.testsfailed > failures:
        namespace.explain()
        for node in two.nodes:
            with contextlib.suppress(Failure):
                print(node.ctl("status"))
    namespace.clear()
    claims = f"{API}/namespaces/{namespace.name}/resourceclaims"
    two.cluster.request("DELETE", claims)
    wait_for("the claims to go", lambda: not two.cluster.get(claims)["items"])
    wait_for(f"the NICs' books to be {baseline} again", lambda: two.await_idle() == baseline)
    two.await_offers()
