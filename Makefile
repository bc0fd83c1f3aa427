# make demo    tune a few real shapes for up to a minute, and show default against tuned
# make test    all tests on the default device; the kernels' again on PoCL and under Oclgrind
# make test-gpu    all tests on this machine's GPU, with more kernel configurations
# make lint    ruff, mypy and import-linter

PYTHON ?= python3
BIN ?= .venv/bin
PYTEST = $(BIN)/python -m pytest
OCLGRIND = /usr/lib/oclgrind/liboclgrind-rt-icd.so
TEST_PACKAGES = pocl-opencl-icd oclgrind gcc ocl-icd-opencl-dev

.PHONY: demo test test-default test-pocl test-oclgrind test-gpu lint

demo: .venv/installed-cpu
	@$(BIN)/tuner devices >/dev/null 2>&1 || tools/debian-packages pocl-opencl-icd
	$(BIN)/tuner run examples/demo.csv --budget 60s

test: test-default test-pocl test-oclgrind

test-default: .venv/installed-dev
	@tools/debian-packages $(TEST_PACKAGES)
	$(PYTEST) -n 2

test-pocl: .venv/installed-dev
	@tools/debian-packages $(TEST_PACKAGES)
	TUNER_DEVICE=pocl $(PYTEST) -n 2 -m kernels --draws 1

test-oclgrind: .venv/installed-dev
	@tools/debian-packages $(TEST_PACKAGES)
	env -u OCL_ICD_FILENAMES OCL_ICD_VENDORS=$(OCLGRIND) OCLGRIND_DATA_RACES=1 TUNER_DEVICE=oclgrind \
		$(PYTEST) -n 2 -m oclgrind

test-gpu: .venv/installed-dev
	$(PYTEST) -n auto --dist worksteal --gpu --draws 3

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | .venv/bin/python
	.venv/bin/python -m pip install --quiet --editable '.[$*]'
	@touch $@
