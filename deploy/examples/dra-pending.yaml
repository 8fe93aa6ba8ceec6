# Five pods each claim 20 thread domains. With `threadDomains: 32` in the pool, a NIC has room for one,
# and a request is never split. So on four NICs one pod stays Pending, and runs once you delete another.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dra-pending
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: verbshare
            capacity:
              requests: {threadDomains: 20}
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: {name: dra-pending-1}
    spec: &spec
      restartPolicy: Never
      resourceClaims:
        - {name: rdma, resourceClaimTemplateName: dra-pending}
      containers:
        - name: main
          image: localhost/verbshare:0.2.0
          command: [verbshare-hello, --hold]
          resources:
            claims: [{name: rdma}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
  - {apiVersion: v1, kind: Pod, metadata: {name: dra-pending-2}, spec: *spec}
  - {apiVersion: v1, kind: Pod, metadata: {name: dra-pending-3}, spec: *spec}
  - {apiVersion: v1, kind: Pod, metadata: {name: dra-pending-4}, spec: *spec}
  - {apiVersion: v1, kind: Pod, metadata: {name: dra-pending-5}, spec: *spec}
