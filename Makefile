PYTHON ?= python3
BIN = .venv/bin
OOFSTACK = $(BIN)/oofstack
BEFORE_STAGES = install

# The editable install is a tree of links, one for each file, so it is made again when the list of files changes.
SOURCES := $(sort $(shell find competition features models ensembles workflow -type f -not -path '*/__pycache__/*'))
LINKED := .venv/linked-$(firstword $(shell echo $(CURDIR) $(SOURCES) | cksum))

.PHONY: install demo test test-slow test-old-pandas check bench bench-features
install: $(LINKED)

.venv/dependencies: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt "setuptools>=77" --editable ".[catboost,cluster,dev]"
	touch $@

$(LINKED): .venv/dependencies
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable . --config-settings editable_mode=strict
	rm -f .venv/linked-* && touch $@

demo: install
	$(BIN)/python -m oofstack.demo demo/data
	$(OOFSTACK) run demo/data --workspace demo/workspace --metric auc

test: install
	$(BIN)/pytest -m "not slow" --numprocesses 2

test-slow: install
	$(BIN)/pytest -m slow --numprocesses 2

# Hosted notebooks lag behind. The older pandas lies beside the environment's own, and goes ahead of it on the path.
OLD_PANDAS = .venv/old-pandas/site-packages
$(OLD_PANDAS): .venv/dependencies
	$(BIN)/pip install --quiet --upgrade --no-deps --target $@ "pandas==2.2.*" pytz tzdata

test-old-pandas: install $(OLD_PANDAS)
	PYTHONPATH="$(CURDIR)/$(OLD_PANDAS)" $(BIN)/python -c "import pandas; assert pandas.__version__.startswith('2.2.')"
	PYTHONPATH="$(CURDIR)/$(OLD_PANDAS)" $(BIN)/pytest -m "not slow" --numprocesses 2

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# fastai asks for torchvision, which no peer uses, and which fails to import beside a CPU build of torch.
.peers/installed: benchmarks/peers.txt constraints.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --constraint constraints.txt --requirement benchmarks/peers.txt
	.peers/bin/pip uninstall --quiet --yes torchvision
	touch $@

bench: install .peers/installed
	$(BIN)/python benchmarks/compare.py $(ARGS) $(if $(TASKS),--tasks "$(TASKS)")

bench-features: install
	$(BIN)/python benchmarks/interfaces.py $(ARGS)

include workflow/templates/stages.mk
