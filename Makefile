# Needs only Python 3.11+ and make. Everything is installed into $(VENV).
PYTHON ?= python3
VENV ?= .venv
# cu13, cu12 or empty. The default follows the NVIDIA driver on this machine.
ifeq ($(origin CUDA),undefined)
CUDA := $(shell $(PYTHON) scripts/cuda_extra.py)
endif

BIN := $(VENV)/bin
# One stamp per installed extra, so that each target installs only what it uses.
BASE := $(VENV)/.base $(if $(CUDA),$(VENV)/.extra-$(CUDA))

MUTANTS := tests/runtime/test_mutants.py

.PHONY: demo test test-mutants test-sklearn test-minimum gpu-test sanitize lint bench wheels

demo: $(BASE)
	$(BIN)/python examples/same_meaning.py os.remove
	mkdir -p build
	$(BIN)/ferrule knn examples/stdlib.parquet -k 10 --metric cosine --id id -o build/neighbours.parquet

test: $(BASE) $(VENV)/.extra-test
	$(BIN)/python src/ferrule/ops/native/build.py > /dev/null
	$(BIN)/python -m compileall -q src # Subprocesses import it, and may not write bytecode.
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal --ignore $(MUTANTS) $(ARGS)

test-mutants: $(BASE) $(VENV)/.extra-test
	$(BIN)/python -m pytest $(MUTANTS) $(ARGS)

test-sklearn: $(BASE) $(VENV)/.extra-test
	$(BIN)/python scripts/sklearn_tests.py $(ARGS)

test-minimum:
	PYTHON=$(PYTHON) scripts/check_minimum.sh $(ARGS)

gpu-test: $(BASE) $(VENV)/.extra-test
	$(BIN)/python scripts/gpu_tests.py $(ARGS)

# compute-sanitizer comes with the CUDA toolkit.
sanitize: $(BASE) $(VENV)/.extra-test
	$(BIN)/python scripts/sanitize.py $(ARGS)

lint: $(BASE) $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(BASE) $(VENV)/.extra-bench $(if $(CUDA),$(VENV)/.extra-bench-gpu)
	$(BIN)/python -m benchmarks $(ARGS)

# Any machine builds them all.
wheels: $(BASE)
	for platform in linux-x86_64 linux-aarch64 darwin-x86_64 darwin-aarch64 win32-x86_64; do \
	  FERRULE_WHEEL=$$platform $(BIN)/python -m pip wheel --quiet --disable-pip-version-check \
	    --no-deps --wheel-dir dist . || exit; \
	done

$(VENV)/.base: pyproject.toml
	$(PYTHON) scripts/cuda_extra.py > /dev/null
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.extra-%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
