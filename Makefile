PYTHON ?= python3
SOAK ?= 1
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
MEILISEARCH := $(CURDIR)/.run/meilisearch
RUN_DATABASE := .run/mddb.db
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal
SYSTEM_TESTS := $(addprefix tests/,clients conformance console end_to_end replicas soak)

# Tests start many processes, each of which would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-system test-postgres soak conformance lint format docs bench image-test

run: .venv/has-mddbd ## Serve this project's docs/ as the collection `docs`
	$(BIN)/mddbd import docs --collection docs --db $(RUN_DATABASE)
	exec $(BIN)/mddbd --db $(RUN_DATABASE)

test: .venv/has-dev-tools
	$(PYTEST) $(addprefix --ignore=,$(SYSTEM_TESTS)) $(PYTEST_FLAGS)

test-system: .venv/has-dev-tools ## Run the slow tests: commands, clients, a browser and faults
	$(PYTEST) $(SYSTEM_TESTS) $(PYTEST_FLAGS)

test-postgres: .venv/has-dev-tools ## Run the tests of storage and operations again, on PostgreSQL
	$(PYTEST) --postgres tests/storage tests/mddbd \
		--ignore tests/storage/convert $(PYTEST_FLAGS)

soak: .venv/has-dev-tools ## Run the tests under faults at length: see docs/reliability.md
	$(BIN)/pytest tests/soak --soak=$(SOAK) --override-ini=faulthandler_timeout=0 $(PYTEST_FLAGS)

conformance: .venv/has-dev-tools ## Run the official MCP conformance suite: needs Node 22
	$(BIN)/python -m tests.support.conformance

lint: .venv/has-dev-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/has-dev-tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: .venv/has-dev-tools ## Rewrite the generated tables in docs/
	$(BIN)/python -m scripts.generate_docs

bench: .venv/has-dev-tools ## Measure mddbd beside its peers: see docs/performance.md
	@command -v meilisearch >/dev/null || test -x $(MEILISEARCH)/bin/meilisearch || \
		! command -v micromamba >/dev/null || \
		micromamba create --quiet --yes --prefix $(MEILISEARCH) --channel conda-forge meilisearch
	PATH="$$PATH:$(MEILISEARCH)/bin" $(BIN)/python -m benchmarks $(BENCH_FLAGS)

image-test: ## Build the image, run it and search it
	bash tests/image/run.sh

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "mddbd needs Python 3.11 or later: run make with PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/has-mddbd: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/has-dev-tools: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/has-mddbd
