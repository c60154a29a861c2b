PYTHON ?= python3
# The oldest that is supported. Neither pandas 2.2 nor AutoGluon has a build for the one in .python-version.
OLD_PYTHON ?= PYENV_VERSION=3.11 python3.11
BIN = .venv/bin
OOFSTACK = $(BIN)/oofstack
BEFORE_STAGES = install

# The editable install is a tree of links, one for each file, so it is made again when the list of files changes.
SOURCES := $(sort $(shell find competition features models ensembles workflow -type f -not -path '*/__pycache__/*'))
LINK = --no-deps --no-build-isolation --editable . --config-settings editable_mode=strict
LINKED := .venv/linked-$(firstword $(shell echo $(CURDIR) $(SOURCES) | cksum))

.PHONY: install demo test test-slow test-old-pandas check bench bench-features
install: $(LINKED)

.venv/dependencies: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt "setuptools>=77" --editable ".[cluster,dev]"
	touch $@

$(LINKED): .venv/dependencies
	$(BIN)/pip install --quiet $(LINK)
	rm -f .venv/linked-* && touch $@

demo: install
	$(BIN)/python -m oofstack.demo demo/data
	$(OOFSTACK) run demo/data --workspace demo/workspace --metric auc

test: install
	$(BIN)/pytest -m "not slow" --numprocesses 2

test-slow: install
	$(BIN)/pytest -m slow --numprocesses 2

# Hosted notebooks lag behind, in Python and in their libraries.
.venv-old/dependencies: pyproject.toml
	$(OLD_PYTHON) -m venv --clear .venv-old
	.venv-old/bin/pip install --quiet "setuptools>=77" "pandas==2.2.*" "torch==2.13.0" --editable ".[cluster,dev]"
	touch $@

test-old-pandas: .venv-old/dependencies
	.venv-old/bin/pip install --quiet $(LINK)
	.venv-old/bin/python -c "import pandas; assert pandas.__version__.startswith('2.2.')"
	.venv-old/bin/pytest -m "not slow" --numprocesses 2

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# fastai asks for torchvision, which no peer uses, and which fails to import beside a CPU build of torch.
.peers/installed: benchmarks/peers.txt
	$(OLD_PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --requirement benchmarks/peers.txt
	.peers/bin/pip uninstall --quiet --yes torchvision
	touch $@

bench: install .peers/installed
	$(BIN)/python benchmarks/compare.py $(ARGS) $(if $(TASKS),--tasks "$(TASKS)")

bench-features: install
	$(BIN)/python benchmarks/interfaces.py $(ARGS)

include workflow/templates/stages.mk
