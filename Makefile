PYTHON ?= python3
BIN := .venv/bin

.PHONY: build demo test conformance coverage peers lint stubs docs bench dist clean

# Compiles only what has changed.
build: .venv/installed
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -m compileall -q actormpi launcher

demo: build
	$(BIN)/actormpi run -n 4 examples/heat.py

test: build peers
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile $(ARGS)

# mpi4py's own tests, on actormpi.
conformance: build
	$(BIN)/python tests/compat/conformance.py $(ARGS)

# Compiled modules report their lines only in a build that traces, which is slow. So it is
# made here, and removed again.
coverage: .venv/installed
	$(MAKE) clean
	ACTORMPI_LINETRACE=1 ACTORMPI_OPTIMIZE=-O0 $(MAKE) build
	-COVERAGE_PROCESS_START=$(CURDIR)/pyproject.toml COVERAGE_FILE=$(CURDIR)/.coverage \
	    PYTHONPATH=$(CURDIR) $(MAKE) test
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report
	$(MAKE) clean

# mpi4py on Open MPI and on MPICH, for the benchmarks and the differential tests.
peers: build
	$(BIN)/python -c "from benchmarks.jobs import install_peers; install_peers()"

lint: build stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy

# Shows mypy that `cython.cimports.actormpi.x` is `actormpi.x`.
stubs:
	rm -rf build/typings
	@for module in $(basename $(shell find actormpi -name '*.pxd' ! -name '*_api.pxd')); do \
	    stub=build/typings/cython/cimports/$$module.pyi; mkdir -p $${stub%/*}; \
	    echo "from $$module import *" | tr / . > $$stub; \
	done

docs: build
	$(BIN)/python docs/make_api.py

bench: build
	$(BIN)/python -m benchmarks $(ARGS)

dist: .venv/installed
	rm -rf dist
	$(BIN)/python -m build $(ARGS)

clean:
	rm -rf build dist actormpi/_built.json
	find actormpi -name '*.so' -delete

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(INSTALL) --editable '.[dev]'
	touch $@
