PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test lint

# Further keys go in ARGS: make run ARGS="rounds=50 seed=1"
run: $(VENV)/.installed
	$(BIN)/fedlab run method=rfl partition=classes $(ARGS)

test: lint
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("fedlab needs Python 3.11 or newer: name one with make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing fedlab into $(VENV); the first time takes a few minutes."
	$(INSTALL) .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing fedlab and its test tools into $(VENV); the first time takes a few minutes."
	$(INSTALL) '.[dev]'
	@touch $@ $(VENV)/.installed
