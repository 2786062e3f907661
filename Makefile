PYTHON ?= python3
BIN := .venv/bin
# The matrices are small, so further BLAS threads would only spin on the cores that other tests need.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest
# One more than the cores, as many tests wait for a server.
WORKER_COUNT ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)

.PHONY: install run test test-unit lint trials openapi

install: .venv/.service

run: install
	$(BIN)/scorenorm serve

test: .venv/.dev
	$(PYTEST) -n $(WORKER_COUNT) --maxprocesses 8

# The tests that need no server, database or browser.
test-unit: .venv/.dev
	$(PYTEST) -n 2 tests/unit

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes oxlint@1.101.0 --deny-warnings service/scorenorm/server/console/static

# The crash, concurrency and fuzzing tests at full length, and the slow ones.
trials: .venv/.dev
	$(PYTEST) --long -m 'stress or slow'

openapi: install
	$(BIN)/python -m scorenorm.server.export_openapi > openapi/openapi.json

.venv/.service: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q service migrations
	touch $@

.venv/.dev: .venv/.service
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,bench]'
	touch $@
