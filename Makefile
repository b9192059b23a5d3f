PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo lint test test-bounds peers benchmarks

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

# sbx and rejax need other versions of the dependencies. The rest lets them import our envs.
peers: .venv-peers/.installed

.venv-peers/.installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet torch==2.13.0 sbx-rl==0.28.0 rejax==0.1.3 \
		numba==0.68.1 platformdirs lazy-loader
	touch $@

benchmarks: setup peers
	$(BIN)/python -m benchmarks
