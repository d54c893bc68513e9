# Copy to .github/workflows/watchd.yml, and set WATCHD_SOURCE.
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
  WATCHD_SOURCE: git+https://example.com/your/watchd.git@main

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
      - name: Install
        run: pip install "$WATCHD_SOURCE" # and what the studies import
      - name: Compare with the base
        run: watchd compare HEAD^1 HEAD --markdown --junit "$RUNNER_TEMP/watchd.xml" | tee "$RUNNER_TEMP/watchd.md" "$GITHUB_STEP_SUMMARY"
      - name: Comment
        # A fork's token can't write; its report is in the job's summary.
        if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          if [ -s "$RUNNER_TEMP/watchd.md" ]; then
            # All workflows comment as one user, so a mark tells which comment is watchd's.
            { echo "<!-- watchd -->"; cat "$RUNNER_TEMP/watchd.md"; } > "$RUNNER_TEMP/comment.md"
            issues="repos/$GITHUB_REPOSITORY/issues"
            ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith("<!-- watchd -->"))) | .id'
            id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours" | tail -n 1)
            if [ -n "$id" ]; then
              gh api --silent --method PATCH "$issues/comments/$id" --field "body=@$RUNNER_TEMP/comment.md"
            else
              gh api --silent --method POST "$issues/$NUMBER/comments" --field "body=@$RUNNER_TEMP/comment.md"
            fi
          fi
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: watchd-junit
          path: ${{ runner.temp }}/watchd.xml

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
