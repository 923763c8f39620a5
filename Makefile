# Each target does its own set-up, in .venv. Needs Python 3.11 or later: make test PYTHON=python3.14
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-firefox test-without-torch lint

demo: $(VENV)/.base
	$(BIN)/boxwood demo

test: $(VENV)/.dev
	$(PYTEST)

test-firefox: $(VENV)/.dev
	BROWSER_UNDER_TEST=firefox $(BIN)/pytest -m firefox tests/studio

# Give it an environment of its own: make test-without-torch VENV=.venv-light
test-without-torch: $(VENV)/.test
	$(PYTEST)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Boxwood needs Python 3.11 or later. Name one with PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# TrackEval asks for the desktop OpenCV wheel, which would overwrite the headless one.
# OpenVINO asks for a package that sends telemetry.
$(VENV)/.dev: WITHOUT_DEPENDENCIES := openvino
$(VENV)/.dev $(VENV)/.test: $(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	$(BIN)/pip install --quiet --no-deps trackeval==1.3.0 $(WITHOUT_DEPENDENCIES)
	touch $(VENV)/.base $@
