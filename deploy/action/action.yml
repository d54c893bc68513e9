name: watchd
description: Times a pull request in turns with its base, checks the bits of its outputs, and reports in one comment.

inputs:
  base:
    description: The commit that stands in for the goldens. A pull request's checkout is a merge, whose first parent is the base.
    default: HEAD^1
  candidate:
    description: The commit under test.
    default: HEAD
  project:
    description: The folder that holds studies/.
    default: .
  options:
    description: More options of `watchd compare`, quoted as in a shell, such as `--study norm --budget 60`.
    default: ""
  install:
    description: With `false`, the watchd on the PATH is used. Otherwise this action's own is installed with pip.
    default: "true"
  comment:
    description: With `false`, only the job's summary is written.
    default: "true"
  key:
    description: Tells this job's comment from those of other jobs, as in a matrix.
    default: ${{ github.job }}
  token:
    description: "It needs `pull-requests: write`."
    default: ${{ github.token }}

outputs:
  status:
    description: The exit status of `watchd compare`.
    value: ${{ steps.compare.outputs.status }}
  report:
    description: The path of the report in Markdown.
    value: ${{ steps.compare.outputs.report }}
  junit:
    description: The path of the report in JUnit XML.
    value: ${{ steps.compare.outputs.junit }}

# Inputs reach the scripts only as variables, so none is ever run as code.
runs:
  using: composite
  steps:
    - name: Install watchd
      if: inputs.install != 'false'
      shell: bash
      run: python -m pip install --quiet "$GITHUB_ACTION_PATH/../.."

    - name: Compare
      id: compare
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        CANDIDATE: ${{ inputs.candidate }}
        PROJECT: ${{ inputs.project }}
        OPTIONS: ${{ inputs.options }}
      run: python "$GITHUB_ACTION_PATH/compare.py"

    # A step of its own, so that the studies' environment never holds the token.
    - name: Comment
      if: inputs.comment != 'false' && github.event.pull_request.number
      shell: bash
      env:
        REPORT: ${{ steps.compare.outputs.report }}
        NUMBER: ${{ github.event.pull_request.number }}
        KEY: ${{ inputs.key }}
        TOKEN: ${{ inputs.token }}
      run: python "$GITHUB_ACTION_PATH/comment.py"

    - name: Conclude
      shell: bash
      env:
        STATUS: ${{ steps.compare.outputs.status }}
      run: exit "$STATUS"
