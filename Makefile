PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses=3 --dist=worksteal
# ARGS may select tests for only one of two runs. pytest then exits with 5 in the other.
# So `test-system` first collects the tests, which fails if ARGS selects none at all.
OR_NONE_SELECTED = $(if $(ARGS),|| [ $$? = 5 ])
AND_LENGTH = $(if $(SKIP_LONG), and not long)
# Each process of pytest would otherwise compile all the tests again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-system system-tests real-node-tests bytecode bench lint install constraints clean

demo: $(READY)
	@$(BIN)/reconciler demo $(ARGS)

test: bytecode
	$(PYTEST) -m "not system" $(ARGS)

# The tests on real nodes mostly wait for kubelets, so they run beside the others.
test-system: bytecode
	@$(if $(ARGS),$(BIN)/pytest --collect-only -qq -m system $(ARGS) || ! echo 'ARGS selects no system test')
	@$(MAKE) --no-print-directory --jobs=2 --keep-going --output-sync=target system-tests real-node-tests

system-tests:
	$(PYTEST) -m "system and not real_nodes$(AND_LENGTH)" $(ARGS) $(OR_NONE_SELECTED)

# Each xdist_group gets a process: the tests that share a cluster, the long one with kills, and the others.
real-node-tests:
	$(BIN)/pytest --numprocesses=3 --dist=loadgroup -m "real_nodes$(AND_LENGTH)" $(ARGS) $(OR_NONE_SELECTED)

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
