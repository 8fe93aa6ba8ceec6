# The defaults of values.yaml that the templates need and an earlier release did not have.
# `helm upgrade --reuse-values` puts the old chart's values in place of that file.
paths:
  cdi: /var/run/cdi
  hook: /var/lib/verbshare-hook
  nodeFeatures: /etc/kubernetes/node-feature-discovery/features.d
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
dra:
  enabled: false
  runtimeHasCDI: auto
  createDeviceClass: true
nodeFeatures:
  enabled: false
serviceAccount:
  create: true
networkPolicy:
  enabled: false
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  kubeEgress:
    - ports: [{port: 443, protocol: TCP}, {port: 6443, protocol: TCP}]
