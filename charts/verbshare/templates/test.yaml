{{- /* For `helm test`: a restricted pod takes one unit of the first resource, and moves data with it. */}}
{{- $resources := list (.Values.test).resource }}
{{- range $group := include "verbshare.groups" . | fromJsonArray }}
  {{- $prefix := $group.config.resourcePrefix | default "rdma" }}
  {{- range $pool := dig "pools" (list (dict "resourceName" "mlx5")) $group.config }}
    {{- $stem := printf "%s/%s%s" $prefix $pool.resourceName (eq ($pool.placement | default "") "perDevice" | ternary "-0" "") }}
    {{- if dig "threadDomains" "auto" $pool }}
      {{- $resources = append $resources (print $stem "-td") }}
    {{- else if and (hasKey $pool "bundle") (dig "bundle" "count" "auto" $pool) }}
      {{- $name := $pool.bundle.name | default $pool.resourceName }}
      {{- $resources = append $resources (contains "/" $name | ternary $name (printf "%s/%s" $prefix $name)) }}
    {{- else if dig "vars" "auto" $pool }}
      {{- $resources = append $resources (print $stem "-var") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with compact $resources | first -}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "verbshare.metadata" (list $ "-test" (dict "app.kubernetes.io/component" "test")) | nindent 2 }}
  annotations:
    helm.sh/hook: test
spec:
  {{- include "verbshare.podSettings" (list $ $.Values.affinity) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: hello
      {{- include "verbshare.image" $ | nindent 6 }}
      command: [verbshare-hello]
      resources:
        limits:
          {{ quote . }}: 1
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
