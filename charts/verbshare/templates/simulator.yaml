{{- if .Values.simulator.enabled }}
{{- $dir := include "verbshare.simulatorDir" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "verbshare.metadata" (list . "-simulator" dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "verbshare.simulatorLabels" . | nindent 6 }}
  # Restarting the simulator is pulling the NICs out, so an upgrade leaves it alone.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        {{- merge (include "verbshare.simulatorLabels" . | fromYaml) (.Values.podLabels | default dict) (.Values.commonLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.simulator.topology }}
      # Not in a ConfigMap, which would change under a pod that an upgrade leaves alone.
      annotations:
        verbshare/topology: {{ toYaml . | quote }}
      {{- end }}
    spec:
      {{- include "verbshare.podSettings" (list . .Values.affinity) | nindent 6 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: simulator
          {{- include "verbshare.image" . | nindent 10 }}
          command:
            - verbshare-sim
            - serve
            - --dir={{ $dir }}
            {{- if .Values.simulator.topology }}
            - --topology=/etc/verbshare/topology.yaml
            {{- else }}
            - --devices={{ .Values.simulator.devices }}
            {{- end }}
            - --uars={{ .Values.simulator.uars }}
            - --vars={{ .Values.simulator.vars }}
          securityContext:
            {{- toYaml .Values.plugin.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: simulator, mountPath: {{ $dir }}}
            {{- if .Values.simulator.topology }}
            - {name: topology, mountPath: /etc/verbshare, readOnly: true}
            {{- end }}
      volumes:
        {{- if .Values.simulator.topology }}
        - name: topology
          downwardAPI:
            items:
              - {path: topology.yaml, fieldRef: {fieldPath: "metadata.annotations['verbshare/topology']"}}
        {{- end }}
        - name: simulator
          hostPath: {path: {{ $dir }}, type: DirectoryOrCreate}
{{- end }}
