# ONNX Runtime has no build for Python 3.15 yet.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip -qq --disable-pip-version-check
# uv unpacks PyTorch several times as fast as pip, but it does not read pip's settings.
ifdef USE_UV
INSTALL := $(PIP) install uv==0.14.1 && $(BIN)/uv pip install --quiet --python $(BIN)/python
else
INSTALL := $(PIP) install
endif
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile
BUILD_INPUTS := setup.py pyproject.toml $(shell find csrc startup -type f ! -name '*.pyc')
MMDET_FACING := tests/test_config.py tests/checkpoints tests/evaluation tests/datasets/test_transforms.py \
	tests/ops/test_mmcv*.py $(patsubst %,tests/cli/test_%.py,automatic commands mmdet_tools) \
	$(patsubst %,tests/models/test_%.py,against_stock detector mask_edge_loss neck tta xgfl zoo)

.PHONY: setup demo test test-slow test-upstream lint bench gpu-check

setup: $(VENV)/.package

# The lock is complete, so nothing is resolved. That keeps out opencv-python, which mmcv asks for,
# which needs libGL, and which would overwrite the headless build.
$(VENV)/.dependencies: requirements/lock.txt
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 12) <= sys.version_info < (3, 15))' || \
		{ echo "Python 3.12 to 3.14 is needed: name one, as in make PYTHON=python3.14"; exit 1; }
	@command -v $(firstword $(CXX)) >/dev/null || \
		{ echo "The C++ compiler $(CXX) was not found: install it, or name another in CXX"; exit 1; }
	@echo "Installing PyTorch and MMDetection into $(VENV); this takes a few minutes."
	@$(PYTHON) -m venv $(VENV)
	@$(INSTALL) --no-deps -r requirements/lock.txt
	@touch $@

$(VENV)/.package: $(VENV)/.dependencies $(BUILD_INPUTS)
	@echo "Compiling the ops."
	@CXX="$(CXX)" $(PIP) install --no-deps --no-build-isolation --editable .
	@touch $@

demo: setup
	@$(BIN)/matrixnets demo

test: setup
	$(PYTEST)

test-slow: setup
	$(PYTEST) -m slow

$(VENV)/upstream: requirements/upstream.txt | setup
	@rm -rf $@
	@$(PIP) install --no-deps --target $@ -r $<

test-upstream: $(VENV)/upstream
	PYTHONPATH=$(abspath $<):$(abspath tests/upstream) $(PYTEST) $(MMDET_FACING)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: setup
	@for name in models soft_nms roi_align data_reading evaluation; do $(BIN)/python -m benchmarks.$$name || exit; done

gpu-check: setup
	@PYTHON=$(BIN)/python benchmarks/gpu_check.sh $(PARTS)
