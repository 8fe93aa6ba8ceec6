{{- include "verbshare.addNewDefaults" . }}
{{- $state := .Values.paths.state }}
{{- $simulated := .Values.simulator.enabled }}
{{- $hookDirs := include "verbshare.hookDirs" . | fromYaml }}
{{- $annotations := dict "checksum/config" (include "verbshare.config" . | sha256sum) }}
{{- $_ := set $annotations "kubectl.kubernetes.io/default-container" "agent" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "verbshare.metadata" (list . "" dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "verbshare.nodeLabels" . | nindent 6 }}
  updateStrategy:
    {{- if eq .Values.updateStrategy.type "OnDelete" }}
    type: OnDelete
    {{- else }}
    {{- toYaml .Values.updateStrategy | nindent 4 }}
    {{- end }}
  template:
    metadata:
      labels:
        {{- merge (include "verbshare.nodeLabels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- merge $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "verbshare.podSettings" . | nindent 6 }}
      serviceAccountName: {{ include "verbshare.serviceAccountName" . | quote }}
      containers:
        - name: agent
          {{- include "verbshare.image" . | nindent 10 }}
          command:
            - verbshare-agent
            - --config=/etc/verbshare/config.yaml
            - --state-dir={{ $state }}
            {{- if not $simulated }}
            - --sysfs=/host/sys
            - --device-dir=/host/dev/infiniband
            {{- end }}
            {{- range $name, $path := $hookDirs }}
            - --{{ $name }}-dir={{ $path }}
            {{- end }}
            - --log-level={{ .Values.agent.logLevel }}
            - --log-format={{ .Values.logFormat }}
          env:
            # For verbsharectl.
            - {name: VERBSHARE_STATE_DIR, value: {{ $state }}}
            {{- if $simulated }}
            {{- $env := include "verbshare.simulatorEnv" . | fromYaml }}
            {{- /* The image's own shim, because the simulator may not have started yet. */}}
            {{- $_ := set $env "LD_PRELOAD" "/usr/local/lib/libverbshare-sim.so" }}
            {{- range $name, $value := $env }}
            - {name: {{ $name }}, value: {{ $value }}}
            {{- end }}
            {{- end }}
          securityContext:
            {{- toYaml ($simulated | ternary .Values.plugin .Values.agent).securityContext | nindent 12 }}
          resources:
            {{- toYaml .Values.agent.resources | nindent 12 }}
          # A bad device does not fail this probe: a restart would not mend it.
          livenessProbe:
            exec:
              command: [verbsharectl, ping]
            periodSeconds: 30
            timeoutSeconds: 10
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/verbshare, readOnly: true}
            # At the host's path, because the kubelet is given paths in it.
            - {name: state, mountPath: {{ $state }}}
            {{- range $name, $path := $hookDirs }}
            - {name: {{ $name }}, mountPath: {{ $path }}}
            {{- end }}
            {{- if $simulated }}
            - {name: simulator, mountPath: {{ include "verbshare.simulatorDir" . }}, readOnly: true}
            - {name: simulator-nodes, mountPath: {{ include "verbshare.simulatorDir" . }}/dev, readOnly: true}
            {{- else }}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            # All of /dev, because /dev/infiniband comes and goes with the driver.
            - {name: dev, mountPath: /host/dev, readOnly: true}
            {{- end }}
        - name: plugin
          {{- include "verbshare.image" . | nindent 10 }}
          command:
            - verbshare-plugin
            - --state-dir={{ $state }}
            - --device-plugin-dir=/var/lib/kubelet/device-plugins
            - --pod-resources-socket=/var/lib/kubelet/pod-resources/kubelet.sock
            - --metrics-address=:{{ .Values.metrics.port }}
            - --log-level={{ .Values.plugin.logLevel }}
            - --log-format={{ .Values.logFormat }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
          securityContext:
            {{- toYaml .Values.plugin.securityContext | nindent 12 }}
          resources:
            {{- toYaml .Values.plugin.resources | nindent 12 }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: state, mountPath: {{ $state }}}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            # The directory, because the kubelet makes a new socket when it restarts.
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        {{- if .Values.kube.enabled }}
        {{- include "verbshare.kubeContainer" . | trim | nindent 8 }}
        {{- end }}
      volumes:
        {{- if .Values.kube.enabled }}
        {{- include "verbshare.kubeVolumes" . | trim | nindent 8 }}
        {{- end }}
        - name: config
          configMap: {name: {{ include "verbshare.fullname" . | quote }}}
        - name: state
          hostPath: {path: {{ $state }}, type: DirectoryOrCreate}
        {{- range $name, $path := $hookDirs }}
        - name: {{ $name }}
          hostPath: {path: {{ $path }}, type: DirectoryOrCreate}
        {{- end }}
        - name: device-plugins
          hostPath: {path: {{ .Values.paths.devicePlugins }}, type: Directory}
        # Only the pods' names depend on it, so a wrong path must not stop the plugin.
        - name: pod-resources
          hostPath: {path: {{ .Values.paths.podResources }}, type: DirectoryOrCreate}
        {{- if $simulated }}
        - name: simulator
          hostPath: {path: {{ include "verbshare.simulatorDir" . }}, type: DirectoryOrCreate}
        # The agent watches this for NICs, so it must be there even if the simulator starts later.
        - name: simulator-nodes
          hostPath: {path: {{ include "verbshare.simulatorDir" . }}/dev, type: DirectoryOrCreate}
        {{- else }}
        - name: sys
          hostPath: {path: /sys, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        {{- end }}
