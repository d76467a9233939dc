PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-unit lint benchmark

demo: .venv/installed
	$(BIN)/reshelf demo $(DEMO_OPTIONS)

# One thread: the tests run servers beside them, and OpenMP spins on a shared core.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest $(TEST_OPTIONS)

test-unit: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --ignore tests/integration $(TEST_OPTIONS)

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@ .venv/installed
