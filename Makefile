PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo activations test test-oldest coverage lint benchmark gpu-check

demo: $(VENV)/.demo
	$(BIN)/python examples/iris.py --output iris.png

# `make activations DEVICE=cuda` runs it on a card.
activations: $(VENV)/.test
	$(BIN)/python examples/activations.py --device $(or $(DEVICE),cpu)

# Each worker gets one core and no plugins of other packages. It keeps the memory that it frees,
# since on a virtual machine taking it back from the system costs a seventh of the time.
# Bytecode is kept, or each worker and each subprocess would compile the package afresh.
test: export OMP_NUM_THREADS = 1
test: export PYTHONDONTWRITEBYTECODE =
test: export PYTEST_DISABLE_PLUGIN_AUTOLOAD = 1
test: export MALLOC_MMAP_THRESHOLD_ = 1000000000
test: export MALLOC_TRIM_THRESHOLD_ = 1000000000
test: $(VENV)/.test
	$(BIN)/python -m pytest -q -p xdist.plugin -n auto --maxprocesses 8 --dist worksteal $(OPTIONS)

# A quick part of the tests, with each required package in the oldest series that is allowed.
OLDEST = $(abspath $(VENV))/oldest
QUICK = tests/test_steps.py tests/test_function.py tests/solvers/test_attempts.py tests/stats \
	$(addprefix tests/estimators/test_,archive.py errors.py gaps.py incremental.py pca.py)
test-oldest: $(VENV)/.test $(VENV)/.oldest
	PYTHONPATH=$(OLDEST) XPCA_ONLY=numpy,torch,pretend-cuda $(MAKE) test OPTIONS="$(QUICK)"

# The lines of the package that no test runs.
coverage: $(VENV)/.test
	$(MAKE) test OPTIONS="-p pytest_cov --cov=xpca --cov-report=term-missing:skip-covered $(OPTIONS)"

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.test
	$(BIN)/python -m tests.benchmarks

# Installs nothing. It uses the virtual environment if there is one, and else $(PYTHON).
# For example: make gpu-check OPTIONS="--deadline 300 --output h100.md"
gpu-check:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m tests.gpu_check --device $(or $(DEVICE),cuda) $(OPTIONS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[plot]"
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[test]"
	touch $@

$(VENV)/.oldest: pyproject.toml | $(BIN)/python
	rm -rf $(OLDEST)
	$(BIN)/python -m pip install -q --no-deps --target $(OLDEST) $$($(BIN)/python -c "import tomllib; \
		print(*tomllib.load(open('$<', 'rb'))['project']['dependencies'])" | sed -E 's/>=([0-9.]+)/==\1.*/g')
	touch $@
