name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # Debian 12, with the micromamba that fetches actionlint and a current git.
    container:
      image: mambaorg/micromamba:2-debian12-slim
      options: --user root --init
    steps:
      - run: apt-get update -qq && apt-get install -y -qq git python3
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false
      - run: .ci/run
