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
              runbook: docs/runbook.md#verbsharenotregistered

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
              runbook: docs/runbook.md#verbshareoveruse
          - exp_labels: {severity: warning, node: b, device: d}
            exp_annotations:
              summary: "A container holds more than its quota on d on b."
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
              runbook: docs/runbook.md#verbshareleasestuckdraining
