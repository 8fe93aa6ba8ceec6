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
  {{- if .Values.dra.enabled }}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, patch, delete]}
  {{- end }}
  {{- if include "verbshare.poolsWith" (list . "overUse" "evict") }}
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
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices]}
  matchConditions:
    - name: verbshare
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("no node")
    - {name: resource, expression: request.resource.resource}
    - {name: after, expression: dyn(object)}
    - {name: before, expression: dyn(oldObject)}
    # A slice is named NODE-verbshare-DEVICE. A node's name over 160 characters is cut, and gets a hash.
    - {name: nodeInName, expression: 'variables.after.metadata.name.find("^.*-verbshare-nic-")'}
  validations:
    - message: verbshare-kube may write only its own node's Events, about that node or a pod
      reason: Forbidden
      expression: >-
        variables.resource != "events" || [variables.after, variables.before].all(event, event == null ||
          event.?source.?component.orValue("") == "verbshare" && event.?source.?host.orValue("") == variables.node &&
          (event.involvedObject.kind == "Pod" ||
           event.involvedObject.kind == "Node" && event.involvedObject.name == variables.node))
    - message: verbshare-kube may change only the condition VerbshareProblem of its own node
      reason: Forbidden
      expression: >-
        variables.resource != "nodes" || request.name == variables.node &&
          ["metadata", "status"].all(part, [variables.after, variables.before].all(node, node[part].all(field,
            field in ["managedFields", "conditions"] ||
            field in variables.after[part] && field in variables.before[part] &&
              variables.after[part][field] == variables.before[part][field]))) &&
          variables.after.status.conditions.filter(each, each.type != "VerbshareProblem") ==
            variables.before.status.conditions.filter(each, each.type != "VerbshareProblem")
    - message: verbshare-kube may write only its own node's ResourceSlices of the driver verbshare
      reason: Forbidden
      expression: >-
        variables.resource != "resourceslices" || [variables.after, variables.before].all(slice, slice == null ||
          slice.spec.driver == "verbshare" && slice.spec.?nodeName.orValue("") == variables.node)
    # With another node's name for a slice or a pool, it could keep that node's NIC from the scheduler.
    - message: verbshare-kube may name a ResourceSlice and its pool only after its own node
      reason: Forbidden
      expression: >-
        variables.resource != "resourceslices" || variables.after == null ||
          variables.after.spec.pool.name == variables.after.metadata.name &&
          (size(variables.node) <= 160 ? variables.nodeInName == variables.node + "-verbshare-nic-" :
           variables.nodeInName.startsWith(variables.node.substring(0, 160).find("^.*[^-.]") + "-"))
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
