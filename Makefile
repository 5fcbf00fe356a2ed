# Each target sets up a virtual environment of its own on first use.
PYTHON ?= python3
# A prefix for commands that import wandb. CI sets it to scripts/loopback-only.
SANDBOX ?=
NOX = SANDBOX="$(SANDBOX)" .venv-nox/bin/nox
# The tests start hundreds of interpreters, which would each compile what they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo notebook test test-stacks test-heavy lint bench soak

demo: .venv-demo/installed
	$(SANDBOX) .venv-demo/bin/wandb-rlvideo demo

# ARGS go to Jupyter, as in: make notebook ARGS="--no-browser --port 8890"
notebook: .venv-notebook/installed
	.venv-notebook/bin/jupyter lab $(ARGS) notebooks/quick_start.ipynb

test: .venv-test/installed
	$(SANDBOX) .venv-test/bin/pytest -n 2 --dist worksteal

# One environment for each stack. STACKS picks some, as in: make test-stacks STACKS="gym026 oldest"
# ARGS go to nox.
test-stacks: .venv-nox/installed
	$(NOX) $(ARGS) $(if $(STACKS),--sessions $(STACKS))

# The simulators that are too slow for CI, and all the gallery's tests in Firefox.
test-heavy: .venv-nox/installed
	$(NOX) $(ARGS) --tags heavy

# One stack as a target of its own, so that `make -j` can run it beside another.
test-stack-%: .venv-nox/installed
	$(NOX) $(ARGS) --sessions $*

bench soak: .venv-nox/installed
	$(NOX) --sessions $@ -- $(ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy --strict

.venv-demo/installed: EXTRAS = demo
.venv-notebook/installed: EXTRAS = notebook
.venv-test/installed: EXTRAS = demo,test,lint

.venv-nox/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet nox uv
	touch $@

.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	touch $@
