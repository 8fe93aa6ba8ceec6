{{/* Fills in the values that an earlier release lacks, or that others imply. A template that reads one calls this first. */}}
{{- define "verbshare.addNewDefaults" -}}
{{- range $section, $defaults := .Files.Get "files/new-defaults.yaml" | fromYaml }}
  {{- range $key, $value := get $.Values $section | default dict }}
    {{- $_ := set $defaults $key $value }}
  {{- end }}
  {{- $_ := set $.Values $section $defaults }}
{{- end }}
{{- $_ := set .Values.kube "enabled" (or .Values.kube.enabled .Values.dra.enabled) }}
{{- end }}

{{- define "verbshare.name" -}}
{{ .Values.nameOverride | default .Chart.Name }}
{{- end }}

{{/* Short enough for the longest suffix, "-simulator", to fit in a label. */}}
{{- define "verbshare.fullname" -}}
{{- $name := include "verbshare.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 53 | trimSuffix "-" }}
{{- end }}

{{- define "verbshare.releaseLabels" -}}
app.kubernetes.io/name: {{ include "verbshare.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "verbshare.nodeLabels" -}}
{{ include "verbshare.releaseLabels" . }}
app.kubernetes.io/component: node
{{- end }}

{{- define "verbshare.simulatorLabels" -}}
{{ include "verbshare.releaseLabels" . }}
app.kubernetes.io/component: simulator
{{- end }}

{{/* The labels of every object. */}}
{{- define "verbshare.labels" -}}
{{- $labels := include "verbshare.releaseLabels" . | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/version" .Chart.AppVersion }}
{{- $_ := set $labels "app.kubernetes.io/managed-by" .Release.Service }}
{{- $_ := set $labels "helm.sh/chart" (printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_") }}
{{- merge $labels (.Values.commonLabels | default dict) | toYaml }}
{{- end }}

{{/* An object's metadata, from a list of the context, a suffix for the name, and more labels. */}}
{{- define "verbshare.metadata" -}}
{{- $root := index . 0 -}}
name: {{ print (include "verbshare.fullname" $root) (index . 1) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "verbshare.labels" $root | fromYaml) (index . 2 | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "verbshare.serviceAccountName" -}}
{{- include "verbshare.addNewDefaults" . }}
{{- with .Values.serviceAccount }}
  {{- if and $.Values.kube.enabled (not .create) (not .name) }}
    {{- fail "the kube container's rights would go to the namespace's default service account; set serviceAccount.name, or serviceAccount.create=true" }}
  {{- end }}
  {{- .name | default (.create | ternary (include "verbshare.fullname" $) "default") }}
{{- end }}
{{- end }}

{{- define "verbshare.image" -}}
{{- with .Values.image }}
{{- if .digest -}}
image: {{ printf "%s@%s" .repository .digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" .repository (.tag | default $.Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* What every pod has, from a list of the context and the pod's affinity. */}}
{{- define "verbshare.podSettings" -}}
{{- $root := index . 0 -}}
serviceAccountName: {{ include "verbshare.serviceAccountName" $root | quote }}
{{- /* The API server fills in this old name of the field, and a rollback to 0.1.0 would leave that behind. */}}
serviceAccount: {{ include "verbshare.serviceAccountName" $root | quote }}
automountServiceAccountToken: false
enableServiceLinks: false
{{- range $key, $value := set (pick $root.Values "imagePullSecrets" "nodeSelector" "tolerations") "affinity" (index . 1) }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* A DaemonSet may have a surge or unavailable pods, not both. Values that name neither get a surge. */}}
{{- define "verbshare.updateStrategy" -}}
type: {{ .Values.updateStrategy.type }}
{{- if eq .Values.updateStrategy.type "RollingUpdate" }}
  {{- $given := .Values.updateStrategy.rollingUpdate | default dict }}
  {{- $limits := dict }}
  {{- range $key, $value := $given }}
    {{- if not (regexMatch "^0+%?$" (toString $value)) }}
      {{- $_ := set $limits $key $value }}
    {{- end }}
  {{- end }}
  {{- if gt (len $limits) 1 }}
    {{- fail "updateStrategy.rollingUpdate has both maxSurge and maxUnavailable; set one of them to 0" }}
  {{- end }}
  {{- $limits = $limits | default (dict (hasKey $given "maxSurge" | ternary "maxUnavailable" "maxSurge") "10%") }}
rollingUpdate:
  {{- merge $limits (dict "maxSurge" 0 "maxUnavailable" 0) | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{/*
The directories for the memlock hook, by name, or none if no pool has memlock. Whoever can write
one can run code as root on the node, so the plugin never gets them. It takes the context and a config.
*/}}
{{- define "verbshare.hookDirs" -}}
{{- $dirs := dict }}
{{- range $pool := (index . 1).pools }}
  {{- if $pool.memlock }}
    {{- $dirs = pick (index $ 0).Values.paths "cdi" "hook" }}
  {{- end }}
{{- end }}
{{- toYaml $dirs }}
{{- end }}

{{- define "verbshare.simulatorDir" -}}
{{ .Values.paths.state }}-sim
{{- end }}

{{/* The variables by which a process sees the simulated NICs. */}}
{{- define "verbshare.simulatorEnv" -}}
{{- $dir := include "verbshare.simulatorDir" . -}}
LD_PRELOAD: {{ $dir }}/lib/libverbshare-sim.so
SYSFS_PATH: {{ $dir }}/sys
VERBSHARE_SIM_DIR: {{ $dir }}
{{- end }}

{{/*
The agent's config file, from a list of the context and a config. With the simulator, each pool
brings its sysfs and its shim into containers, but not its device sockets: as with a real NIC, a pod
cannot open the device.

The shim must be loaded after the first stage, and LD_PRELOAD would put it before. So if any pool
uses the first stage, the simulator's ld.so.preload names both. Every pool then gets that file,
because a container may have resources of several.
*/}}
{{- define "verbshare.config" -}}
{{- $root := index . 0 }}
{{- $config := merge (deepCopy (index . 1)) (dict "version" "v1") }}
{{- if $root.Values.simulator.enabled }}
  {{- $_ := set $config "pools" (dig "pools" (list (dict "resourceName" "mlx5")) $config) }}
  {{- $dir := include "verbshare.simulatorDir" $root }}
  {{- $env := include "verbshare.simulatorEnv" $root | fromYaml }}
  {{- $mounts := list }}
  {{- range $path := list (print $dir "/lib") (print $dir "/sys") }}
    {{- $mounts = append $mounts (dict "hostPath" $path "containerPath" $path "readOnly" true) }}
  {{- end }}
  {{- $preloads := false }}
  {{- range $pool := $config.pools }}
    {{- $preloads = or $preloads $pool.preload (hasKey $pool "bundle") }}
  {{- end }}
  {{- if $preloads }}
    {{- $_ := unset $env "LD_PRELOAD" }}
    {{- $file := print $dir "/lib/ld.so.preload" }}
    {{- $mounts = append $mounts (dict "hostPath" $file "containerPath" "/etc/ld.so.preload" "readOnly" true) }}
  {{- end }}
  {{- range $pool := $config.pools }}
    {{- $own := $pool.container | default dict }}
    {{- $_ := set $pool "container" (dict
          "env" (merge (deepCopy $env) ($own.env | default dict))
          "mounts" (concat ($own.mounts | default list) $mounts)) }}
    {{- /* The simulator has no rdma_cm, without which such a pool would offer nothing. */}}
    {{- $_ := unset $pool "rdmaCM" }}
  {{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}
