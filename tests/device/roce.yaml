# A RoCE port whose GID 0 is empty, as a pod with a secondary network sees it.
devices:
- linkType: ether
  gids: [empty, empty, 192.0.2.1 v1, 192.0.2.1 v2]
