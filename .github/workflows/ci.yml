name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    container:
      image: rust:1.95-bookworm
      # The tests use ptrace, eBPF, cgroups and namespaces, and need an init that reaps orphans.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory '*'
      - run: rustup component add clippy rustfmt rust-src
      - run: bash .ci/run
      - run: bash .ci/run dist install ebpf vm advisories
      - uses: actions/upload-artifact@v4
        with:
          name: probe
          path: |
            target/dist/*.tar.gz
            target/dist/*.deb
