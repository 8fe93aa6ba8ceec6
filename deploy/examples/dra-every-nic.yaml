# Claims two thread domains on each NIC of a node that has two, and moves data on both. Write one
# request for each NIC: the scheduler of Kubernetes 1.34 cannot do `allocationMode: All` on them.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dra-every-nic
spec:
  spec:
    devices:
      requests:
        - name: first
          exactly: &nic
            deviceClassName: verbshare
            capacity:
              requests: {threadDomains: 2}
        - name: second
          exactly: *nic
      # Without it, both could be on one NIC.
      constraints:
        - distinctAttribute: verbshare/address
---
apiVersion: batch/v1
kind: Job
metadata:
  name: dra-every-nic
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: rdma, resourceClaimTemplateName: dra-every-nic}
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
