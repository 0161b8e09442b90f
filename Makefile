PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test test-slow lint benchmark

demo: .venv/.installed
	$(BIN)/matinee reproduce lambda

test: .venv/.installed-test
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not slow"

test-slow: .venv/.installed-test .venv/.installed-mujoco
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.installed-mujoco
	$(BIN)/python benchmarks/run.py

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
