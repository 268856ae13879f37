PYTHON_VERSION := $(shell cat .python-version)
PYTHON := python$(PYTHON_VERSION)
MIN_PYTHON ?= python3.12
BIN := .venv/bin
# Wheels only: a missing wheel is an immediate error, not a long compilation.
PIP_INSTALL := $(BIN)/pip install -q --only-binary :all: -c constraints.txt
PRINT_VERSION := -c 'import sys; print(*sys.version_info[:2], sep=".")'

.PHONY: demo test test-lower-bounds lint leaderboard gpu gpu-kit screenshot benchmarks check-venv

demo: .venv/installed
	$(BIN)/bench run --model matinformer --task demo-cv

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

# Tests the lowest versions that pyproject.toml allows, on its lowest Python. Needs uv on PATH.
test-lower-bounds:
	uv venv -q --clear --python $(MIN_PYTHON) .venv-lower-bounds
	uv pip install -q --python .venv-lower-bounds --only-binary :all: --resolution lowest-direct -e ".[dev]"
	OMP_NUM_THREADS=1 .venv-lower-bounds/bin/pytest -q -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

leaderboard: .venv/installed-dev
	$(BIN)/bench sweep leaderboard/suite.toml
	$(BIN)/bench leaderboard build --readme README.md --docs docs

# Safe to interrupt and repeat: finished runs are skipped, and an unfinished one resumes.
gpu: .venv/installed-dev
	$(BIN)/pytest -q -m gpu
	$(BIN)/bench sweep leaderboard/paper.toml
	$(BIN)/bench leaderboard build --readme README.md --docs docs

# Retakes the README's picture of the site. Needs chromium on PATH.
screenshot: .venv/installed-dev
	$(BIN)/python docs/screenshot.py

# For a GPU node without a network: docs/gpu.md.
gpu-kit: .venv/installed-dev
	$(BIN)/python benchmarks/gpu_kit.py pack

benchmarks: .venv/installed-dev
	$(BIN)/python benchmarks/run.py

# Creates .venv if it is missing, and rejects one that has another Python version than PYTHON.
# `make PYTHON=/path/to/python` overrides .python-version.
check-venv:
	@expected=$$($(PYTHON) $(PRINT_VERSION) 2> /dev/null); \
	actual=$$($(BIN)/python $(PRINT_VERSION) 2> /dev/null); \
	if [ "$$actual" = "$${expected:-$(PYTHON_VERSION)}" ] && [ -x $(BIN)/pip ]; then \
		exit 0; \
	elif [ -z "$$expected" ]; then \
		echo "$(PYTHON) was not found: run 'uv python install $(PYTHON_VERSION)', or get it from https://www.python.org/downloads/" >&2; \
		exit 1; \
	elif [ -e .venv ]; then \
		echo ".venv is not a working Python $$expected environment (found: $${actual:-none}): run 'rm -rf .venv', then make again" >&2; \
		exit 1; \
	else \
		$(PYTHON) -m venv .venv; \
	fi

.venv/installed: pyproject.toml constraints.txt | check-venv
	$(PIP_INSTALL) -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | check-venv
	$(PIP_INSTALL) -e ".[dev]"
	touch .venv/installed $@
