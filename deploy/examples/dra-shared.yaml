# Two containers name one claim, so they have one context and one PD. The writer fills the owner's
# buffer by RDMA. Each can reach all that the other makes there: see docs/security.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dra-shared
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: verbshare
            capacity:
              requests: {threadDomains: 2}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: dra-shared
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: rdma, resourceClaimTemplateName: dra-shared}
      containers:
        - name: owner
          image: localhost/verbshare:0.2.0
          command: [example-sharing, --owner]
          resources:
            claims: [{name: rdma}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
        - name: writer
          image: localhost/verbshare:0.2.0
          command: [example-sharing, --writer]
          resources:
            claims: [{name: rdma}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
