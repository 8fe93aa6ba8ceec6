version: v1
pools:
- resourceName: mlx5
  threadDomains: 4
  vars: 1
  placement: spread
  container:
    env: {GREETING: hello}
    mounts: [{hostPath: /opt/data, containerPath: /data, readOnly: true}]
