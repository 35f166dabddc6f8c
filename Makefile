PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-reference lint install

demo: install
	$(BIN)/python train.py configs/demo.toml --out runs/demo
	$(BIN)/python eval.py --run runs/demo

test: install
	$(BIN)/pytest

# Needs PyTorch, and downloads the text encoder.
test-reference: .venv/reference-installed
	$(BIN)/pytest -m reference

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

.venv/reference-installed: .venv/installed requirements-reference.txt
	$(BIN)/pip install --quiet -r requirements-reference.txt -c requirements.txt
	touch $@
