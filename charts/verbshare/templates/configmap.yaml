{{- range $group := include "verbshare.groups" . | fromJsonArray }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "verbshare.metadata" (list $ $group.suffix dict) | nindent 2 }}
data:
  config.yaml: |
    {{- include "verbshare.config" (list $ $group.config) | nindent 4 }}
{{- end }}
