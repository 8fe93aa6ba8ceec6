{{- if .Values.metrics.rules.enabled }}
{{- $settings := .Values.metrics.rules }}
{{- $group := first (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
  {{- $own := get ($settings.alerts | default dict) $rule.alert | default dict }}
  {{- $_ := mergeOverwrite $rule (pick $own "for") }}
  {{- $_ := mergeOverwrite $rule.labels ($settings.alertLabels | default dict) ($own.labels | default dict) (pick $own "severity") }}
  {{- if hasKey $own "threshold" }}
    {{- $_ := set $rule "expr" (regexReplaceAll "> [0-9.]+\\s*$" $rule.expr (print "> " (toJson $own.threshold))) }}
  {{- end }}
  {{- with $settings.runbookUrl }}
    {{- $link := printf "%s#%s" . (lower $rule.alert) }}
    {{- $_ := mergeOverwrite $rule.annotations (dict "runbook" $link "runbook_url" $link) }}
  {{- end }}
  {{- if dig "enabled" true $own }}
    {{- $rules = append $rules $rule }}
  {{- end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "verbshare.metadata" (list . "" $settings.labels) | nindent 2 }}
spec:
  groups:
    {{- list (set $group "rules" $rules) | toYaml | nindent 4 }}
{{- end }}
