# Validates one commit on self-hosted GPU runners. syncer starts it, and reads its reports.
#
# Label each runner with its GPU, such as gfx950. Set the repository variable SYNCER_SOURCE to
# where pip finds syncer, such as git+https://github.com/OWNER/syncer@COMMIT.
name: syncer validate
run-name: Validate ${{ inputs.commit }} ${{ inputs.ticket }}

on:
  workflow_dispatch:
    inputs:
      commit:
        description: The commit to build and test
        required: true
      gpus:
        description: A JSON list of GPUs, which are also the runners' labels
        default: '["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"]'
      shards:
        description: A JSON list of the parts that each GPU's cases are divided into
        default: '["1/1"]'
      ticket:
        description: How syncer finds this run. Leave it empty
        default: ""

permissions:
  contents: read

env:
  SYNCER_SOURCE: ${{ vars.SYNCER_SOURCE }}

jobs:
  validate:
    name: ${{ matrix.gpu }}, shard ${{ matrix.shard }}
    runs-on: [self-hosted, "${{ matrix.gpu }}"]
    timeout-minutes: 1440
    env:
      GITHUB_TOKEN: ${{ github.token }} # to fetch the fork's branch, which the commit is held against
    strategy:
      fail-fast: false
      matrix:
        gpu: ${{ fromJSON(inputs.gpus) }}
        shard: ${{ fromJSON(inputs.shards) }}
    steps:
      # The build is kept under .git, so that it is incremental from one run to the next.
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          ref: ${{ inputs.commit }}
          persist-credentials: false
      # The build keeps the runner's own Python, which has the modules that it needs.
      - id: python
        uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
          update-environment: false
      - name: Install syncer
        env:
          PYTHON: ${{ steps.python.outputs.python-path }}
        run: |
          lib=${PYTHON%/bin/*}/lib
          echo "SYNCER_PYTHON_LIB=$lib" >> "$GITHUB_ENV"
          export LD_LIBRARY_PATH=$lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
          "$PYTHON" -m venv "$RUNNER_TEMP/syncer"
          "$RUNNER_TEMP/syncer/bin/pip" install --quiet "${SYNCER_SOURCE:?is not set}"
      - name: Validate
        env:
          GPU: ${{ matrix.gpu }}
          SHARD: ${{ matrix.shard }}
          JOB: ${{ strategy.job-index }}
        # Whoever merges the reports judges the level. A second attempt runs every case again.
        run: |
          options=(--local --require compiled --arch "$GPU" --shard "$SHARD")
          [ "$GITHUB_RUN_ATTEMPT" = 1 ] || options+=(--fresh)
          # syncer takes its Python's directory out of the path again for the build.
          export LD_LIBRARY_PATH=$SYNCER_PYTHON_LIB${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
          "$RUNNER_TEMP/syncer/bin/syncer" validate "${options[@]}" \
            --report "$RUNNER_TEMP/reports/$JOB.json"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        with:
          name: syncer-report-${{ strategy.job-index }}
          path: ${{ runner.temp }}/reports
          overwrite: true

  summary:
    name: Summary
    needs: validate
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: syncer-report-*
          path: reports
      - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
        with:
          python-version: "3.12"
      - name: Install syncer
        run: |
          python -m venv "$RUNNER_TEMP/syncer"
          "$RUNNER_TEMP/syncer/bin/pip" install --quiet "${SYNCER_SOURCE:?is not set}"
      - name: Merge the reports
        env:
          GPUS: ${{ join(fromJSON(inputs.gpus), ',') }}
        run: |
          "$RUNNER_TEMP/syncer/bin/syncer" report reports --arch "$GPUS" \
            --markdown "$GITHUB_STEP_SUMMARY"
