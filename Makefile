PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable
# On all cores, and without the libraries' own tests: pip would spend most of its time on this.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests/|/transformers/models/.*/' $(VENV)/lib || true

.PHONY: run test matrix gpu lint

# Further keys go in ARGS: make run ARGS="rounds=50 seed=1"
run: $(VENV)/.installed
	$(BIN)/fedlab run method=rfl partition=classes $(ARGS)

test: lint
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4

matrix: $(VENV)/.installed-dev
	$(BIN)/pytest -m matrix -v $(ARGS)

gpu: $(VENV)/.installed-dev
	@$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU.")'
	$(BIN)/pytest -m gpu --numprocesses=auto --maxprocesses=4 tests/test_gpu.py
	$(BIN)/python -m experiments.benchmarks.gpu

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("fedlab needs Python 3.11 or newer: name one with make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	@# Or `flwr run .` would install torch anew for every run, and report to Flower's makers.
	@echo 'export FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1 FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1' >> $(BIN)/activate

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing fedlab into $(VENV); the first time takes a few minutes."
	$(INSTALL) .
	@$(COMPILE)
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing fedlab and its test tools into $(VENV); the first time takes a few minutes."
	$(INSTALL) '.[dev]'
	@$(COMPILE)
	@touch $@ $(VENV)/.installed
