# Holds a lease and keeps moving data, as a long-running service does. It is a Deployment because a
# reboot fails the node's pods that use any device plugin, and only a controller replaces them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: service
spec:
  replicas: 1
  selector:
    matchLabels: {app: service}
  template:
    metadata:
      labels: {app: service}
    spec:
      containers:
        - name: main
          image: localhost/verbshare:0.2.0
          command: [verbshare-hello, --hold]
          resources:
            limits:
              rdma/mlx5-td: 2
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
