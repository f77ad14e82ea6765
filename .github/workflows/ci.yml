# Everything that is checked is in .ci/run, so that it can be run anywhere.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    # .ci/run installs Debian 12's packages, among them LLVM 19 and 22, and needs Python 3.11.
    container: python:3.11-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - name: Trust the checkout, which belongs to another user than the container's
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Install micromamba, without which the tests on AMD's own HIP are skipped
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: .ci/run
