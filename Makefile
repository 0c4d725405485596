PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses=3 --dist=worksteal

.PHONY: demo test test-system bytecode bench lint install constraints clean

demo: $(READY)
	@$(BIN)/reconciler demo $(ARGS)

test: bytecode
	$(PYTEST) -m "not system" $(ARGS)

test-system: bytecode
	$(PYTEST) -m system $(ARGS)

bench: bytecode
	$(BIN)/python -m benchmarks $(ARGS)

# The command is started often. An environment that writes no bytecode would compile it each time.
bytecode: $(READY)
	$(BIN)/python -m compileall -q reconciler

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@

# Moves every pin to the newest release that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	$(BIN)/pip list --format=freeze --exclude npu-reconciler --exclude pip --exclude setuptools > constraints.txt

clean:
	rm -rf .venv dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
