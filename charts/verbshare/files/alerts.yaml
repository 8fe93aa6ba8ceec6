# A plain Prometheus rule file. It expects the labels job="verbshare" and node on each target.
# During an upgrade two pods report the same node, so each rule first takes the highest of its values.
# The chart's `threshold` replaces the number that ends an expression.
groups:
  - name: verbshare
    rules:
      - alert: VerbsharePluginDown
        expr: max by (node) (up{job="verbshare"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The plugin on {{ $labels.node }} does not answer, so its other alerts cannot fire.
          description: Describe the node's verbshare pod. If it is ready, look for a NetworkPolicy in the way.
          runbook: docs/runbook.md#verbshareplugindown

      - alert: VerbshareNotRegistered
        expr: max by (node, resource) (verbshare_kubelet_registered) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The kubelet on {{ $labels.node }} does not see {{ $labels.resource }}.
          description: Read the plugin's log. Check that the kubelet runs, and that no other plugin has that name.
          runbook: docs/runbook.md#verbsharenotregistered

      - alert: VerbshareClaimsNotOffered
        expr: max by (node, pool) (verbshare_claims_offered) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The DRA driver on {{ $labels.node }} does not offer the pool {{ $labels.pool }}.
          description: Run `verbsharectl doctor` in the node's verbshare pod, which gives the fix.
          runbook: docs/runbook.md#verbshareclaimsnotoffered

      # A plugin that waits to take over answers with no series.
      - alert: VerbshareAgentAway
        expr: |
          max by (node) (verbshare_agent_connected) == 0
            or (max by (node) (up{job="verbshare"}) == 1 unless on (node) verbshare_agent_connected)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.node }} is away, so no new lease opens there.
          description: Read the agent's previous log, for a config that it refuses or a full disk.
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
          description: Read the plugin's log. Usually the disk under the state directory is full or read-only.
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
          description: Run `verbsharectl doctor` in the node's verbshare pod, which gives the fix.
          runbook: docs/runbook.md#verbsharedeviceunhealthy

      - alert: VerbshareStockShort
        expr: max by (node, pool, device) (verbshare_device_fault{reason="stock_short"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent cannot reserve all of its pages on {{ $labels.device }} on {{ $labels.node }}.
          description: Run `verbsharectl status` in the node's verbshare pod, to see who holds the pages.
          runbook: docs/runbook.md#verbsharestockshort

      # Over the whole cluster: one full node is only the scheduler at work.
      - alert: VerbsharePoolNearlyFull
        expr: |
          sum by (pool, resource) (max by (node, pool, device, resource) (verbshare_units{state="granted"}))
            / sum by (pool, resource) (
              max by (node, pool, device, resource, state) (verbshare_units{state=~"granted|free"})
            ) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the cluster's usable {{ $labels.resource }} is granted."
          description: Look for containers that ask for more than they use. Otherwise enlarge the pool, or add nodes.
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
          description: Have its owner ask for more units, or delete the pod.
          runbook: docs/runbook.md#verbshareoveruse

      - alert: VerbshareLeaseStuckDraining
        expr: max by (node, pool, device) (verbshare_lease_draining_seconds) > 300
        labels: {severity: warning}
        annotations:
          summary: A lease on {{ $labels.device }} on {{ $labels.node }} has been draining for {{ $value | humanizeDuration }}.
          description: End the process on the node that has outlived its container and still has the NIC open.
          runbook: docs/runbook.md#verbshareleasestuckdraining

      - alert: VerbshareLeaseReset
        expr: max by (node, namespace, pod, container, device) (verbshare_container_notice{reason="device_reset"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else }}A container{{ end }}
            holds a lease that a reset of {{ $labels.device }} on {{ $labels.node }} has ended.
          description: Its verbs calls fail until it opens the NIC again. Restart the pod.
          runbook: docs/runbook.md#verbshareleasereset

      - alert: VerbsharePDsExhausted
        expr: max by (node, namespace, pod, container, device) (verbshare_container_notice{reason="pds_exhausted"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else }}A container{{ end }}
            has used up the protection domains of {{ $labels.device }} on {{ $labels.node }}.
          description: No other container can start on that device. Delete the pod.
          runbook: docs/runbook.md#verbsharepdsexhausted

      # A refusal is listed for 5 minutes, so this takes several.
      - alert: VerbshareOpenRefused
        expr: max by (node, namespace, pod, container) (verbshare_container_notice{reason="open_refused"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else }}A container{{ end }}
            keeps being refused its lease on {{ $labels.node }}.
          description: Run `verbsharectl status` in the node's verbshare pod, which gives the cause.
          runbook: docs/runbook.md#verbshareopenrefused

      - alert: VerbshareSplitLease
        expr: max by (node, namespace, pod, container) (verbshare_container_notice{reason="split_lease"}) == 1
        for: 5m
        labels: {severity: info}
        annotations:
          summary: >-
            {{ if $labels.pod }}{{ $labels.namespace }}/{{ $labels.pod }}{{ else }}A container{{ end }}
            has its units on several NICs of {{ $labels.node }}.
          description: Have the program use every device of its lease, or recreate the pod.
          runbook: docs/runbook.md#verbsharesplitlease

      - alert: VerbshareUpgradeStalled
        expr: count by (node) (up{job="verbshare"}) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The new verbshare pod on {{ $labels.node }} has not replaced the old one.
          description: Read the new pod's logs. Mend the values, or run `helm rollback`.
          runbook: docs/runbook.md#verbshareupgradestalled
