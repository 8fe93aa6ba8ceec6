# Waits for mpirun to start a rank through ssh.
apiVersion: v1
kind: Pod
metadata:
  name: worker
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: localhost/mpi:local
      command: [/usr/bin/sshd, -D, -e]
      resources:
        limits:
          rdma/hca_shared_devices_a: 1
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: keys, mountPath: /keys}
  volumes:
    - name: keys
      secret: {secretName: ssh}
