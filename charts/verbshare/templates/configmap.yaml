apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "verbshare.metadata" (list . "" dict) | nindent 2 }}
data:
  config.yaml: |
    {{- include "verbshare.config" . | nindent 4 }}
