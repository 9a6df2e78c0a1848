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
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    container:
      image: debian:12
      # The lab makes network and mount namespaces, which needs --privileged. --init reaps orphaned processes.
      options: --privileged --init
    steps:
      # The image is smaller than a standard Debian system. Without git, the next step would fetch no history.
      - name: Install the standard system utilities
        env:
          DEBIAN_FRONTEND: noninteractive
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends ca-certificates git python3 '?priority(important)' '?priority(standard)'
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # tests/system/test_upgrade.py installs an earlier commit
          persist-credentials: false
      - run: .ci/run
