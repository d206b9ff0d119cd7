PYTHON ?= python3
BIN := .venv/bin
BUILT := .venv/.built

.PHONY: lab test setup lint docs

lab: setup
	$(BIN)/convkit lab notebooks $(ARGS)

test: setup
	ORT_DISABLE_TELEMETRY=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup
	$(BIN)/python -m convkit.teaching.tables docs/ops
	$(BIN)/python -m tests.notebook_runner notebooks/*.ipynb notebooks/lessons/*.ipynb

setup: $(BUILT)

$(BUILT): pyproject.toml setup.py constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 14) else "convkit needs Python 3.11 to 3.13; try: make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --upgrade pip
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[all,dev]"
	touch $@
