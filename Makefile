PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint types bench

demo: $(VENV)/.installed
	$(BIN)/audiolake demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

lint: $(VENV)/.installed-dev types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python .ci/check_imports.py

# mypy does not follow setuptools' package-dir, so it gets the package as a tree of links.
types: $(VENV)/.installed-dev
	rm -rf build/types && mkdir -p build/types/audiolake
	ln -s "$(CURDIR)"/api/* $(foreach room,store sql formats loaders,"$(CURDIR)/$(room)") build/types/audiolake/
	cd build/types && "$(abspath $(BIN))/mypy" --config-file "$(CURDIR)/pyproject.toml" \
		--cache-dir "$(CURDIR)/.mypy_cache" -p audiolake

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable ".[dev]"
	touch $@ $(VENV)/.installed
