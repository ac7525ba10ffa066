PYTHON ?= python3
BIN := .venv/bin

.PHONY: symmetry test docs

symmetry: .venv/.runtime
	$(BIN)/python -m uhecr.benchmarks.symmetry $(ARGS)

test: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile
	$(MAKE) docs

docs: .venv/.tools
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build/html

.venv/.runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.tools: .venv/.runtime
	$(BIN)/pip install -q -c constraints.txt -e '.[test,docs]'
	touch $@
