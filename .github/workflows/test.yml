---
name: test

"on":
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # The last is the default. The others run the oldest and the newest ansible-core.
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.10
            3.12
            3.11
      - name: Run make test as root, which the test hosts need
        run: sudo env "PATH=$PATH" CI=true PYTHON=python3 make test
