# `make demo` and `make test` do all set-up, on a machine with or without a GPU.

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
LINKS := build/links
FOLDERS := cli codegen dsl grammar ops runtime

# With no GPU, take the torch that the CPU tests are run on, which an index of CPU builds can supply.
TORCH ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep GPU),torch,torch==2.13.0)

# The two ends of the range of Triton that pyproject.toml allows.
TRITON_ENDS := 3.6 3.8
# The tests that compile for a GPU, or that lean on Triton's front end. The others are about tgc more than about Triton.
ON_BOTH_ENDS := tests/ptx tests/fuzz/test_ptx.py tests/warps/test_machine_code.py
ON_BOTH_ENDS += $(patsubst %,tests/runtime/test_%.py,casts checks cpu hopper launching numbers reductions targets workers)
ON_BOTH_ENDS += $(patsubst %,tests/kernels/test_%.py,emulation library meanings pointer_faults)
ON_BOTH_ENDS += $(patsubst %,tests/kernels/test_%.py,roles roundings sorting tables windows workarounds)
PYTEST := $(BIN)/python -m pytest -n 2

.PHONY: demo test lint links

demo: $(VENV)/.installed
	$(BIN)/tgc compile examples/matmul.tg
	$(BIN)/python examples/demo.py

# All tests run on the environment's own Triton, and those of kernels again on each end of the range that it is not.
test: lint
	$(PYTEST)
	@set -e; own=$$($(BIN)/python -c "import triton; print(triton.__version__)"); \
	for end in $(TRITON_ENDS); do \
	    case $$own in $$end.*) continue;; esac; \
	    $(MAKE) --no-print-directory build/triton-$$end; \
	    echo "Triton $$end:"; \
	    PYTHONPATH="$(CURDIR)/build/triton-$$end" $(PYTEST) $(ON_BOTH_ENDS); \
	done

lint: $(VENV)/.installed-dev links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/tgc fmt --check examples ops tests
	$(BIN)/mypy -p tgc
	cd $(LINKS) && $(BIN)/lint-imports --no-cache

# The linters cannot follow pyproject.toml's mapping from folders to one package, so they get it as links.
links:
	@mkdir -p $(LINKS)/tgc
	@ln -sfn $(abspath $(filter-out %/__pycache__,$(wildcard api/*)) $(FOLDERS)) $(LINKS)/tgc/
	@ln -sf $(CURDIR)/pyproject.toml $(LINKS)/
	@find $(LINKS)/tgc -maxdepth 1 -xtype l -delete

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Left to itself, pip takes the newest Triton that torch allows. A torch that asks for none gets the oldest.
# An editable install brings no bytecode, and Python may be told not to write any, which would slow every `tgc check`.
# The first import of the grammar keeps Lark's tables beside that bytecode.
$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(PIP) show -q torch 2>/dev/null || $(PIP) install "$(TORCH)"
	$(PIP) show -q triton 2>/dev/null || $(PIP) install "triton==$(firstword $(TRITON_ENDS)).*"
	$(PIP) install -e .
	$(BIN)/python -m compileall -q api $(FOLDERS)
	$(BIN)/python -c "import tgc.grammar"
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(PIP) install -e ".[dev]"
	@touch $@

build/triton-%:
	rm -rf $@.partial
	$(PIP) install --no-deps --target $@.partial "triton==$*.*"
	mv $@.partial $@
