# `make demo`, `make test` and the others do all set-up, in .venv. They need Python 3.11 or later.
PYTHON ?= $(firstword $(foreach p,python3 python3.14 python3.13 python3.12 python3.11,$(shell $(p) -c 'import sys; sys.version_info >= (3, 11) and print(sys.executable)' 2>/dev/null)))
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# The newest CUDA that the driver supports, if there is a driver.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Za-z ]* Version: *\([0-9]*\).*/\1/p' | head -n 1)
GPU_EXTRA := $(if $(filter 12,$(CUDA)),cuda12,$(if $(filter-out 9 10 11,$(CUDA)),cuda13))
# A GPU test measures the whole card's memory, so nothing may run beside it.
# Otherwise more processes than two cores still help, since many tests wait for audio in real time.
PROCESSES := $(if $(GPU_EXTRA),0,4)
# Tests start streamseg hundreds of times, so they keep its bytecode. Idle BLAS threads would spin on the others' cores.
TEST_ENVIRONMENT := PYTHONDONTWRITEBYTECODE= $(if $(GPU_EXTRA),,OPENBLAS_NUM_THREADS=1)
comma := ,
TEST_EXTRAS := test,captions,ray$(if $(GPU_EXTRA),$(comma)$(GPU_EXTRA))

.PHONY: demo test test-all prepare-tests machine-code lint docs benchmark

demo: .venv/installed
	@$(BIN)/streamseg demo

test: SELECT := --skip-slow
test: prepare-tests
test-all: .venv/installed-clients .venv/installed-torch prepare-tests
test test-all:
	$(TEST_ENVIRONMENT) $(BIN)/python -m pytest -q -r fE -n $(PROCESSES) --dist loadfile --no-loadscope-reorder $(SELECT) $(ARGS)

prepare-tests: .venv/installed-test
	$(BIN)/python -m tests.support.model_files
	$(MAKE) --no-print-directory --jobs 2 machine-code .venv/bytecode

machine-code:
	$(TEST_ENVIRONMENT) $(BIN)/python -m tests.support.machine_code

# Without this, every test process would compile the bytecode of all tests and libraries for itself.
# It yields to the machine code, which takes longer. A file that cannot be imported is reported by the tests themselves.
.venv/bytecode: .venv/installed-test
	-$(TEST_ENVIRONMENT) nice $(BIN)/python -m pytest --collect-only > /dev/null
	@touch $@

benchmark: .venv/installed-test .venv/installed-torch
	$(BIN)/python -m benchmarks $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later was not found. Install it, or run: make PYTHON=/path/to/python"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.$(if $(GPU_EXTRA),[$(GPU_EXTRA)])'
	@touch $@

.venv/installed-test: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --no-compile --editable '.[$(TEST_EXTRAS)]'
	@touch $@ .venv/installed

.venv/installed-clients: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --no-compile --editable '.[$(TEST_EXTRAS),test-clients,docs]'
	@touch $@ .venv/installed-test .venv/installed-docs .venv/installed

.venv/installed-docs: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[docs]'
	@touch $@

# Only training, the benchmarks' peer and the goldens need PyTorch.
# It takes as long to install as all the rest, so it has a folder of its own, and both can be installed at once.
.venv/installed-torch: constraints.txt | $(BIN)/pip
	$(INSTALL) --no-compile --upgrade --target .venv/torch torch
	echo "$(CURDIR)/.venv/torch" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/torch.pth"
	@touch $@
