# Picks the upstream changes that syncer.toml tracks, validates them, and publishes them.
name: syncer

on:
  schedule:
    - cron: "23 3 * * *"
  workflow_dispatch:
    inputs:
      refs:
        description: Upstream PR numbers to pick now, in one branch
        default: ""

# A second run waits for the first, and never cancels it.
concurrency:
  group: syncer

permissions: {}

jobs:
  run:
    name: Pick and validate
    runs-on: ubuntu-latest
    permissions:
      contents: write # to push branches
      statuses: write # to record results
      pull-requests: write # to open and refresh PRs
      issues: write # only in the modes "draft" and "pr", to hand over conflicts
      actions: write # only for a validator of kind "actions"
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
          # The checkout is whole, since the config may name case files and scripts anywhere in it.
          filter: blob:none
      - name: Install the build's tools
        if: ${{ runner.environment == 'github-hosted' }}
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends ccache clang cmake lld ninja-build
          printf '%s\n' CC=clang CXX=clang++ LDFLAGS=-fuse-ld=lld >> "$GITHUB_ENV"
      - uses: OWNER/syncer@0000000000000000000000000000000000000000
        with:
          refs: ${{ inputs.refs }}
        env: # only for a remote validator that needs them
          JENKINS_URL: ${{ vars.JENKINS_URL }}
          JENKINS_USER: ${{ vars.JENKINS_USER }}
          JENKINS_TOKEN: ${{ secrets.JENKINS_TOKEN }}
