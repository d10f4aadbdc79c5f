PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test test-exhaustive test-git fuzz lint lint-workflows llvm-scripts bench bench-llvm pins schema manual

demo: $(VENV)/installed
	@$(BIN)/syncer demo

test: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal -m "not exhaustive"

test-exhaustive: $(VENV)/installed-dev
	$(BIN)/pytest -q -n auto --dist worksteal -m exhaustive

# The tests that lean hardest on git's behaviour, to run again with another git first on PATH.
test-git: $(VENV)/installed-dev
	git --version
	$(BIN)/pytest -q -n auto --dist worksteal tests/git tests/pick/test_conflicts.py \
		tests/pick/test_pause_trust.py tests/pick/test_picking.py

# The parsers' property tests, at random and with FUZZ times as many examples.
fuzz: $(VENV)/installed-dev
	FUZZ=$(or $(FUZZ),100) $(BIN)/pytest -q -n auto tests/test_any_input.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-workflows: $(VENV)/installed-dev
	actionlint .github/workflows/*.yml config/workflows/*.yml
	$(BIN)/zizmor --offline --quiet action.yml .github/workflows config/workflows/*.yml

# LLVM's own lit and update scripts, which some tests need. It takes Debian's apt.
llvm-scripts: .llvm/unpacked

.llvm/unpacked:
	.ci/llvm-source .llvm 'llvm/utils/update_*' llvm/utils/UpdateTestChecks llvm/utils/lit/lit
	@touch $@

# The JSON Schema of syncer.toml, which follows from the config's types.
schema: $(VENV)/installed
	$(BIN)/syncer schema > config/syncer.schema.json

# Writes today's output into the tutorial and the recipes, and draws the README's picture.
manual: $(VENV)/installed-dev
	REWRITE_MANUAL=1 $(BIN)/pytest -q tests/manual

# The versions that action.yml installs.
pins:
	pinned=$$(mktemp -d) && $(PYTHON) -m venv $$pinned && \
	$$pinned/bin/pip install --quiet --upgrade setuptools . && \
	$$pinned/bin/pip freeze --all --exclude pip --exclude upstream-syncer > constraints.txt && \
	rm -r $$pinned build

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.timing
	$(BIN)/python -m benchmarks.convolutions
	$(BIN)/python -m benchmarks.faults
	$(BIN)/python -m benchmarks.timing_faults

# On LLVM's real tree. The first run takes over an hour, and later ones reuse DIR's compiler cache.
bench-llvm: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks.real_llvm $(or $(DIR),$(error Set DIR to a directory with 10 GB free))
	$(BIN)/python -m benchmarks.pinned_verdict $(DIR)
	$(BIN)/python -m benchmarks.back_end_faults $(DIR)/upstream $(DIR)/faults

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Run make with PYTHON=python3.11 or later.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/installed
