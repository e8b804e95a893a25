BIN := .venv/bin
PARALLEL := --numprocesses logical --maxprocesses 4 --dist worksteal
PRINT_IF_SUPPORTED := import sys; sys.version_info >= (3, 14) and print(sys.executable)

# Each name is also tried outside the checkout, because pyenv's shims fail inside it when the
# version in .python-version is not installed.
PYTHON ?= $(shell for name in python3.14 python3.15 python3; do for directory in . /; do \
	(cd $$directory && $$name -c '$(PRINT_IF_SUPPORTED)' 2>/dev/null) | grep . && exit; done; done)

# Modules are compiled when first imported, which is far quicker than compiling all at install.
unexport PYTHONDONTWRITEBYTECODE
# In seconds. A caching mirror can be slow to start on PyTorch's large wheels.
export UV_HTTP_TIMEOUT ?= 300

.PHONY: install demo docs test test-gpu

install: .venv/.installed

# uv downloads and unpacks in parallel. It does not read pip's settings, so it is given pip's index.
.venv/.installed: setup.py mmseg_advstyle/version.py
	@"$(PYTHON)" -c '$(PRINT_IF_SUPPORTED)' 2>/dev/null | grep -q . || { \
		echo "Python 3.14 or later is required. Run: make PYTHON=/path/to/python" >&2; exit 1; }
	@$(BIN)/python -c '$(PRINT_IF_SUPPORTED)' 2>/dev/null | grep -q . || \
		"$(PYTHON)" -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	UV_INDEX_URL="$${UV_INDEX_URL:-$${PIP_INDEX_URL:-$$($(BIN)/pip config get global.index-url 2>/dev/null)}}" \
		$(BIN)/uv pip install --python $(BIN)/python --system-certs \
		--editable '.[onedl,foundation,export,dev]' opencv-python-headless
	$(BIN)/python -c 'import mmseg_advstyle.apis'
	touch $@

demo: install
	$(BIN)/advstyle demo --work-dir work_dirs/demo

docs: install
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# These tests hold results equal to the bit, which a GPU does not promise, so they never see one.
test: install docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest $(PARALLEL)

test-gpu: install
	PYTHON=$(BIN)/python tools/test_gpu.sh
