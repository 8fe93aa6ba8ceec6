# Claims a GPU, and four thread domains on a NIC under the same PCIe root. Put your GPU driver's class
# in place of gpu.example.com. That driver must publish the standard attribute below.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dra-near-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
        - name: nic
          exactly:
            deviceClassName: verbshare
            capacity:
              requests: {threadDomains: 4}
      constraints:
        - requests: [gpu, nic]
          matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: batch/v1
kind: Job
metadata:
  name: dra-near-gpu
spec:
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: devices, resourceClaimTemplateName: dra-near-gpu}
      containers:
        - name: main
          image: localhost/verbshare:0.2.0
          command: [verbshare-hello]
          resources:
            claims: [{name: devices}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
