{{- /* For `helm test`: a restricted pod takes one unit of the first resource, and moves data with it. */}}
{{- $resources := list (.Values.test).resource }}
{{- range $group := include "verbshare.groups" . | fromJsonArray }}
  {{- $prefix := $group.config.resourcePrefix | default "rdma" }}
  {{- range $pool := dig "pools" (list (dict "resourceName" "mlx5")) $group.config }}
    {{- $stem := printf "%s/%s%s" $prefix $pool.resourceName (eq ($pool.placement | default "") "perDevice" | ternary "-0" "") }}
    {{- if eq (get $pool "api") "dra" }}
      {{- $resources = append $resources (and (or (dig "threadDomains" "auto" $pool) (dig "vars" "auto" $pool)) "claim") }}
    {{- else if dig "threadDomains" "auto" $pool }}
      {{- $resources = append $resources (print $stem "-td") }}
    {{- else if and (hasKey $pool "bundle") (dig "bundle" "count" "auto" $pool) }}
      {{- $name := $pool.bundle.name | default $pool.resourceName }}
      {{- $resources = append $resources (contains "/" $name | ternary $name (printf "%s/%s" $prefix $name)) }}
    {{- else if dig "vars" "auto" $pool }}
      {{- $resources = append $resources (print $stem "-var") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with compact $resources | first }}
{{- $claims := eq . "claim" }}
{{- if $claims }}
{{- if not $.Values.dra.enabled }}
  {{- fail "only the DRA driver serves a claim; set dra.enabled=true, or change test.resource" }}
{{- end }}
# No hook, since `helm test --logs` takes each for a pod. An upgrade cannot change its spec.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  {{- include "verbshare.metadata" (list $ "-test" (dict "app.kubernetes.io/component" "test")) | nindent 2 }}
spec:
  spec:
    devices:
      requests:
        - {name: nic, exactly: {deviceClassName: verbshare}}
---
{{- end }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "verbshare.metadata" (list $ "-test" (dict "app.kubernetes.io/component" "test")) | nindent 2 }}
  annotations:
    helm.sh/hook: test
spec:
  {{- include "verbshare.podSettings" (list $ $.Values.affinity) | nindent 2 }}
  restartPolicy: Never
  {{- if $claims }}
  resourceClaims:
    - {name: nic, resourceClaimTemplateName: {{ print (include "verbshare.fullname" $) "-test" | quote }}}
  {{- end }}
  containers:
    - name: hello
      {{- include "verbshare.image" $ | nindent 6 }}
      command: [verbshare-hello]
      resources:
        {{- if $claims }}
        claims: [{name: nic}]
        {{- else }}
        limits:
          {{ quote . }}: 1
        {{- end }}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        runAsUser: 65534
        seccompProfile: {type: RuntimeDefault}
      terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
