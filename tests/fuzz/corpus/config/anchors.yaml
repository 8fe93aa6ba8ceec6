pools:
- &first
  resourceName: a  # a comment
  selectors: {linkTypes: infiniband}
- <<: *first
  resourceName: b
  vars: 0
