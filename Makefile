PYTHON ?= python3
SOAK ?= 1
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
MEILISEARCH := $(CURDIR)/.run/meilisearch
RUN_DATABASE := .run/mddb.db
# OpenBLAS's idle threads spin, which costs a tenth of a second in each process that loads NumPy.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal
SYSTEM_TESTS := $(addprefix tests/,clients conformance console end_to_end oracles replicas soak)

# The tests that run again on PostgreSQL: between them and the replica tests, they reach the SQL of
# every storage module that runs there. `POSTGRES_TESTS="tests/storage tests/mddbd"` runs all.
POSTGRES_TESTS := \
	$(addprefix tests/storage/,backup read write test_accounts.py test_mcp_sessions.py \
		folders/test_importer.py fulltext/test_dictionaries.py fulltext/test_reindexing.py \
		fulltext/test_indexer.py::test_a_search_waits_only_for_large_writes_to_its_own_collections \
		grep/test_search.py semantic/test_tables.py) \
	$(addprefix tests/mddbd/,test_deadlines.py test_jobs.py test_memory.py auth/test_auth.py \
		auth/test_key_lifetimes.py backup/test_integrity.py collections/test_collections.py \
		documents/test_equivalent_addresses.py documents/test_history.py documents/test_read.py \
		events/test_webhooks.py fulltext/test_search_features.py links/test_links.py \
		semantic/test_indexer.py tools/test_every_tool.py tools/test_resources.py \
		transfer/test_export.py)

# Tests start many processes, each of which would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-system test-postgres soak conformance lint format docs bench bundle image-test

run: .venv/has-mddbd ## Serve this project's docs/ as the collection `docs`
	$(BIN)/mddbd import docs --collection docs --db $(RUN_DATABASE)
	exec $(BIN)/mddbd --db $(RUN_DATABASE)

test: .venv/has-dev-tools
	$(PYTEST) $(addprefix --ignore=,$(SYSTEM_TESTS)) $(PYTEST_FLAGS)

test-system: .venv/has-dev-tools ## Run the slow tests: commands, clients, a browser and faults
	$(PYTEST) $(SYSTEM_TESTS) $(PYTEST_FLAGS)

test-postgres: .venv/has-dev-tools ## Run the tests of SQL again, on PostgreSQL
	$(PYTEST) --postgres $(POSTGRES_TESTS) $(PYTEST_FLAGS)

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

bundle: .venv/has-mddbd ## Build the bundle for Claude Desktop in dist/
	$(BIN)/python -m scripts.build_bundle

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
