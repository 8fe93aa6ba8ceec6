{{- include "verbshare.addNewDefaults" . }}
{{- if .Values.dra.enabled }}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- if not (and (semverCompare ">=1.34-0" $version) (.Capabilities.APIVersions.Has "resource.k8s.io/v1")) }}
  {{- fail (printf "dra.enabled needs Kubernetes 1.34 or later with resource.k8s.io/v1, which this cluster (%s) lacks; use api: devicePlugin, or give `helm template` --kube-version and --api-versions" $version) }}
{{- end }}
{{- if .Values.dra.createDeviceClass }}
{{- $metadata := dict "name" "verbshare" "labels" (include "verbshare.labels" . | fromYaml) | toYaml -}}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  {{- $metadata | nindent 2 }}
spec:
  selectors:
    - cel: {expression: device.driver == "verbshare"}
{{- if semverCompare "<1.35-0" $version }}
---
# The scheduler of 1.34 looks for a request's second device at the second place of its slice, and
# panics if the slice has only one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [resourceclaims, resourceclaimtemplates]}
  variables:
    - {name: claim, expression: 'dyn(object).spec.?spec.orValue(dyn(object).spec)'}
  validations:
    - message: >-
        the scheduler of Kubernetes 1.34 cannot give one request several NICs; write a request for each,
        with a count of 1, or upgrade Kubernetes and then verbshare's release
      expression: >-
        variables.claim.?devices.?requests.orValue([]).all(each,
          (has(each.exactly) ? [each.exactly] : each.?firstAvailable.orValue([])).all(choice,
            choice.deviceClassName != "verbshare" || choice.allocationMode == "ExactCount" && choice.count == 1))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: verbshare
  validationActions: [Deny]
{{- end }}
{{- end }}
{{- end }}
