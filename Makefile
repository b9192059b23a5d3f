PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo lint test test-bounds benchmarks

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/gym-options demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p gym_options
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

test-bounds: setup
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4

benchmarks: setup
	$(BIN)/python -m benchmarks
