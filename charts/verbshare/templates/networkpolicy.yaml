{{- include "verbshare.addNewDefaults" . }}
{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "verbshare.metadata" (list . "" dict) | nindent 2 }}
spec:
  podSelector:
    {{- include "verbshare.nodePodsSelector" . | nindent 4 }}
  # The kubelet's probes come from the pod's own node, which no policy blocks.
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - ports: [{port: {{ $.Values.metrics.port }}, protocol: TCP}]
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  {{- if and .Values.kube.enabled .Values.networkPolicy.kubeEgress }}
  egress:
    {{- toYaml .Values.networkPolicy.kubeEgress | nindent 4 }}
  {{- end }}
{{- end }}
