# The config of the Mellanox shared plugin, as a cluster has it before the move.
apiVersion: v1
kind: ConfigMap
metadata:
  name: rdma-devices
  namespace: kube-system
data:
  config.json: |
    {
      "periodicUpdateInterval": 300,
      "configList": [{
        "resourceName": "hca_shared_devices_a",
        "rdmaHcaMax": 63,
        "selectors": {"vendors": ["15b3"]}
      }]
    }
