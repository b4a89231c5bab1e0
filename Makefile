# Needs only make and Python 3.11 or later; choose another with `make PYTHON=python3.12`.
PYTHON = python3
BIN = .venv/bin
INSTALL = $(BIN)/python -m pip install --constraint constraints.txt --editable
LOCKED_TORCH = 2.13.0
PEERS = fmripnet==1.0.1rc0 brainspace==0.3.0 h5py==3.16.0

.PHONY: demo test test-system test-gpu lint bench generated dist lock

demo: .venv/installed
	$(BIN)/python -m bids_decode.demo

# One thread each, because pytest's workers already fill the cores.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --dist worksteal

test-system: .venv/installed-dev
	$(BIN)/python -m pytest -m system

test-gpu: .venv/installed-dev
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m benchmarks.run --gpu

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck .ci/run scripts/*.sh
	$(BIN)/hadolint Dockerfile

# The peers' own requirements would replace the locked ones.
bench: .venv/installed-dev
	$(BIN)/python -m pip install --no-deps $(PEERS)
	$(BIN)/python -m benchmarks.run

generated: .venv/installed
	$(BIN)/python scripts/describe_options.py

dist: .venv/installed-dev
	$(BIN)/python -m build

lock:
	$(PYTHON) -m venv --clear build/lock
	build/lock/bin/python -m pip install --no-compile torch==$(LOCKED_TORCH) --editable ".[test,dev]"
	scripts/print_lock.sh build/lock/bin/python > build/lock/constraints.txt
	mv build/lock/constraints.txt constraints.txt
	rm -r build/lock

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) ".[test,dev]"
	touch .venv/installed $@
