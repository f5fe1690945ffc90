PYTHON ?= python3
BIN := .venv/bin

.PHONY: benchmarks screenshot demo test lab-test lint docs

demo: .venv/installed
	$(BIN)/railcheck demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --ignore tests/lab

lab-test: .venv/installed-dev
	$(BIN)/pytest tests/lab

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/python -m tests.reference

benchmarks: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks

screenshot: .venv/installed
	$(BIN)/python -m tests.tui.screenshot docs/dashboard.svg

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
