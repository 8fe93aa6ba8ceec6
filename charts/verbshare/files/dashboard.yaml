# The Grafana dashboard. The chart turns it into JSON. Helm reads a bare y as true.
# During an upgrade two pods report the same node, so a query takes their highest value before it adds up.
uid: verbshare
title: verbshare
tags: [rdma]
schemaVersion: 39
time: {from: now-6h, to: now}
refresh: 1m
templating:
  list:
    - {name: datasource, label: Data source, type: datasource, query: prometheus}
    - name: node
      label: Node
      type: query
      datasource: &source {type: prometheus, uid: "${datasource}"}
      query: label_values(verbshare_build_info, node)
      refresh: 2
      sort: 1
      multi: true
      includeAll: true
      allValue: .*
panels:
  - &count
    title: Plugins down
    type: stat
    datasource: *source
    gridPos: {x: 0, "y": 0, w: 6, h: 4}
    fieldConfig:
      defaults:
        thresholds: {mode: absolute, steps: [{color: green, value: null}, {color: red, value: 1}]}
    targets:
      - {refId: A, instant: true, expr: 'sum(1 - max by (node) (up{job="verbshare", node=~"$node"}))'}
  - <<: *count
    title: Agents away
    gridPos: {x: 6, "y": 0, w: 6, h: 4}
    targets:
      - {refId: A, instant: true, expr: 'sum(1 - max by (node) (verbshare_agent_connected{node=~"$node"}))'}
  - <<: *count
    title: Resources not offered
    gridPos: {x: 12, "y": 0, w: 6, h: 4}
    targets:
      - refId: A
        instant: true
        expr: |
          sum(1 - (max by (node, resource) (verbshare_kubelet_registered{node=~"$node"})
            or max by (node, pool) (verbshare_claims_offered{node=~"$node"})))
  - <<: *count
    title: Unhealthy devices
    gridPos: {x: 18, "y": 0, w: 6, h: 4}
    targets:
      - {refId: A, instant: true, expr: 'sum(1 - max by (node, device) (verbshare_device_healthy{node=~"$node"}))'}

  - &graph
    title: Units
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 4, w: 12, h: 8}
    fieldConfig: {defaults: {min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}} {{state}}"
        expr: sum by (resource, state) (max by (node, device, resource, state) (verbshare_units{node=~"$node"}))
  - <<: *graph
    title: Leases
    gridPos: {x: 12, "y": 4, w: 12, h: 8}
    targets:
      - refId: A
        legendFormat: "{{state}}"
        expr: sum by (state) (max by (node, device, state) (verbshare_leases{node=~"$node"}))

  - <<: *graph
    title: Share of quota in use, the 20 highest
    gridPos: {x: 0, "y": 12, w: 12, h: 8}
    fieldConfig: {defaults: {min: 0, unit: percentunit}}
    targets:
      - refId: A
        legendFormat: "{{namespace}}/{{pod}}/{{container}} {{kind}}"
        expr: |
          topk(20,
            sum by (namespace, pod, container, kind) (
              max by (namespace, pod, container, device, kind) (verbshare_container_used{node=~"$node"}))
            / (sum by (namespace, pod, container, kind) (
              max by (namespace, pod, container, device, kind) (verbshare_container_quota{node=~"$node"})) > 0))
  - <<: *graph
    title: Audit findings
    gridPos: {x: 12, "y": 12, w: 12, h: 8}
    targets:
      - refId: A
        legendFormat: "{{namespace}}/{{pod}}/{{container}} {{finding}}"
        expr: |
          sum by (namespace, pod, container, finding) (
            max by (node, namespace, pod, container, device, finding) (verbshare_lease_findings{node=~"$node"})) > 0

  - <<: *graph
    title: QPs of a container, the 20 highest
    gridPos: {x: 0, "y": 20, w: 6, h: 8}
    targets:
      - refId: A
        legendFormat: "{{namespace}}/{{pod}}/{{container}}"
        expr: |
          topk(20, sum by (namespace, pod, container) (
            max by (namespace, pod, container, device) (verbshare_container_objects{node=~"$node", type="qp"})))
  - <<: *graph
    title: CQs of a container, the 20 highest
    gridPos: {x: 6, "y": 20, w: 6, h: 8}
    targets:
      - refId: A
        legendFormat: "{{namespace}}/{{pod}}/{{container}}"
        expr: |
          topk(20, sum by (namespace, pod, container) (
            max by (namespace, pod, container, device) (verbshare_container_objects{node=~"$node", type="cq"})))
  - <<: *graph
    title: MRs of a container, the 20 highest
    gridPos: {x: 12, "y": 20, w: 6, h: 8}
    targets:
      - refId: A
        legendFormat: "{{namespace}}/{{pod}}/{{container}}"
        expr: |
          topk(20, sum by (namespace, pod, container) (
            max by (namespace, pod, container, device) (verbshare_container_objects{node=~"$node", type="mr"})))
  - <<: *graph
    title: PDs of a container, the 20 highest
    gridPos: {x: 18, "y": 20, w: 6, h: 8}
    targets:
      - refId: A
        legendFormat: "{{namespace}}/{{pod}}/{{container}}"
        expr: |
          topk(20, sum by (namespace, pod, container) (
            max by (namespace, pod, container, device) (verbshare_container_objects{node=~"$node", type="pd"})))

  - <<: *graph
    title: DEVX objects of a container, the 20 highest
    description: UCX makes its queues as DEVX objects, which the kernel does not count as QPs or CQs.
    gridPos: {x: 0, "y": 28, w: 12, h: 8}
    targets:
      - refId: A
        legendFormat: "{{namespace}}/{{pod}}/{{container}}"
        expr: |
          topk(20, sum by (namespace, pod, container) (
            max by (namespace, pod, container, device) (verbshare_container_objects{node=~"$node", type="devx"})))
  - <<: *graph
    title: Notices to containers
    gridPos: {x: 12, "y": 28, w: 12, h: 8}
    targets:
      - refId: A
        legendFormat: "{{node}} {{namespace}}/{{pod}}/{{container}} {{reason}}"
        expr: max by (node, namespace, pod, container, reason) (verbshare_container_notice{node=~"$node"})

  - <<: *graph
    title: Opens
    gridPos: {x: 0, "y": 36, w: 8, h: 8}
    fieldConfig: {defaults: {min: 0, unit: ops}}
    targets:
      - refId: A
        legendFormat: "{{result}}"
        expr: sum by (result) (max by (node, result) (rate(verbshare_opens_total{node=~"$node"}[$__rate_interval])))
  - <<: *graph
    title: Time to open, 99th percentile
    gridPos: {x: 8, "y": 36, w: 8, h: 8}
    fieldConfig: {defaults: {min: 0, unit: s}}
    targets:
      - refId: A
        legendFormat: "{{result}}"
        expr: |
          histogram_quantile(0.99, sum by (result, le) (max by (node, result, le) (
            rate(verbshare_open_duration_seconds_bucket{node=~"$node"}[$__rate_interval]))))
  - <<: *graph
    title: Calls from the kubelet
    gridPos: {x: 16, "y": 36, w: 8, h: 8}
    fieldConfig: {defaults: {min: 0, unit: ops}}
    targets:
      - refId: A
        legendFormat: "{{method}} {{result}}"
        expr: sum by (method, result) (rate(verbshare_kubelet_calls_total{node=~"$node"}[$__rate_interval]))

  - <<: *graph
    title: Device faults
    gridPos: {x: 0, "y": 44, w: 8, h: 8}
    targets:
      - refId: A
        legendFormat: "{{node}} {{device}} {{reason}}"
        expr: max by (node, device, reason) (verbshare_device_fault{node=~"$node"}) > 0
  - <<: *graph
    title: Device resets in the last hour
    gridPos: {x: 8, "y": 44, w: 8, h: 8}
    targets:
      - refId: A
        legendFormat: "{{node}}"
        expr: sum by (node) (max by (node, device) (increase(verbshare_device_resets_total{node=~"$node"}[1h])))
  - <<: *graph
    title: Longest drain under way
    gridPos: {x: 16, "y": 44, w: 8, h: 8}
    fieldConfig: {defaults: {min: 0, unit: s}}
    targets:
      - refId: A
        legendFormat: "{{node}}"
        expr: max by (node) (verbshare_lease_draining_seconds{node=~"$node"})

  - &table
    title: Devices by firmware
    type: table
    datasource: *source
    gridPos: {x: 0, "y": 52, w: 12, h: 6}
    transformations:
      - {id: organize, options: {excludeByName: {Time: true}, renameByName: {Value: count}}}
    targets:
      - refId: A
        instant: true
        format: table
        expr: count by (pool, firmware) (max by (node, pool, device, firmware) (verbshare_device_info{node=~"$node"}))
  - <<: *table
    title: Nodes by version
    gridPos: {x: 12, "y": 52, w: 12, h: 6}
    targets:
      - refId: A
        instant: true
        format: table
        expr: count by (version) (max by (node, version) (verbshare_build_info{node=~"$node"}))
