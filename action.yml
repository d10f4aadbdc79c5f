name: syncer
description: Pick the upstream LLVM changes that a fork tracks, validate them, and publish them

inputs:
  token:
    description: Writes contents, pull requests, issues, statuses and Actions in the fork
    default: ${{ github.token }}
  refs:
    description: Upstream PRs or commits to pick in one branch, instead of the tracked ones
    default: ""
  mode:
    description: How far to go (report, branch, draft or pr). The default is the config's
    default: ""
  config:
    description: The config, if it is not syncer.toml
    default: ""
  working-directory:
    description: The fork's checkout
    default: .
  committer-name:
    description: Who commits the picks
    default: github-actions[bot]
  committer-email:
    description: Their address
    default: 41898282+github-actions[bot]@users.noreply.github.com

outputs:
  changed:
    description: true if the run wrote anything
    value: ${{ steps.run.outputs.changed }}
  branches:
    description: A JSON list of the branches that are out
    value: ${{ steps.run.outputs.branches }}
  pull-requests:
    description: A JSON list of their PRs' numbers
    value: ${{ steps.run.outputs.pull-requests }}
  attention:
    description: A JSON list of the branches that need a person
    value: ${{ steps.run.outputs.attention }}
  report:
    description: The path of the JSON report
    value: ${{ steps.run.outputs.report }}
  status:
    description: syncer's exit status
    value: ${{ steps.run.outputs.status }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install syncer
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        PIP_CONSTRAINT: ${{ github.action_path }}/constraints.txt
        PIP_BUILD_CONSTRAINT: ${{ github.action_path }}/constraints.txt
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/syncer-venv"
        "$RUNNER_TEMP/syncer-venv/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
    # A cache is never changed, so each run saves a new one and restores the newest.
    - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/syncer-cache/syncer
        key: syncer-upstream-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: syncer-upstream-
    - id: run
      name: Run syncer
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        GIT_COMMITTER_NAME: ${{ inputs.committer-name }}
        GIT_COMMITTER_EMAIL: ${{ inputs.committer-email }}
        XDG_CACHE_HOME: ${{ runner.temp }}/syncer-cache
        REFS: ${{ inputs.refs }}
        MODE: ${{ inputs.mode }}
        CONFIG: ${{ inputs.config }}
      run: |
        report=$RUNNER_TEMP/syncer-report.json
        options=(--report "$report" --markdown "$GITHUB_STEP_SUMMARY" --outputs "$GITHUB_OUTPUT")
        [ -z "$MODE" ] || options+=("--mode=$MODE")
        [ -z "$CONFIG" ] || options+=("--config=$CONFIG")
        [ -z "${REFS//[[:space:],]/}" ] || options+=(-- "$REFS")
        status=0
        "$RUNNER_TEMP/syncer-venv/bin/syncer" run "${options[@]}" || status=$?
        printf 'report=%s\nstatus=%s\n' "$report" "$status" >> "$GITHUB_OUTPUT"
        exit "$status"
    # Also after a conflict, which fails the step.
    - if: ${{ !cancelled() }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/syncer-cache/syncer
        key: syncer-upstream-${{ github.run_id }}-${{ github.run_attempt }}
