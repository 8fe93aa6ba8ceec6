# A plain Prometheus rule file. It expects the labels job="verbshare" and node on each target.
groups:
  - name: verbshare
    rules:
      - alert: VerbsharePluginDown
        expr: max by (node) (up{job="verbshare"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The plugin on {{ $labels.node }} does not answer, so its other alerts cannot fire.
          runbook: docs/runbook.md#verbshareplugindown

      - alert: VerbshareNotRegistered
        expr: max by (node, resource) (verbshare_kubelet_registered) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The kubelet on {{ $labels.node }} does not see {{ $labels.resource }}.
          runbook: docs/runbook.md#verbsharenotregistered

      - alert: VerbshareAgentAway
        expr: max by (node) (verbshare_agent_connected) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.node }} is away, so no new lease opens there.
          runbook: docs/runbook.md#verbshareagentaway

      # An agent that is away has the alert above.
      - alert: VerbshareNodeBroken
        expr: |
          max by (node) (verbshare_node_broken) == 1
            unless max by (node) (verbshare_agent_connected) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No container with units can start on {{ $labels.node }}.
          runbook: docs/runbook.md#verbsharenodebroken

      # A pause is the operator's own doing, and a short stock has its own alert.
      - alert: VerbshareDeviceUnhealthy
        expr: |
          max by (node, pool, device, reason) (
            verbshare_device_fault{reason!~"paused|stock_short|too_many_leases"}
          ) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.node }} is unhealthy: {{ $labels.reason }}."
          runbook: docs/runbook.md#verbsharedeviceunhealthy

      - alert: VerbshareStockShort
        expr: max by (node, pool, device) (verbshare_device_fault{reason="stock_short"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent cannot reserve all of its pages on {{ $labels.device }} on {{ $labels.node }}.
          runbook: docs/runbook.md#verbsharestockshort

      # Over the whole cluster: one full node is only the scheduler at work.
      - alert: VerbsharePoolNearlyFull
        expr: |
          sum by (pool, resource) (verbshare_units{state="granted"})
            / sum by (pool, resource) (verbshare_units{state=~"granted|free"}) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the cluster's usable {{ $labels.resource }} is granted."
          runbook: docs/runbook.md#verbsharepoolnearlyfull

      - alert: VerbshareOverUse
        expr: |
          max by (node, namespace, pod, container, device) (
            verbshare_lease_findings{finding="over-use"}
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}/{{ $labels.container }}{{ else }}A
            container{{ end }} holds more than its quota on {{ $labels.device }} on {{ $labels.node }}.
          runbook: docs/runbook.md#verbshareoveruse

      - alert: VerbshareLeaseStuckDraining
        expr: max by (node, pool, device) (verbshare_lease_draining_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: A lease on {{ $labels.device }} on {{ $labels.node }} has been draining for {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#verbshareleasestuckdraining
