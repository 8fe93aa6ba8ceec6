# Moves data once on each of four thread domains, and maps a VAR. It meets the restricted profile.
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: hello
          image: localhost/verbshare:0.2.0
          command: [verbshare-hello]
          resources:
            limits:
              rdma/mlx5-td: 4
              rdma/mlx5-var: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
