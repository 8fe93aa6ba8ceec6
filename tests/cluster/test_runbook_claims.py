"""The rows of docs/runbook.md that are about claims. test_runbook.py has the others."""

import json

import pytest

from cluster import Cluster, Object, wait_for
from release import REAL_DRIVER, TD_UNITS, Release
from test_runbook import POOL, Install, Operator, follows, install, long, operator  # noqa: F401
from workloads import HELLO, HOLD, Namespace, container

pytestmark = pytest.mark.skipif(REAL_DRIVER, reason="the driver is tested on simulated NICs")

TDS = "mlx5:threadDomains"


def claim(tenant: Namespace, name: str, units: int, **devices: object) -> None:
    exactly = {"deviceClassName": "verbshare", "capacity": {"requests": {"threadDomains": str(units)}}}
    tenant.cluster.request("POST", f"/apis/resource.k8s.io/v1/namespaces/{tenant.name}/resourceclaims", {
        "metadata": {"name": name}, "spec": {"devices": {"requests": [{"name": "nic", "exactly": exactly}], **devices}}})


def pod(tenant: Namespace, name: str, command: list[str], of_claim: str, **spec: object) -> None:
    tenant.create(name, container(command) | {"resources": {"claims": [{"name": "nic"}]}},
                  resourceClaims=[{"name": "nic", "resourceClaimName": of_claim}], **spec)


def move_to_dra(release: Release, has_cdi: str) -> None:
    release.values |= {"config": {"pools": [POOL | {"api": "dra"}]}, "dra": {"enabled": True, "runtimeHasCDI": has_cdi}}
    release.helm("upgrade", "verbshare", "charts/verbshare", "--values=-")
    release.await_rollout()


@long
@follows("RDMAClaimsNotOffered", "NoSuchClaim", "NotEvaluated", "ClaimElsewhere", "FailedPrepareDynamicResources")
def test_a_pod_with_a_claim_waits(cluster: Cluster, operator: Operator, install: Install) -> None:
    release, tenant = install()
    move_to_dra(release, "no")
    pod(tenant, "pod", HOLD, "shared")
    operator.sees_why("NoSuchClaim", "no ResourceClaim shared", tenant)
    claim(tenant, "shared", TD_UNITS - 2)
    assert "NotOffered: the node has no ResourceSlice" in operator.sees_why("RDMAClaimsNotOffered", "CDI", tenant)
    operator.sees_fault("RDMAClaimsNotOffered", "dra.runtimeHasCDI")
    assert 'verbshare_claims_offered{pool="mlx5"} 0' in release.metrics()
    assert "not offered to claims: claims need CDI" in operator.ctl("status")
    move_to_dra(release, "auto")
    tenant.await_start("pod")
    wait_for("the metric", lambda: 'verbshare_claims_offered{pool="mlx5"} 1' in release.metrics())
    operator.awaits(rf"^{TDS} +1 +{TD_UNITS} +0 +{TD_UNITS - 2} +2 +2$", "verbshare", "status")
    assert f"{tenant.name}/pod/claim:shared" in operator.ctl("status")

    # The real scheduler judges the plugin's arithmetic.
    claim(tenant, "large", 3)
    pod(tenant, "large", HELLO, "large")
    wait_for("the scheduler's refusal", lambda: "cannot allocate all claims" in str(tenant.status("large")))
    operator.sees_why("Insufficient", f"has 2 of {TD_UNITS} free; {tenant.name}/shared has {TD_UNITS - 2}", tenant, "large")

    claim(tenant, "picky", 1, constraints=[{"matchAttribute": "verbshare/colour"}])
    pod(tenant, "picky", HELLO, "picky")
    assert "one-node: no lack of" in operator.sees_why("NotEvaluated", "verbshare/colour", tenant, "picky")
    tenant.delete("picky")

    claim(tenant, "bad", 2, config=[{"opaque": {"driver": "verbshare", "parameters": {"prelaod": True}}}])
    pod(tenant, "bad", HELLO, "bad")
    operator.sees_why("FailedPrepareDynamicResources", 'unknown parameter "prelaod"', tenant, "bad")
    tenant.delete("bad")

    # No kubelet runs there, and its taint keeps the DaemonSets away.
    other: Object = {"metadata": {"name": "other"}, "spec": {"taints": [{"key": "trial", "effect": "NoExecute"}]}}
    cluster.request("POST", "/api/v1/nodes", other)
    try:
        pod(tenant, "second", HELLO, "shared", schedulingGates=[{"name": "example.com/trial"}])
        operator.sees_why("ClaimElsewhere", "reserved for pod; it needs the node one-node", tenant, "second")
    finally:
        cluster.request("DELETE", "/api/v1/nodes/other")
    operator.kubectl("-n", tenant.name, "patch", "pod/second", "--patch", json.dumps({"spec": {"schedulingGates": None}}))
    wait_for("the second pod to join the first", lambda: tenant.status("second")["phase"] != "Pending")
    for name in ("pod", "second"):
        tenant.delete(name)
    tenant.await_success("large")
    operator.sees_all_well(tenant)
