# Runs one rank here and one in the worker. They have no way to each other but UCX over RDMA.
apiVersion: v1
kind: Pod
metadata:
  name: launcher
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: localhost/mpi:local
      command: [mpirun, --host, "localhost,$WORKER", --bind-to, none, mpi-exchange, "$MIB"]
      env:
        - {name: OMPI_MCA_pml, value: ucx}
        - {name: OMPI_MCA_btl, value: self}
        - {name: OMPI_MCA_mpi_yield_when_idle, value: "1"}
        - {name: OMPI_MCA_mca_base_env_list, value: "UCX_TLS=rc;UCX_IB_RX_QUEUE_LEN=64;UCX_IB_RX_BUFS_GROW=32;UCX_IB_TX_BUFS_GROW=32"}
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
