# Rendered from charts/verbshare by deploy/render-manifests.
apiVersion: v1
kind: Namespace
metadata:
  name: verbshare
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "verbshare"
  namespace: "verbshare"
  labels:
    app.kubernetes.io/instance: verbshare
    app.kubernetes.io/name: verbshare
    app.kubernetes.io/version: 0.2.0
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: "verbshare"
  namespace: "verbshare"
  labels:
    app.kubernetes.io/instance: verbshare
    app.kubernetes.io/name: verbshare
    app.kubernetes.io/version: 0.2.0
data:
  config.yaml: |
    version: v1
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: "verbshare"
  namespace: "verbshare"
  labels:
    app.kubernetes.io/instance: verbshare
    app.kubernetes.io/name: verbshare
    app.kubernetes.io/version: 0.2.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: node
      app.kubernetes.io/instance: verbshare
      app.kubernetes.io/name: verbshare
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/component: node
        app.kubernetes.io/instance: verbshare
        app.kubernetes.io/name: verbshare
      annotations:
        kubectl.kubernetes.io/default-container: agent
    spec:
      serviceAccountName: "verbshare"
      serviceAccount: "verbshare"
      automountServiceAccountToken: false
      enableServiceLinks: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: network.nvidia.com/operator.mofed.wait
                operator: NotIn
                values:
                - "true"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - effect: NoSchedule
        operator: Exists
      priorityClassName: "system-node-critical"
      containers:
        - name: agent
          image: "localhost/verbshare:0.2.0"
          imagePullPolicy: IfNotPresent
          command:
            - verbshare-agent
            - --take-over
            - --config=/etc/verbshare/config.yaml
            - --config-copy=/run/config-copy/config.yaml
            - --state-dir=/var/lib/verbshare
            - --sysfs=/host/sys
            - --device-dir=/host/dev/infiniband
            - --log-level=info
            - --log-format=text
          env:
            - {name: VERBSHARE_GENERATION, valueFrom: {fieldRef: {fieldPath: "metadata.labels['pod-template-generation']"}}}
            # For verbsharectl.
            - {name: VERBSHARE_STATE_DIR, value: /var/lib/verbshare}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
            runAsGroup: 0
            runAsUser: 0
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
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
            - {name: state, mountPath: /var/lib/verbshare}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            # All of /dev, because /dev/infiniband comes and goes with the driver.
            - {name: dev, mountPath: /host/dev, readOnly: true}
        - name: plugin
          image: "localhost/verbshare:0.2.0"
          imagePullPolicy: IfNotPresent
          command:
            - verbshare-plugin
            - --take-over
            - --state-dir=/var/lib/verbshare
            - --device-plugin-dir=/var/lib/kubelet/device-plugins
            - --pod-resources-socket=/var/lib/kubelet/pod-resources/kubelet.sock
            - --metrics-address=:9477
            - --log-level=info
            - --log-format=text
          env:
            - {name: VERBSHARE_GENERATION, valueFrom: {fieldRef: {fieldPath: "metadata.labels['pod-template-generation']"}}}
          ports:
            - {name: metrics, containerPort: 9477}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 0
            runAsUser: 0
            seccompProfile:
              type: RuntimeDefault
          resources:
            requests:
              cpu: 100m
              memory: 32Mi
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 8
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: state, mountPath: /var/lib/verbshare}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            # The directory, because the kubelet makes a new socket when it restarts.
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
      volumes:
        - name: config
          configMap: {name: "verbshare"}
        # An upgrade changes the ConfigMap under the old pods, whose agents may have to start or serve again.
        - name: config-copy
          emptyDir: {}
        - name: state
          hostPath: {path: /var/lib/verbshare, type: DirectoryOrCreate}
        - name: device-plugins
          hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}
        # Only the pods' names depend on it, so a wrong path must not stop the plugin.
        - name: pod-resources
          hostPath: {path: /var/lib/kubelet/pod-resources, type: DirectoryOrCreate}
        - name: sys
          hostPath: {path: /sys, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
