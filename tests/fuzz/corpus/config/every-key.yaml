version: v1
resourcePrefix: example.com
pools:
- resourceName: roce
  selectors:
    vendors: ["15b3"]
    deviceIDs: ["1021", 0x101D]
    drivers: [mlx5_core]
    ifNames: [bond0]
    linkTypes: [ether]
    pciAddresses: ["0000:3b:00.0", "af:00.1"]
    pfNames: ["p0#0-63,70"]
    functionTypes: [pf, vf, sf]
  api: devicePlugin
  threadDomains: 64
  vars: auto
  bundle: {name: hca, count: 63, threadDomains: 8, vars: 1}
  preload: true
  memlock: 256Mi
  placement: perDevice
  overUse: evict
  rdmaCM: true
  deviceNode: real
  requirePortActive: false
  numaHints: false
  container:
    env: {A: b}
    mounts:
    - {hostPath: /opt/a, containerPath: /a, readOnly: true}
- {resourceName: claimed, api: dra}
