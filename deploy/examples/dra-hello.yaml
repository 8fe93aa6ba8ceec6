# Claims eight thread domains and a VAR, which are always on one NIC, and moves data once on each.
# The pool needs `api: dra`: see docs/dra.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dra-hello
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: verbshare
            capacity:
              requests: {threadDomains: 8, vars: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: dra-hello
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: rdma, resourceClaimTemplateName: dra-hello}
      containers:
        - name: main
          image: localhost/verbshare:0.2.0
          command: [verbshare-hello]
          resources:
            claims: [{name: rdma}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
