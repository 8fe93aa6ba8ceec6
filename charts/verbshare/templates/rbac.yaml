{{- include "verbshare.addNewDefaults" . }}
{{- if .Values.kube.enabled }}
{{- $account := include "verbshare.serviceAccountName" . }}
{{- /* These objects have no namespace to keep two releases apart. */}}
{{- $name := printf "%s.%s" (include "verbshare.fullname" .) .Release.Namespace }}
{{- $metadata := dict "name" $name "labels" (include "verbshare.labels" . | fromYaml) | toYaml -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [get, patch]}
  # For a pod's UID, without which `kubectl describe` does not show an Event.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  {{- if include "verbshare.evicts" . | trim }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
---
# RBAC cannot say "its own node", nor "one condition". A pod's token names its node since 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [events, nodes/status]}
  matchConditions:
    - name: verbshare
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("no node")
    - {name: event, expression: request.resource.resource == "events"}
    - {name: after, expression: dyn(object)}
    - {name: before, expression: dyn(oldObject)}
  validations:
    - message: verbshare-kube may write only its own node's Events, about that node or a pod
      reason: Forbidden
      expression: >-
        !variables.event || [variables.after, variables.before].all(event, event == null ||
          event.?source.?component.orValue("") == "verbshare" && event.?source.?host.orValue("") == variables.node &&
          (event.involvedObject.kind == "Pod" ||
           event.involvedObject.kind == "Node" && event.involvedObject.name == variables.node))
    - message: verbshare-kube may change only the condition VerbshareProblem of its own node
      reason: Forbidden
      expression: >-
        variables.event || request.name == variables.node &&
          ["metadata", "status"].all(part, [variables.after, variables.before].all(node, node[part].all(field,
            field in ["managedFields", "conditions"] ||
            field in variables.after[part] && field in variables.before[part] &&
              variables.after[part][field] == variables.before[part][field]))) &&
          variables.after.status.conditions.filter(each, each.type != "VerbshareProblem") ==
            variables.before.status.conditions.filter(each, each.type != "VerbshareProblem")
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: {{ $name | quote }}
  validationActions: [Deny]
{{- end }}
{{- end }}
