devices:
- linkType: ether
