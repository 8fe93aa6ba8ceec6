image:
  # No image is published. Build one, push it, and name it here: see docs/install.md.
  repository: localhost/verbshare
  # Empty for the chart's appVersion.
  tag: ""
  # As in sha256:…. It takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
nameOverride: ""
fullnameOverride: ""

# The agent's config file, the same on every node: see docs/configuration.md. Empty, it puts every
# mlx5 PF in one pool, which yields rdma/mlx5-td and rdma/mlx5-var. A change rolls the pods.
config: {}

# Directories on the nodes.
paths:
  # The kubelet keeps this one here whatever its --root-dir.
  devicePlugins: /var/lib/kubelet/device-plugins
  # This one follows --root-dir. If it is wrong, status and metrics lack the pods' names.
  podResources: /var/lib/kubelet/pod-resources
  # It must outlive a reboot and allow programs to run. Do not move it under running workloads.
  state: /var/lib/verbshare

agent:
  logLevel: info
  # No limits: a throttled or killed daemon delays the start of other pods.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  # Privilege is the only way for a pod to open a host's device node. The agent drops every
  # capability as it starts. With the simulator, it gets the plugin's context instead.
  securityContext:
    privileged: true
    readOnlyRootFilesystem: true
    runAsUser: 0
    runAsGroup: 0

plugin:
  logLevel: info
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  # The kubelet's directories belong to root.
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    readOnlyRootFilesystem: true
    runAsUser: 0
    runAsGroup: 0
    seccompProfile: {type: RuntimeDefault}

# text or json, for both daemons.
logFormat: text

nodeSelector:
  kubernetes.io/os: linux
# The agent's open devices pin the driver, so it leaves a node while NVIDIA's network operator
# replaces that.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: network.nvidia.com/operator.mofed.wait, operator: NotIn, values: ["true"]}
# Nodes with RDMA NICs are often tainted for their workloads.
tolerations:
  - {operator: Exists, effect: NoSchedule}
priorityClassName: system-node-critical
# A node has one agent at a time, so there can be no surge.
updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 10%}
podLabels: {}
podAnnotations: {}

metrics:
  port: 9477
  # This and the rules need the Prometheus operator. Give them the labels that it selects by.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  rules:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# Simulated NICs in place of the node's, for trials only: the simulator can read and write the
# memory of every process that uses them. The sizes are verbshare-sim's options.
simulator:
  enabled: false
  devices: 1
  uars: 256
  vars: 64
