# For `promtool test rules`. Each series has one sample a minute.
rule_files: [../../charts/verbshare/files/alerts.yaml]
tests:
  - name: a plugin that stays down, and not one that restarts or another job's target
    interval: 1m
    input_series:
      - series: up{job="verbshare", node="a"}
        values: 0x10
      - series: up{job="verbshare", node="b"}
        values: 1 1 1 1 1 0 0 1x3
      - series: up{job="other", node="c"}
        values: 0x10
    alert_rule_test:
      - {alertname: VerbsharePluginDown, eval_time: 4m}
      - alertname: VerbsharePluginDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations:
              summary: "The plugin on a does not answer, so its other alerts cannot fire."
              description: Describe the node's verbshare pod. If it is ready, look for a NetworkPolicy in the way.
              runbook: docs/runbook.md#verbshareplugindown

  - name: one resource of two is not registered
    interval: 1m
    input_series:
      - series: verbshare_kubelet_registered{node="a", resource="rdma/mlx5-td"}
        values: 0x6 1x4
      - series: verbshare_kubelet_registered{node="a", resource="rdma/mlx5-var"}
        values: 1x10
    alert_rule_test:
      - {alertname: VerbshareNotRegistered, eval_time: 4m}
      - {alertname: VerbshareNotRegistered, eval_time: 8m}
      - alertname: VerbshareNotRegistered
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: a, resource: rdma/mlx5-td}
            exp_annotations:
              summary: "The kubelet on a does not see rdma/mlx5-td."
              description: Read the plugin's log. Check that the kubelet runs, and that no other plugin has that name.
              runbook: docs/runbook.md#verbsharenotregistered

  - name: a driver offers nothing, and another only restarts
    interval: 1m
    input_series:
      - series: verbshare_claims_offered{node="a", pool="ib"}
        values: 0x10
      - series: verbshare_claims_offered{node="b", pool="ib"}
        values: 1 1 1 1 1 0 0 1x3
    alert_rule_test:
      - {alertname: VerbshareClaimsNotOffered, eval_time: 4m}
      - {alertname: VerbshareNotRegistered, eval_time: 6m}
      - alertname: VerbshareClaimsNotOffered
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: a, pool: ib}
            exp_annotations:
              summary: "The DRA driver on a does not offer the pool ib."
              description: Run `verbsharectl doctor` in the node's verbshare pod, which gives the fix.
              runbook: docs/runbook.md#verbshareclaimsnotoffered

  - name: an agent stays away across a new pod, and another only restarts
    interval: 1m
    input_series:
      - series: verbshare_agent_connected{node="a", instance="old"}
        values: 0 0 0 stale
      - series: verbshare_agent_connected{node="a", instance="new"}
        values: _ _ _ 0x7
      - series: verbshare_agent_connected{node="b"}
        values: 1 1 1 1 1 0 0 1x3
    alert_rule_test:
      - {alertname: VerbshareAgentAway, eval_time: 4m}
      - alertname: VerbshareAgentAway
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations:
              summary: "The agent on a is away, so no new lease opens there."
              description: Read the agent's previous log, for a config that it refuses or a full disk.
              runbook: docs/runbook.md#verbshareagentaway

  - name: a node is broken, and another only because its agent is away
    interval: 1m
    input_series:
      - series: verbshare_node_broken{node="a"}
        values: 1x10
      - series: verbshare_agent_connected{node="a"}
        values: 1x10
      - series: verbshare_node_broken{node="b"}
        values: 1x10
      - series: verbshare_agent_connected{node="b"}
        values: 0x10
    alert_rule_test:
      - {alertname: VerbshareNodeBroken, eval_time: 4m}
      - alertname: VerbshareNodeBroken
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations:
              summary: "No container with units can start on a."
              description: Read the plugin's log. Usually the disk under the state directory is full or read-only.
              runbook: docs/runbook.md#verbsharenodebroken

  - name: a port is down, which a pause or a short stock is not
    interval: 1m
    input_series:
      - series: verbshare_device_fault{node="a", pool="p", device="d0", reason="port_down"}
        values: 1x12
      - series: verbshare_device_fault{node="a", pool="p", device="d1", reason="paused"}
        values: 1x12
      - series: verbshare_device_fault{node="a", pool="p", device="d2", reason="stock_short"}
        values: 1x12
      - series: verbshare_device_fault{node="a", pool="p", device="d3", reason="absent"}
        values: 0x12
    alert_rule_test:
      - {alertname: VerbshareDeviceUnhealthy, eval_time: 4m}
      - alertname: VerbshareDeviceUnhealthy
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, pool: p, device: d0, reason: port_down}
            exp_annotations:
              summary: "d0 on a is unhealthy: port_down."
              description: Run `verbsharectl doctor` in the node's verbshare pod, which gives the fix.
              runbook: docs/runbook.md#verbsharedeviceunhealthy

  - name: a stock stays short
    interval: 1m
    input_series:
      - series: verbshare_device_fault{node="a", pool="p", device="d0", reason="port_down"}
        values: 1x12
      - series: verbshare_device_fault{node="a", pool="p", device="d2", reason="stock_short"}
        values: 1x12
    alert_rule_test:
      - {alertname: VerbshareStockShort, eval_time: 9m}
      - alertname: VerbshareStockShort
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, pool: p, device: d2}
            exp_annotations:
              summary: "The agent cannot reserve all of its pages on d2 on a."
              description: Run `verbsharectl status` in the node's verbshare pod, to see who holds the pages.
              runbook: docs/runbook.md#verbsharestockshort

  - name: unhealthy units are no room, and one full node is not a full pool
    interval: 1m
    input_series:
      - series: verbshare_units{node="a", pool="p", resource="rdma/p-td", state="granted"}
        values: 95x20
      - series: verbshare_units{node="a", pool="p", resource="rdma/p-td", state="free"}
        values: 5x20
      - series: verbshare_units{node="b", pool="p", resource="rdma/p-td", state="unhealthy"}
        values: 100x20
      - series: verbshare_units{node="a", pool="p", resource="rdma/p-var", state="granted"}
        values: 8x20
      - series: verbshare_units{node="a", pool="p", resource="rdma/p-var", state="free"}
        values: 0x20
      - series: verbshare_units{node="b", pool="p", resource="rdma/p-var", state="free"}
        values: 8x20
    alert_rule_test:
      - {alertname: VerbsharePoolNearlyFull, eval_time: 14m}
      - alertname: VerbsharePoolNearlyFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, pool: p, resource: rdma/p-td}
            exp_annotations:
              summary: "95% of the cluster's usable rdma/p-td is granted."
              description: Look for containers that ask for more than they use. Otherwise enlarge the pool, or add nodes.
              runbook: docs/runbook.md#verbsharepoolnearlyfull

  - name: over-use by a named container and by an unknown one
    interval: 1m
    input_series:
      - series: verbshare_lease_findings{node="a", namespace="ml", pod="x", container="c", device="d", finding="over-use"}
        values: 1x10
      - series: verbshare_lease_findings{node="b", device="d", finding="over-use"}
        values: 1x10
      - series: verbshare_lease_findings{node="a", namespace="ml", pod="z", container="c", device="d", finding="awaiting-hand-back"}
        values: 1x10
    alert_rule_test:
      - {alertname: VerbshareOverUse, eval_time: 4m}
      - alertname: VerbshareOverUse
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ml, pod: x, container: c, device: d}
            exp_annotations:
              summary: "ml/x/c holds more than its quota on d on a."
              description: Have its owner ask for more units, or delete the pod.
              runbook: docs/runbook.md#verbshareoveruse
          - exp_labels: {severity: warning, node: b, device: d}
            exp_annotations:
              summary: "A container holds more than its quota on d on b."
              description: Have its owner ask for more units, or delete the pod.
              runbook: docs/runbook.md#verbshareoveruse

  - name: one drain that never ends, and not a run of short ones
    interval: 1m
    input_series:
      - series: verbshare_lease_draining_seconds{node="a", pool="p", device="d"}
        values: 0+60x10
      - series: verbshare_lease_draining_seconds{node="b", pool="p", device="d"}
        values: 2x10
    alert_rule_test:
      - {alertname: VerbshareLeaseStuckDraining, eval_time: 5m}
      - alertname: VerbshareLeaseStuckDraining
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, pool: p, device: d}
            exp_annotations:
              summary: "A lease on d on a has been draining for 6m 0s."
              description: End the process on the node that has outlived its container and still has the NIC open.
              runbook: docs/runbook.md#verbshareleasestuckdraining

  - name: two pods on a full node count once, or with the other node the pool would be 92% full
    interval: 1m
    input_series:
      - series: verbshare_units{node="a", instance="old", pool="p", resource="rdma/p-td", state="granted"}
        values: 60x20
      - series: verbshare_units{node="a", instance="new", pool="p", resource="rdma/p-td", state="granted"}
        values: 60x20
      - series: verbshare_units{node="b", pool="p", resource="rdma/p-td", state="free"}
        values: 10x20
    alert_rule_test:
      - {alertname: VerbsharePoolNearlyFull, eval_time: 16m}

  - name: each notice has its own alert, once for both of a node's pods
    interval: 1m
    input_series:
      - series: verbshare_container_notice{node="a", instance="old", namespace="ml", pod="reset", container="c", device="d", reason="device_reset"}
        values: 1x12
      - series: verbshare_container_notice{node="a", instance="new", namespace="ml", pod="reset", container="c", device="d", reason="device_reset"}
        values: 1x12
      - series: verbshare_container_notice{node="a", instance="old", namespace="ml", pod="exhausted", container="c", device="d", reason="pds_exhausted"}
        values: 1x12
      - series: verbshare_container_notice{node="a", instance="old", namespace="ml", pod="refused", container="c", device="d", reason="open_refused"}
        values: 1x12
      - series: verbshare_container_notice{node="a", instance="old", namespace="ml", pod="lease", container="c", device="d", reason="split_lease"}
        values: 1x12
      - series: verbshare_container_notice{node="b", device="d", reason="device_reset"}
        values: 1x12
      - series: verbshare_container_notice{node="b", namespace="ml", pod="once", reason="open_refused"}
        values: _x5 1x5 stale
    alert_rule_test:
      - {alertname: VerbshareLeaseReset, eval_time: 0m}
      - alertname: VerbshareLeaseReset
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ml, pod: reset, container: c, device: d}
            exp_annotations:
              summary: "ml/reset holds a lease that a reset of d on a has ended."
              description: Its verbs calls fail until it opens the NIC again. Restart the pod.
              runbook: docs/runbook.md#verbshareleasereset
          - exp_labels: {severity: warning, node: b, device: d}
            exp_annotations:
              summary: "A container holds a lease that a reset of d on b has ended."
              description: Its verbs calls fail until it opens the NIC again. Restart the pod.
              runbook: docs/runbook.md#verbshareleasereset
      - {alertname: VerbsharePDsExhausted, eval_time: 4m}
      - alertname: VerbsharePDsExhausted
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ml, pod: exhausted, container: c, device: d}
            exp_annotations:
              summary: "ml/exhausted has used up the protection domains of d on a."
              description: No other container can start on that device. Delete the pod.
              runbook: docs/runbook.md#verbsharepdsexhausted
      - {alertname: VerbshareOpenRefused, eval_time: 9m}
      - alertname: VerbshareOpenRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: ml, pod: refused, container: c}
            exp_annotations:
              summary: "ml/refused keeps being refused its lease on a."
              description: Run `verbsharectl status` in the node's verbshare pod, which gives the cause.
              runbook: docs/runbook.md#verbshareopenrefused
      - {alertname: VerbshareSplitLease, eval_time: 4m}
      - alertname: VerbshareSplitLease
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: info, node: a, namespace: ml, pod: lease, container: c}
            exp_annotations:
              summary: "ml/lease has its units on several NICs of a."
              description: Have the program use every device of its lease, or recreate the pod.
              runbook: docs/runbook.md#verbsharesplitlease

  - name: a second pod stays on one node, and replaces the first on another
    interval: 1m
    input_series:
      - series: up{job="verbshare", node="a", instance="old"}
        values: 1x20
      - series: up{job="verbshare", node="a", instance="new"}
        values: 0x20
      - series: up{job="verbshare", node="b", instance="old"}
        values: 1 1 stale
      - series: up{job="verbshare", node="b", instance="new"}
        values: 1x20
    alert_rule_test:
      - {alertname: VerbsharePluginDown, eval_time: 16m}
      - {alertname: VerbshareUpgradeStalled, eval_time: 14m}
      - alertname: VerbshareUpgradeStalled
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: "The new verbshare pod on a has not replaced the old one."
              description: Read the new pod's logs. Mend the values, or run `helm rollback`.
              runbook: docs/runbook.md#verbshareupgradestalled

  - name: a plugin waits beside one that serves, and on another node alone
    interval: 1m
    input_series:
      - series: up{job="verbshare", node="a", instance="new"}
        values: 1x10
      - series: up{job="verbshare", node="b", instance="new"}
        values: 1x10
      - series: verbshare_agent_connected{node="b", instance="old"}
        values: 1x10
    alert_rule_test:
      - alertname: VerbshareAgentAway
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations:
              summary: "The agent on a is away, so no new lease opens there."
              description: Read the agent's previous log, for a config that it refuses or a full disk.
              runbook: docs/runbook.md#verbshareagentaway
