{{- include "verbshare.addNewDefaults" . }}
{{- $state := .Values.paths.state }}
{{- $simulated := .Values.simulator.enabled }}
{{- /* It orders a node's two pods during a roll. The DaemonSet controller sets the label. */}}
{{- $generation := `{fieldRef: {fieldPath: "metadata.labels['pod-template-generation']"}}` }}
{{- with and (not .Values.kube.enabled) (include "verbshare.poolsWith" (list . "overUse" "evict")) }}
  {{- fail (printf "pool %s has overUse: evict, and only the kube container evicts; set kube.enabled=true, or overUse: report" .) }}
{{- end }}
{{- with and (not .Values.dra.enabled) (include "verbshare.poolsWith" (list . "api" "dra")) }}
  {{- fail (printf "pool %s has api: dra, and only the DRA driver offers it; set dra.enabled=true, or api: devicePlugin" .) }}
{{- end }}
{{- $draDirs := dict }}
{{- if .Values.dra.enabled }}
  {{- $draDirs = dict "cdi" .Values.paths.cdi "plugin-registry" (include "verbshare.pluginRegistry" .) }}
{{- end }}
{{- range $group := include "verbshare.groups" . | fromJsonArray }}
{{- with $ }}
{{- $selector := set (include "verbshare.nodeLabels" . | fromYaml) "app.kubernetes.io/instance" $group.instance }}
{{- /* The agent's own directories, each with a flag of its name. */}}
{{- $agentDirs := include "verbshare.hookDirs" (list . $group.config) | fromYaml }}
{{- if .Values.nodeFeatures.enabled }}
  {{- $_ := set $agentDirs "node-features" .Values.paths.nodeFeatures }}
{{- end }}
{{- $annotations := dict "checksum/config" (include "verbshare.config" (list . $group.config) | sha256sum) }}
{{- $_ := set $annotations "kubectl.kubernetes.io/default-container" "agent" }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "verbshare.metadata" (list . $group.suffix dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  updateStrategy:
    {{- include "verbshare.updateStrategy" . | nindent 4 }}
  {{- with .Values.minReadySeconds }}
  minReadySeconds: {{ int . }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- merge dict $selector (.Values.podLabels | default dict) (.Values.commonLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- merge $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      {{- include "verbshare.podSettings" (list . $group.affinity) | nindent 6 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: agent
          {{- include "verbshare.image" . | nindent 10 }}
          command:
            - verbshare-agent
            - --take-over
            - --config=/etc/verbshare/config.yaml
            - --config-copy=/run/config-copy/config.yaml
            - --state-dir={{ $state }}
            {{- if not $simulated }}
            - --sysfs=/host/sys
            - --device-dir=/host/dev/infiniband
            {{- end }}
            {{- range $name, $path := $agentDirs }}
            - --{{ $name }}-dir={{ $path }}
            {{- end }}
            - --log-level={{ .Values.agent.logLevel }}
            - --log-format={{ .Values.logFormat }}
          env:
            - {name: VERBSHARE_GENERATION, valueFrom: {{ $generation }}}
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
            - {name: config-copy, mountPath: /run/config-copy}
            # At the host's path, because the kubelet is given paths in it.
            - {name: state, mountPath: {{ $state }}}
            {{- range $name, $path := $agentDirs }}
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
            - --take-over
            - --state-dir={{ $state }}
            - --device-plugin-dir=/var/lib/kubelet/device-plugins
            - --pod-resources-socket=/var/lib/kubelet/pod-resources/kubelet.sock
            - --metrics-address=:{{ .Values.metrics.port }}
            - --log-level={{ .Values.plugin.logLevel }}
            - --log-format={{ .Values.logFormat }}
          env:
            - {name: VERBSHARE_GENERATION, valueFrom: {{ $generation }}}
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
          {{- /* A roll deletes an old pod that is not ready, so a short stall must not make it so. */}}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 8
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
          configMap: {name: {{ print (include "verbshare.fullname" .) $group.suffix | quote }}}
        # An upgrade changes the ConfigMap under the old pods, whose agents may have to start or serve again.
        - name: config-copy
          emptyDir: {}
        - name: state
          hostPath: {path: {{ $state }}, type: DirectoryOrCreate}
        {{- range $name, $path := merge dict $agentDirs $draDirs }}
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
{{- end }}
{{- end }}
