{{/* It has no probe, so that the API server's health is no part of the pod's. */}}
{{- define "verbshare.kubeContainer" -}}
- name: kube
  {{- include "verbshare.image" . | nindent 2 }}
  command:
    - verbshare-kube
    - --node-name=$(NODE_NAME)
    - --api-host=$(KUBERNETES_SERVICE_HOST)
    - --api-port=$(KUBERNETES_SERVICE_PORT)
    - --state-dir={{ .Values.paths.state }}
    - --evict-after={{ .Values.kube.evictAfterSeconds | int }}
    - --log-level={{ .Values.kube.logLevel }}
    - --log-format={{ .Values.logFormat }}
  env:
    - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
  securityContext:
    {{- toYaml .Values.kube.securityContext | nindent 4 }}
  resources:
    {{- toYaml .Values.kube.resources | nindent 4 }}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    - {name: state, mountPath: {{ .Values.paths.state }}, readOnly: true}
    - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}

{{/* The automatic mount would give the token to every container, and let it last a year. */}}
{{- define "verbshare.kubeVolumes" -}}
- name: api-access
  projected:
    sources:
      - serviceAccountToken: {path: token, expirationSeconds: 3600}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
