# Each target builds the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow calibrate notebooks lint
.PHONY: bench bench-features bench-many-chains bench-large bench-diagnostics

demo: $(VENV)/.has-core
	$(BIN)/python examples/eight_schools.py

# One BLAS thread for each worker, since the workers already fill the cores.
test: $(VENV)/.has-test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4

test-slow: $(VENV)/.has-test
	$(BIN)/python -m pytest -q -m slow

calibrate: $(VENV)/.has-core
	$(BIN)/python -m benchmarks.calibrate $(ARGS)

notebooks: $(VENV)/.has-notebooks
	$(BIN)/python notebooks/execute.py

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-features: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.features $(if $(JSON),--json $(JSON)) $(ARGS)

bench-many-chains: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.many_chains $(ARGS)

bench-large: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.large $(ARGS)

bench-diagnostics: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.diagnostics $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
