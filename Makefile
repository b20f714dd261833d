PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
UV ?= uv
WORKERS ?= auto
# Each worker has a core, so BLAS's own threads would only wait for one.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
PYTEST = $(ONE_THREAD) $(BIN)/python -m pytest --numprocesses $(WORKERS) --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow test-external test-frameworks test-floors test-windows test-aarch64
.PHONY: lint docs constraints

demo: $(VENV)/has-torqline
	$(BIN)/torqline demo

test: $(VENV)/has-test
	$(PYTEST) -m "not slow and not external" $(TESTS)

# The largest robots, the longest runs, the examples and most pages of the manual, as listed in tests/slow.txt.
test-slow: $(VENV)/has-test
	$(PYTEST) -m "slow and not external" $(TESTS)

# Emulators, cross-compilers and a browser. A test whose tool is missing names it, and skips.
test-external: $(VENV)/has-test $(VENV)/has-test-external
	$(PYTEST) -m external $(TESTS)

# PyTorch, JAX and CasADi. A PyTorch that is already in the environment is kept, so a CPU build may go in first.
test-frameworks: $(VENV)/has-test $(VENV)/has-frameworks
	$(PYTEST) $(or $(TESTS),tests/frameworks)

# With the lowest version that pyproject.toml allows of each package, and the newest peers that suit those.
test-floors: build/floors.txt
	$(MAKE) test VENV=build/floors INSTALL="$(UV) pip install --quiet --python build/floors --constraint $<"

# Under wine and under QEMU, from Linux on x86-64. docs/platforms.md lists the tools.
test-windows test-aarch64: test-%: build/%/python $(VENV)/has-test
	PYTHONPATH=tests $(BIN)/python -m support.results build/$*/linux-results >/dev/null
	$(ONE_THREAD) TORQLINE_LINUX_RESULTS=build/$*/linux-results $< -m pytest -p no:cacheprovider \
		-m "not slow and not external" $(or $(TESTS),@.ci/$*-tests.txt)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --strict

# Pins the newest versions that suit every supported Python.
constraints:
	$(UV) pip compile --quiet --upgrade --universal --python-version 3.11 --all-extras --no-annotate --no-header \
		--output-file constraints.txt pyproject.toml

build/%/python: .ci/%-python .ci/foreign-python.sh pyproject.toml constraints.txt
	UV=$(UV) $< $(@D)

build/floors.txt: pyproject.toml
	mkdir -p build
	$(PYTHON) .ci/floors >$@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-torqline: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/has-frameworks: pyproject.toml constraints.txt | $(VENV)/has-test
	$(INSTALL) --editable ".[casadi,jax,torch,test-gpu]"
	touch $@

$(VENV)/has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	touch $@
