# Runs a verbs program that knows nothing of verbshare, with no change to its image or command. One
# bundle is pages on every NIC of the pool. The pool needs `bundle: {}`: see docs/install.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: bundle
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: localhost/verbs:local
          command: [ibv_devinfo]
          resources:
            limits:
              rdma/mlx5: 1
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
