# Runs a verbs program that knows nothing of verbshare on TD units, where bundle.yaml takes a bundle.
# The launcher is mounted with the grant, so the image needs only rdma-core and the program.
apiVersion: batch/v1
kind: Job
metadata:
  name: unmodified
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          # Any image with ibv_devinfo: see docs/getting-started.md.
          image: localhost/workload:local
          command: [/run/verbshare/bin/verbshare, exec, --, ibv_devinfo]
          resources:
            limits:
              rdma/mlx5-td: 2
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
