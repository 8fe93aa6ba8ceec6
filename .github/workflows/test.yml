name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: buildpack-deps:bookworm-scm
      # The tests make namespaces and a one-node Kubernetes.
      options: --init --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Test
        run: |
          git config --global --add safe.directory "$PWD"
          .ci/run
