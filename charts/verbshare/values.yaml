# README.md describes every value.
image:
  # Where the nodes get the image: see docs/install.md.
  repository: localhost/verbshare
  # Empty for the chart's appVersion.
  tag: ""
  # As in sha256:…. It takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
nameOverride: ""
fullnameOverride: ""
commonLabels: {}

# The agent's config file, for the nodes in no group: see docs/configuration.md. Empty, it puts every
# mlx5 PF in one pool, which yields rdma/mlx5-td and rdma/mlx5-var. A change rolls the pods.
# This adds rdma/mlx5, a bundle for pods that know nothing of verbshare:
#   config:
#     pools: [{resourceName: mlx5, bundle: {}}]
config: {}

# A config, and a DaemonSet, for the nodes whose nodeGroupLabel has the group's name as its value:
#   nodeGroups:
#     storage:
#       config:
#         pools: [{resourceName: mlx5, threadDomains: 256}]
nodeGroups: {}
nodeGroupLabel: verbshare/node-group

# Directories on the nodes.
paths:
  # The kubelet keeps this one here whatever its --root-dir.
  devicePlugins: /var/lib/kubelet/device-plugins
  # This one follows --root-dir. If it is wrong, status and metrics lack the pods' names.
  podResources: /var/lib/kubelet/pod-resources
  # Where the kubelet looks for DRA drivers. Empty for plugins_registry beside podResources.
  pluginRegistry: ""
  # It must outlive a reboot and allow programs to run. Do not move it under running workloads.
  state: /var/lib/verbshare
  # The container runtime reads CDI specs from the first, for `memlock` and for claims, and runs the
  # memlock hook in the second as root. So neither may be inside the state directory.
  cdi: /var/run/cdi
  hook: /var/lib/verbshare-hook
  # Node Feature Discovery's local files. It is used only with nodeFeatures.enabled.
  nodeFeatures: /etc/kubernetes/node-feature-discovery/features.d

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
  # It uses far less, but on a busy node its share of the CPU sets the gap in an upgrade.
  resources:
    requests: {cpu: 100m, memory: 32Mi}
  # The kubelet's directories belong to root.
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    readOnlyRootFilesystem: true
    runAsUser: 0
    runAsGroup: 0
    seccompProfile: {type: RuntimeDefault}

# A third container, which reports Events and a node condition, and evicts for `overUse: evict`.
# It alone gets an API token.
kube:
  enabled: false
  evictAfterSeconds: 60
  logLevel: info
  resources:
    requests: {cpu: 5m, memory: 24Mi}
  securityContext:
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    readOnlyRootFilesystem: true
    runAsUser: 0
    runAsGroup: 0
    seccompProfile: {type: RuntimeDefault}

# The DRA driver, for pools with `api: dra`: see docs/dra.md. It runs in the kube container, which
# it brings even without kube.enabled.
dra:
  enabled: false
  # auto takes containerd 2 and CRI-O to have CDI. Say yes for containerd 1.7 with enable_cdi.
  runtimeHasCDI: auto
  # A cluster has one DeviceClass `verbshare`, so only one release can make it.
  createDeviceClass: true

# Labels for the node's link types, NIC models and NIC count, through Node Feature Discovery.
nodeFeatures:
  enabled: false

serviceAccount:
  create: true
  # Empty for the release's name.
  name: ""
  annotations: {}

# text or json, for all the daemons.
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
updateStrategy:
  type: RollingUpdate
  # Empty, it is {maxSurge: 10%}: a new pod takes over from the old one, with no gap. With
  # maxUnavailable, the old pod stops first.
  rollingUpdate: {}
minReadySeconds: 0
podLabels: {}
podAnnotations: {}

# Lets in only the scrapes, and lets out only the kube container's calls to the API server.
networkPolicy:
  enabled: false
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  kubeEgress:
    - ports: [{port: 443, protocol: TCP}, {port: 6443, protocol: TCP}]

metrics:
  port: 9477
  # This and the rules need the Prometheus operator. Give them the labels that it selects by.
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
    relabelings: []
    metricRelabelings: []
  rules:
    enabled: false
    labels: {}
    alertLabels: {}
    # Where you publish docs/runbook.md.
    runbookUrl: ""
    # As in {VerbsharePoolNearlyFull: {threshold: 0.8, for: 1h}, VerbshareSplitLease: {enabled: false}}.
    alerts: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# What the pod of `helm test` asks for: a resource, or `claim`. Empty for the first of the first pool.
test:
  resource: ""

# Simulated NICs in place of the node's, for trials only: the simulator can read and write the
# memory of every process that uses them. The sizes are verbshare-sim's options.
simulator:
  enabled: false
  devices: 1
  uars: 256
  vars: 64
  # In place of `devices`: see docs/simulator.md.
  topology: {}
