PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= --numprocesses auto --maxprocesses 4 --dist loadfile
# The tests start dozens of interpreters, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-reference test-h100 test-package test-newest lint docs install

demo: install
	$(BIN)/python train.py configs/shapes.toml --out runs/demo
	$(BIN)/python eval.py --run runs/demo

test: install
	$(BIN)/pytest $(WORKERS)

# Installs PyTorch and the other references, and downloads 2 GB of weights.
test-reference: .venv/reference-installed
	$(BIN)/pytest $(WORKERS) -m "reference or slow"

# XLA's compiler for GPUs needs no GPU. Its plugin has a folder of its own, since JAX would warn of it elsewhere.
test-h100: .venv/cuda-installed
	PYTHONPATH=.venv/cuda JAX_PLATFORMS=cpu $(BIN)/pytest --numprocesses 2 -m slow tests/training/test_h100.py

test-package: install
	PYTHON=$(PYTHON) .ci/package

# TESTS=tests runs every quick test there.
test-newest:
	.ci/newest $(TESTS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

# Writes the manual to build/site, and checks its links. ruff, found on the path, formats the signatures.
docs: .venv/docs-installed
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

.venv/reference-installed: .venv/installed requirements-reference.txt
	$(BIN)/pip install --quiet -r requirements-reference.txt -c requirements.txt
	touch $@

.venv/cuda-installed: .venv/installed requirements-cuda.txt
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/cuda -r requirements-cuda.txt
	touch $@

.venv/docs-installed: .venv/installed requirements-docs.txt
	$(BIN)/pip install --quiet -r requirements-docs.txt -c requirements.txt
	touch $@
