configList:
- resourceName: a
  rdmaHcaMax: 63
pools:
- selector: {deviceId: 1}
  vars: -1
  vars: 2
