PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo install test test-slow test-install lint bench scores

demo: install
	$(BIN)/eigentwin run blade

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[test]"
	touch $@

# Two processes of one thread each. A file's tests stay together, as they share fitted models.
test: install
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow

# A clean environment outside the checkout. SOURCE may be a git URL: make test-install SOURCE=git+file://$PWD
SOURCE ?= $$clean/eigentwin-*.whl

test-install: install
	set -e; clean=$$(mktemp -d); trap 'rm -rf "$$clean"' EXIT; \
	$(BIN)/python -m hatchling build --target wheel --directory $$clean; \
	$(PYTHON) -m venv $$clean; \
	$$clean/bin/python -m pip install --quiet --disable-pip-version-check -c constraints.txt $(SOURCE); \
	EIGENTWIN_INSTALLED=$$clean $(CONFINED) $(BIN)/pytest -m install tests/manual

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Speed and memory, in one workspace and in this order, or the scripts given: make bench BENCHMARKS=startup
BENCHMARKS ?= stages answers startup serving readers blade_solver shell_solver sensitivity throughput memory
SCORES := blade_trust blade_chain blade_paper sbibm_tasks updating_few_solves four_storey plate one_field tube \
	rotor rotor_table column_studies

bench: install
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[benchmark]"
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	export EIGENTWIN_WORKSPACE=$${EIGENTWIN_WORKSPACE:-$$scratch}; \
	for script in $(BENCHMARKS); do echo "== $$script"; $(BIN)/python benchmarks/$$script.py; done

# The studies' accuracy, beside their baselines. This takes hours.
scores:
	$(MAKE) bench BENCHMARKS="$(SCORES)"
