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
        {{- merge (include "verbshare.simulatorLabels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "verbshare.podSettings" . | nindent 6 }}
      containers:
        - name: simulator
          {{- include "verbshare.image" . | nindent 10 }}
          command:
            - verbshare-sim
            - serve
            - --dir={{ $dir }}
            - --devices={{ .Values.simulator.devices }}
            - --uars={{ .Values.simulator.uars }}
            - --vars={{ .Values.simulator.vars }}
          securityContext:
            {{- toYaml .Values.plugin.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: simulator, mountPath: {{ $dir }}}
      volumes:
        - name: simulator
          hostPath: {path: {{ $dir }}, type: DirectoryOrCreate}
{{- end }}
