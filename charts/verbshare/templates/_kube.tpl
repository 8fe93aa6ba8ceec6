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
    {{- if .Values.dra.enabled }}
    - --dra
    - --plugin-registry-dir=/run/plugins_registry
    - --cdi-dir={{ .Values.paths.cdi }}
    {{- /* Helm reads a bare yes as true. */}}
    - --runtime-has-cdi={{ toString .Values.dra.runtimeHasCDI | replace "true" "yes" | replace "false" "no" }}
    {{- end }}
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
    - {name: state, mountPath: {{ .Values.paths.state }}, readOnly: {{ not .Values.dra.enabled }}}
    {{- if .Values.dra.enabled }}
    - {name: cdi, mountPath: {{ .Values.paths.cdi }}}
    - {name: plugin-registry, mountPath: /run/plugins_registry}
    {{- end }}
    - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}

{{/* The directory in which the kubelet finds the DRA driver's socket. It follows the kubelet's root. */}}
{{- define "verbshare.pluginRegistry" -}}
{{- $path := .Values.paths.pluginRegistry | default (print (dir .Values.paths.podResources) "/plugins_registry" | clean) }}
{{- if gt (len $path) 80 }}
  {{- fail (printf "the kubelet cannot reach a socket in %s, which is over 80 bytes; give it a shorter --root-dir, and set paths.pluginRegistry" $path) }}
{{- end }}
{{- $path }}
{{- end }}

{{/* The automatic mount would give the token to every container, and let it last a year. */}}
{{- define "verbshare.kubeVolumes" -}}
- name: api-access
  projected:
    sources:
      - serviceAccountToken: {path: token, expirationSeconds: 3600}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
