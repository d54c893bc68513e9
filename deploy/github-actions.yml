# Copy to .github/workflows/watchd.yml, and put your copy of watchd in place of your/watchd, twice.
# The nightly job needs goldens in the repository: run `watchd trigger` on a pushed commit, then
# `watchd baseline export`, and commit baselines/.
name: watchd

on:
  pull_request:
  schedule:
    - cron: "0 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  # watchd is not on PyPI: give a git URL, or a path in this repository.
  WATCHD_SOURCE: git+https://github.com/your/watchd.git@main

defaults:
  run:
    shell: bash

jobs:
  compare:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      pull-requests: write
    concurrency:
      group: watchd-${{ github.ref }}
      cancel-in-progress: true
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # HEAD is the merge of the pull request, and its first parent is the base
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Install here what the studies import.
      - uses: your/watchd/deploy/action@main
        id: watchd
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.watchd.outputs.junit }}
        with:
          name: watchd-junit
          path: ${{ steps.watchd.outputs.junit }}

  # A fresh runner remembers no findings, so one that is still open is announced every night.
  nightly:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # goldens are rebuilt from their commits
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install "$WATCHD_SOURCE" # and what the studies import
      - name: Rebuild the goldens
        # Status 1 is a golden that no longer gives its bits. The run reports that, with the cause.
        run: watchd baseline import || [ $? -eq 1 ]
      - name: Measure
        env:
          SLACK_WEBHOOK_URL: ${{ secrets.SLACK_WEBHOOK_URL }}
        run: watchd trigger --profile full --junit "$RUNNER_TEMP/watchd.xml"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: watchd-site
          path: .watchd/site
          include-hidden-files: true
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: watchd-junit
          path: ${{ runner.temp }}/watchd.xml
