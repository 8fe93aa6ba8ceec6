{{- if .Values.metrics.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "verbshare.metadata" (list . "" .Values.metrics.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    {{- include "verbshare.nodePodsSelector" . | nindent 4 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.metrics.podMonitor.interval }}
      # In verbshare's series, namespace, pod and container name the holder of a lease.
      honorLabels: true
      relabelings:
        # Otherwise a lease whose owner is unknown would be put down to the plugin.
        - {action: labeldrop, regex: pod|container}
        # The alerts and the dashboard use these two.
        - {action: replace, targetLabel: job, replacement: verbshare}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
        {{- with .Values.metrics.podMonitor.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.metrics.podMonitor.metricRelabelings }}
      metricRelabelings:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
