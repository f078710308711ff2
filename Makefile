# `make run` simulates a step and `make test` runs the tests. Each sets up .venv first.
#   make run ARGS="mixtral-8x7b --set layout.ep=4"
#   make test PYTEST_ARGS=tests/test_sweep.py PYTHON=python3.12
PYTHON ?= python3
ARGS = deepseek-v3
PYTEST_ARGS = -n auto
INSTALL = .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable

.PHONY: run test dev

run: .venv/installed
	@.venv/bin/stepsim run $(ARGS)

test: dev
	OMP_NUM_THREADS=1 .venv/bin/python -m pytest $(PYTEST_ARGS)

dev: .venv/dev-installed

# Set-up prints to standard error, so that `make run ARGS="... --json"` can be piped.
.venv/installed: pyproject.toml
	@echo "Installing stepsim into .venv" >&2
	@$(PYTHON) -m venv --clear .venv >&2
	@$(INSTALL) . >&2
	@touch $@

.venv/dev-installed: .venv/installed
	$(INSTALL) ".[dev,cluster]"
	@touch $@
