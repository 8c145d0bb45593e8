name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the gate reads the base revision
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - uses: actions/cache@v4
        with:
          path: ~/.cache/socialrec/wheels # the torch-scatter build
          key: wheels-${{ runner.os }}-${{ hashFiles('.python-version', 'requirements/pins.txt') }}
          restore-keys: wheels-${{ runner.os }}-
      # The script appends the metrics diff to the run's summary.
      - run: bash .ci/run
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
