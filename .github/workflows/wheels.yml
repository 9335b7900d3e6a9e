name: Wheels

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Zig builds both distributions for every system on this one.
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: make wheels
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: dist/*.whl

  # Synthetic inputs, and the answers that the checkout gives for them.
  expected:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: make setup
      - run: PYTHONPATH=tests .venv/bin/python -m support.journey_inputs journey/inputs
      - run: .venv/bin/python tests/support/journey.py journey/inputs journey/expected.json
      - run: cp tests/support/journey.py requirements.txt journey
      - uses: actions/upload-artifact@v4
        with:
          name: journey
          path: journey

  smoke:
    needs: [build, expected]
    strategy:
      fail-fast: false
      matrix:
        include:
          - {system: windows-2025, platform: win_amd64}
          - {system: macos-15, platform: macosx_11_0_arm64}
          - {system: macos-15-intel, platform: macosx_11_0_x86_64}
          - {system: ubuntu-22.04, platform: manylinux_2_17_x86_64}
          - {system: ubuntu-22.04-arm, platform: manylinux_2_17_aarch64}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 20
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: A donor's install
        run: |
          python -m pip install --constraint requirements.txt hushcount_donor-*-${{ matrix.platform }}.whl
          python -m hushcount collect join inputs/networks.lock --board host --to mine.parquet --sex F --age 35 --yes --home me
          python -m hushcount collect sync inputs/mine.xlsx --home me
          python -m pip uninstall --yes hushcount-donor
      - name: The full install
        run: |
          python -m pip install --constraint requirements.txt hushcount-*-${{ matrix.platform }}.whl
          python journey.py inputs answers.json expected.json
