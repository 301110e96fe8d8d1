# Each target installs what it needs into a virtual environment.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
PIP = $(BIN)/python -m pip install --quiet

.PHONY: demo test lint

demo: $(VENV)/.installed
	$(BIN)/clinrel demo

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest

# mypy and import-linter cannot follow the package's directory mapping, so they read a built copy.
lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(PIP) --no-deps --no-compile --target build/typed .
	cd build/typed && $(BIN)/lint-imports ../../pyproject.toml --no-cache
	cd build/typed && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache \
		clinrel ../../*.py ../../benchmarks ../../scripts

$(VENV)/.created: .python-version
	@$(PYTHON) -c "" 2>/dev/null || { \
		echo "$(PYTHON) was not found. Install Python $(PYTHON_VERSION), or run: make PYTHON=/path/to/python" >&2; \
		exit 1; }
	$(PYTHON) -m venv --clear $(VENV)
	touch $@

# On Linux, PyPI's torch depends on gigabytes of CUDA libraries. Without a GPU, prefer PyTorch's CPU wheel.
$(VENV)/.installed: $(VENV)/.created pyproject.toml
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		PIP_CONFIG_FILE=/dev/null $(PIP) --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu torch \
			2>/dev/null || echo "No CPU wheel of torch is reachable; installing PyPI's larger wheel."; \
	fi
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(PIP) --editable ".[$*]"
	touch $@
