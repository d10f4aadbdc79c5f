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
  time-limit:
    description: >-
      On a GitHub-hosted runner, the minutes after which syncer stops, so that there is time to save
      the compiler cache before the job is killed
    default: "330"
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
        # Outside /opt/hostedtoolcache, as on a self-hosted runner, it cannot find its own library.
        export LD_LIBRARY_PATH=${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        "$PYTHON" -m venv "$RUNNER_TEMP/syncer-venv"
        "$RUNNER_TEMP/syncer-venv/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
    # A cache is never changed, so each run saves a new one and restores the newest.
    - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/syncer-cache/syncer
        key: syncer-upstream-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: syncer-upstream-
    - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/syncer-cache/compiler
        key: syncer-compiler-${{ runner.os }}-${{ runner.arch }}-none
        restore-keys: syncer-compiler-${{ runner.os }}-${{ runner.arch }}-
    - id: run
      name: Run syncer
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        GIT_COMMITTER_NAME: ${{ inputs.committer-name }}
        GIT_COMMITTER_EMAIL: ${{ inputs.committer-email }}
        XDG_CACHE_HOME: ${{ runner.temp }}/syncer-cache
        PYTHON_PATH: ${{ steps.python.outputs.python-path }}
        REFS: ${{ inputs.refs }}
        MODE: ${{ inputs.mode }}
        CONFIG: ${{ inputs.config }}
        TIME_LIMIT: ${{ inputs.time-limit }}
      run: |
        report=$RUNNER_TEMP/syncer-report.json
        options=(--report "$report" --markdown "$GITHUB_STEP_SUMMARY" --outputs "$GITHUB_OUTPUT")
        [ -z "$MODE" ] || options+=("--mode=$MODE")
        [ -z "$CONFIG" ] || options+=("--config=$CONFIG")
        [ -z "${REFS//[[:space:],]/}" ] || options+=(-- "$REFS")
        # With upstream's, the newest caches stay well within GitHub's 10 GB for a repository.
        cache=$XDG_CACHE_HOME/compiler
        export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_MAXSIZE=${CCACHE_MAXSIZE:-2G}
        export SCCACHE_DIR=${SCCACHE_DIR:-$cache/sccache} SCCACHE_CACHE_SIZE=${SCCACHE_CACHE_SIZE:-2G}
        mkdir -p "$cache"
        objects() { find "$cache" -type f ! -name stats | sort | cksum; }
        before=$(objects)
        # syncer takes this directory out of the path again for the programs that it starts.
        lib=${PYTHON_PATH%/bin/*}/lib
        unset PYTHON_PATH
        # A hosted runner is taken away after six hours, and then runs no step that saves a cache.
        limit=()
        if [ "${RUNNER_ENVIRONMENT-}" = github-hosted ] && command -v timeout > /dev/null; then
          limit=(timeout --foreground --kill-after=60 "${TIME_LIMIT}m")
        fi
        status=0
        SYNCER_PYTHON_LIB=$lib LD_LIBRARY_PATH=$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
          "${limit[@]}" "$RUNNER_TEMP/syncer-venv/bin/syncer" run "${options[@]}" || status=$?
        if [ "$status" = 124 ]; then
          echo "Stopped at the time limit. The next run goes on from the compiler cache." |
            tee -a "$GITHUB_STEP_SUMMARY"
        fi
        [ "$(objects)" != "$before" ] || echo compiled=nothing >> "$GITHUB_OUTPUT"
        printf 'report=%s\nstatus=%s\n' "$report" "$status" >> "$GITHUB_OUTPUT"
        exit "$status"
    # Also after a conflict, which fails the step.
    - if: ${{ !cancelled() }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/syncer-cache/syncer
        key: syncer-upstream-${{ github.run_id }}-${{ github.run_attempt }}
    # Also after a time limit, so that the next run goes on from there.
    - if: ${{ always() && steps.run.outcome != 'skipped' && steps.run.outputs.compiled != 'nothing' }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/syncer-cache/compiler
        key: syncer-compiler-${{ runner.os }}-${{ runner.arch }}-${{ github.run_id }}-${{ github.run_attempt }}
