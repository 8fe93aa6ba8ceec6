apiVersion: v2
name: verbshare
description: Schedulable mlx5 thread domains and VAR pages for Kubernetes
type: application
version: 0.2.0
appVersion: 0.2.0
# The first with a surge for DaemonSets.
kubeVersion: ">=1.22.0-0"
keywords: [rdma, mlx5, device-plugin]
annotations:
  artifacthub.io/license: Apache-2.0
