PYTHON ?= python3
BIN := .venv/bin
BUILT := .venv/.built

.PHONY: lab test test-next setup lint docs

lab: setup
	$(BIN)/convkit lab notebooks $(ARGS)

test: setup
	ORT_DISABLE_TELEMETRY=1 OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder $(ARGS)

# The route from torch on the newer torch, with torchvision. Paddle and MNN do not depend on torch's version.
test-next:
	test -x .venv-next/bin/python || $(PYTHON) -m venv .venv-next
	grep -v '^torch==' constraints.txt > .venv-next/constraints.txt
	.venv-next/bin/python -m pip install --constraint .venv-next/constraints.txt 'torch==2.14.*' torchvision timm '.[all,dev]'
	ORT_DISABLE_TELEMETRY=1 OMP_NUM_THREADS=1 .venv-next/bin/python -m pytest -n 2 --dist loadfile $(or $(ARGS),tests/formats/torch tests/routes/torch_onnx tests/vision)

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
	$(BIN)/python -m pip install --no-compile --constraint constraints.txt --editable ".[all,dev]"
	touch $@
