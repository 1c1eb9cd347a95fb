name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: >-
          sudo apt-get update && sudo apt-get install -y --no-install-recommends
          texlive-xetex lmodern poppler-utils fonts-noto-cjk
      - run: ./run lint
      - run: ./run test
      - if: github.event_name == 'schedule'
        run: ./run slow
