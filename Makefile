PYTHON ?= python3
PYTHON312 ?= python3.12
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint cl1-env

demo: .venv/installed
	$(BIN)/bioloop run pong --minutes 1

# One thread each, because two test processes and their children share the cores.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The vendor's SDK has a non-commercial licence and needs Python 3.12, so it is asked for by name.
cl1-env: .venv-cl1/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing bioloop in .venv; the first time takes a few minutes."
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev,atari,dask,doom]'
	touch $@

.venv-cl1/installed: requirements-cl1.txt
	$(PYTHON312) -m venv .venv-cl1
	.venv-cl1/bin/python -m pip install --quiet --requirement requirements-cl1.txt
	touch $@
