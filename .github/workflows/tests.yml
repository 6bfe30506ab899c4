# This workflow has never been run, and the tests have only been run on Linux on x86.
name: Tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # macos-latest is Apple silicon and windows-latest is x64. ale-py has no wheels for their other kinds.
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Test with only loopback
        if: runner.os == 'Linux'
        run: |
          # Ubuntu lets an ordinary user make a network namespace only with this off.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          .ci/run
      - name: Test
        if: runner.os != 'Linux'
        run: python run.py test
