PYTHON ?= $(if $(filter Windows_NT,$(OS)),python,python3)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --constraint requirements.lock --editable
export ORT_DISABLE_TELEMETRY ?= 1

.PHONY: demo test test-fast lint

demo: .venv/installed
	$(BIN)/pipeline run --data demo --preset quick --device cpu --max-params 100k --out runs/demo

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test-fast: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | .venv/pyvenv.cfg
	$(INSTALL) ".[heic,litert]"
	touch $@

.venv/installed-dev: pyproject.toml requirements.lock | .venv/pyvenv.cfg
	$(INSTALL) ".[dev,heic,litert]"
	touch $@ .venv/installed
