{{- include "verbshare.addNewDefaults" . }}
{{- if .Values.dra.enabled }}
{{- $version := .Capabilities.KubeVersion.Version }}
{{- if not (and (semverCompare ">=1.34-0" $version) (.Capabilities.APIVersions.Has "resource.k8s.io/v1")) }}
  {{- fail (printf "dra.enabled needs Kubernetes 1.34 or later with resource.k8s.io/v1, which this cluster (%s) lacks; use api: devicePlugin, or give `helm template` --kube-version and --api-versions" $version) }}
{{- end }}
{{- if .Values.dra.createDeviceClass -}}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: verbshare
  labels:
    {{- include "verbshare.labels" . | nindent 4 }}
spec:
  selectors:
    - cel: {expression: device.driver == "verbshare"}
{{- end }}
{{- end }}
