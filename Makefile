PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint requirements/pins.txt

.PHONY: run test test-quick lint

run: .venv/frameworks
	$(BIN)/watchd trigger

# Tests start watchd hundreds of times, and PYTHONDONTWRITEBYTECODE would have it compiled anew at each.
# Four processes keep two cores busy, since tests also wait: for sleeping studies, schedules and servers.
test: lint .venv/transformers
	$(BIN)/python -m compileall -q watchd
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

test-quick: .venv/tools
	$(BIN)/pytest -n 2 -m quick --ignore tests/kernels --ignore tests/studies

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/base: pyproject.toml requirements/pins.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "watchd needs Python 3.11 or later: make PYTHON=python3.12")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	@touch $@

.venv/tools: .venv/base
	$(PIP) --editable '.[dev]'
	@touch $@

# One at a time, so that a framework with no build for this platform costs only its own studies.
.venv/frameworks: .venv/base requirements/frameworks.txt requirements/triton.txt
	@grep -v '^#' requirements/frameworks.txt | while read -r line; do \
		echo "installing $${line%%;*}"; \
		$(PIP) "$$line" || echo "$${line%%;*} could not be installed; its studies will be skipped"; \
	done
	@$(BIN)/python -m pip show --quiet triton 2>/dev/null || $(PIP) --requirement requirements/triton.txt \
		|| echo "triton could not be installed; its studies will be skipped"
	@touch $@

# For the test of the pretrained example, which skips without it.
.venv/transformers: .venv/frameworks
	$(PIP) transformers || echo "transformers could not be installed; its test will be skipped"
	@touch $@
