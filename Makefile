PYTHON ?= python3
BIN := .venv/bin

.PHONY: install setup demo lint docs test test-bounds peers benchmarks

# Compiling all of torch would double the time to install, so Python keeps just what it imports.
unexport PYTHONDONTWRITEBYTECODE
PIP := -m pip install --quiet --no-compile --constraint
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

install: .venv/.runtime

.venv/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) constraints.txt --editable .
	touch $@

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) constraints.txt --editable ".[dev]"
	touch .venv/.runtime $@

demo: install
	$(BIN)/gym-options demo

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p gym_options
	$(BIN)/lint-imports

# The manual and the reference, in site/. Any warning, such as a broken link, fails it.
docs: setup
	rm -rf docs/api
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs site

test: lint docs
	$(BIN)/python $(PYTEST)

test-bounds: setup
	NUMBA_BOUNDSCHECK=1 $(BIN)/python $(PYTEST)

# sbx and rejax need other versions of the dependencies. The rest lets them import our envs.
peers: .venv-peers/.installed

.venv-peers/.installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet torch==2.16.0 sbx-rl==0.28.0 rejax==0.1.3 \
		numba==0.68.1 platformdirs lazy-loader
	.venv-peers/bin/python -m pip install --quiet --no-deps gymnax==0.0.9  # The API that rejax calls.
	touch $@

benchmarks: setup peers
	$(BIN)/python -m benchmarks
