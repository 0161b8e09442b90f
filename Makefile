PYTHON ?= python3
BIN = .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PYTEST = $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-learning test-suites test-ray lint docs benchmark

demo: .venv/.installed
	$(BIN)/matinee reproduce lambda

test: .venv/.installed-test
	$(PYTEST) -m "not slow and not ray and not learning and not optimized and not suites" --compile-quickly

test-slow: .venv/.installed-test
	$(PYTEST) -m "slow and not learning and not optimized" --compile-quickly
	$(PYTEST) -m "optimized and not learning and not ray"

test-learning: .venv/.installed-test .venv/.installed-mujoco
	$(PYTEST) -m learning

# In an environment of its own, as these hold MuJoCo back. gymnax 1.x runs, though it asks for older Gymnasium.
test-suites:
	$(PYTHON) -m venv .venv/suites
	.venv/suites/bin/pip install --quiet --editable ".[suites]" "gymnax<1"
	.venv/suites/bin/pytest -n auto --maxprocesses 4 tests/suites
	.venv/suites/bin/pip install --quiet --no-deps --upgrade gymnax
	.venv/suites/bin/pytest tests/suites/test_gymnax.py

test-ray: .venv/.installed-test .venv/.installed-ray
	tests/offline.sh $(BIN)/pytest -m ray

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-docs
	$(BIN)/python docs/make_tables.py
	$(BIN)/mkdocs build

benchmark: .venv/.installed-mujoco .venv/.installed-box2d .venv/.installed-onnx .venv/.installed-atari .venv/.installed-gymnax
	$(BIN)/python benchmarks/run.py

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
