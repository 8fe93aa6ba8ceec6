# GIDs 0 and 1 are the node's. The loopback address stands for a pod's own, since every network
# namespace has it.
devices:
- linkType: ether
  gids: ['fe80::1 v2', 203.0.113.77 v2, 127.0.0.1 v1]
