# Each target sets up what it needs. Choose an interpreter with: make test PYTHON=python3.13 VENV=.venv313
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test quick lint reference

demo: $(VENV)/.has-sandbox
	$(BIN)/solrroute demo

# The first tests with servers mostly wait, so the linters and the other tests run beside them.
# It has to end within 15 minutes. ARGS=--all adds the tests that are left out for that reason.
test: $(VENV)/.has-dev
	$(BIN)/python -m compileall -q solrroute  # many tests start a process
	$(MAKE) quick > $(VENV)/logic.log 2>&1 & logic=$$!; \
	$(BIN)/pytest -m servers -p no:cacheprovider $(ARGS); servers=$$?; \
	wait $$logic; logic=$$?; cat $(VENV)/logic.log; exit $$((servers || logic))

quick: lint
	$(BIN)/pytest -m "not servers"

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change to a public name or its docstring.
reference: $(VENV)/.has-dev
	$(BIN)/python -m tests.support.public_api

.PRECIOUS: $(VENV)/.has-%

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

# For example: make bench-faults ARGS="--version 10". See docs/benchmarks.md.
bench-%: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.$* $(ARGS)
