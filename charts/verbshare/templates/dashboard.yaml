{{- if .Values.metrics.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "verbshare.metadata" (list . "-dashboard" .Values.metrics.dashboard.labels) | nindent 2 }}
data:
  verbshare.json: {{ .Files.Get "files/dashboard.yaml" | fromYaml | toJson | quote }}
{{- end }}
