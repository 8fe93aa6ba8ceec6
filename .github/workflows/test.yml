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
      # The tests make namespaces and a Kubernetes, whose state cannot be on the container's overlayfs.
      options: --init --privileged --cgroupns=host --tmpfs /tmp:exec,dev,suid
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
          # With no systemd, only the root cgroup can hand controllers down to the cluster.
          echo $$ >/sys/fs/cgroup/cgroup.procs
          .ci/run
