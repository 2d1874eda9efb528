# Runs the tests, type-checks the client for other systems, and builds what a release has.
# It publishes nothing: the files stay with the run.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.command }}
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, make type-check, make release]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      # The sandbox's tests make namespaces.
      options: --init --privileged
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory "$PWD"
      - if: matrix.command == 'make type-check'
        run: rustup target add aarch64-apple-darwin aarch64-linux-android x86_64-unknown-linux-musl
      - if: matrix.command == 'make release'
        run: rustup target add aarch64-unknown-linux-gnu armv7-unknown-linux-gnueabihf x86_64-pc-windows-gnu
      - run: ${{ matrix.command }}
      - if: matrix.command == 'make release'
        uses: actions/upload-artifact@v4
        with:
          name: ferricl
          path: target/artefacts
          if-no-files-found: error
