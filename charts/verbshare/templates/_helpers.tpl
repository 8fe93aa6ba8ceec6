{{/* Fills in the values that a release of 0.1.0 lacks. A template that reads one calls this first. */}}
{{- define "verbshare.addNewDefaults" -}}
{{- range $section, $defaults := .Files.Get "files/new-defaults.yaml" | fromYaml }}
  {{- range $key, $value := get $.Values $section | default dict }}
    {{- $_ := set $defaults $key $value }}
  {{- end }}
  {{- $_ := set $.Values $section $defaults }}
{{- end }}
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

{{/* Selects the pods that run the agent and the plugin. */}}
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
    {{- fail "kube.enabled would give its rights to the namespace's default service account; set serviceAccount.name, or serviceAccount.create=true" }}
  {{- end }}
  {{- .name | default (.create | ternary (include "verbshare.fullname" $) "default") }}
{{- end }}
{{- end }}

{{/* The names of the pools that have `overUse: evict`, or nothing. */}}
{{- define "verbshare.evicts" -}}
{{- range (.Values.config | default dict).pools }}
  {{- if eq (.overUse | default "") "evict" }} {{ .resourceName }}{{ end }}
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

{{/* What the pods of both DaemonSets have in common. */}}
{{- define "verbshare.podSettings" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/*
The directories for the memlock hook, by name, or none if no pool has memlock. Whoever can write
one can run code as root on the node, so only the agent gets them.
*/}}
{{- define "verbshare.hookDirs" -}}
{{- $dirs := dict }}
{{- range $pool := (.Values.config | default dict).pools }}
  {{- if $pool.memlock }}
    {{- $dirs = pick $.Values.paths "cdi" "hook" }}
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
The agent's config file. With the simulator, each pool brings its sysfs and its shim into
containers, but not its device sockets: as with a real NIC, a pod cannot open the device.

The shim must be loaded after the first stage, and LD_PRELOAD would put it before. So if any pool
uses the first stage, the simulator's ld.so.preload names both. Every pool then gets that file,
because a container may have resources of several.
*/}}
{{- define "verbshare.config" -}}
{{- $config := merge (deepCopy (.Values.config | default dict)) (dict "version" "v1") }}
{{- if .Values.simulator.enabled }}
  {{- $_ := set $config "pools" ($config.pools | default (list (dict "resourceName" "mlx5"))) }}
  {{- $dir := include "verbshare.simulatorDir" . }}
  {{- $env := include "verbshare.simulatorEnv" . | fromYaml }}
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
