{{/*
The node groups as a JSON list, one for each DaemonSet. The first is that of the nodes in no group.
One label sorts the nodes, and each of its values is in one group, so no node gets two agents.
*/}}
{{- define "verbshare.groups" -}}
{{- include "verbshare.addNewDefaults" . }}
{{- $label := .Values.nodeGroupLabel | default "verbshare/node-group" }}
{{- $groups := list }}
{{- $owners := dict }}
{{- range $name, $group := .Values.nodeGroups }}
  {{- /* A group that is null has been removed. */}}
  {{- if kindIs "map" $group }}
    {{- $values := $group.labelValues | default (list $name) }}
    {{- range $value := $values }}
      {{- with get $owners $value }}
        {{- fail (printf "nodeGroups.%s and nodeGroups.%s both take the nodes with %s=%s; keep that in the labelValues of one" . $name $label $value) }}
      {{- end }}
      {{- $_ := set $owners $value $name }}
    {{- end }}
    {{- /* The first DaemonSet's selector cannot change, so the others' pods must differ in one of its labels. */}}
    {{- $instance := printf "%s-%s" $.Release.Name $name }}
    {{- if gt (len $instance) 63 }}
      {{- fail (printf "nodeGroups.%s: %s is over the 63 characters of a label; shorten the group's name" $name $instance) }}
    {{- end }}
    {{- $term := dict "key" $label "operator" "In" "values" $values }}
    {{- $groups = append $groups (dict
          "suffix" (print "-" $name) "instance" $instance "config" ($group.config | default dict)
          "affinity" (include "verbshare.narrowAffinity" (list $.Values.affinity $term) | fromJson)) }}
  {{- end }}
{{- end }}
{{- $rest := dict "suffix" "" "instance" .Release.Name "config" (.Values.config | default dict) "affinity" .Values.affinity }}
{{- if $groups }}
  {{- $term := dict "key" $label "operator" "NotIn" "values" (keys $owners | sortAlpha) }}
  {{- $_ := set $rest "affinity" (include "verbshare.narrowAffinity" (list .Values.affinity $term) | fromJson) }}
{{- end }}
{{- prepend $groups $rest | toJson }}
{{- end }}

{{/* From a list of an affinity and an expression, the affinity that also requires that expression. */}}
{{- define "verbshare.narrowAffinity" -}}
{{- $affinity := merge (index . 0 | default dict | deepCopy) (dict "nodeAffinity" dict) }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := dig $required "nodeSelectorTerms" list $affinity.nodeAffinity | default (list dict) }}
{{- range $term := $terms }}
  {{- $_ := set $term "matchExpressions" (append ($term.matchExpressions | default list) (index $ 1)) }}
{{- end }}
{{- $_ := set $affinity.nodeAffinity $required (dict "nodeSelectorTerms" $terms) }}
{{- toJson $affinity }}
{{- end }}

{{/* Selects the pods that run the agent and the plugin, in every group. */}}
{{- define "verbshare.nodePodsSelector" -}}
{{- $labels := include "verbshare.nodeLabels" . | fromYaml }}
{{- $instances := list }}
{{- range include "verbshare.groups" . | fromJsonArray }}
  {{- $instances = append $instances .instance }}
{{- end }}
{{- if eq (len $instances) 1 }}
  {{- dict "matchLabels" $labels | toYaml }}
{{- else }}
  {{- $key := "app.kubernetes.io/instance" }}
  {{- dict "matchLabels" (omit $labels $key) "matchExpressions" (list (dict "key" $key "operator" "In" "values" $instances)) | toYaml }}
{{- end }}
{{- end }}

{{/* From a list of the context, a key and a value, the names of the pools that have that, or nothing. */}}
{{- define "verbshare.poolsWith" -}}
{{- $names := list }}
{{- range $group := include "verbshare.groups" (index . 0) | fromJsonArray }}
  {{- range $pool := $group.config.pools }}
    {{- if eq (get $pool (index $ 1)) (index $ 2) }}
      {{- $names = append $names $pool.resourceName }}
    {{- end }}
  {{- end }}
{{- end }}
{{- uniq $names | join ", " }}
{{- end }}
