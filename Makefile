BIN := .venv/bin
VERSION := $(shell cat .python-version)
# The tests start hundreds of processes, which would each compile the package.
unexport PYTHONDONTWRITEBYTECODE

# A command that succeeds if the interpreter $(1) runs, is of VERSION and has the module $(2).
check_python = $(1) -c 'import sys, $(2); sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")' \
	>/dev/null 2>&1
# Every directory of PATH is tried, because a pyenv shim can exist and fail.
FIND_PYTHON = { echo "$(PYTHON)"; for name in python$(VERSION) python3 python; do \
	echo "$$PATH" | tr : '\n' | sed "s|$$|/$$name|"; done; } | while read -r python; do \
	$(call check_python,"$$python",ensurepip) </dev/null && echo "\"$$python\" -m venv" && break; done
CREATE_VENV = $(or $(shell $(FIND_PYTHON)), \
	$(if $(shell command -v uv),uv venv --seed --python $(VERSION)), \
	$(error artauth needs Python $(VERSION) with venv: install it from python.org, or install uv \
	(docs.astral.sh/uv), which downloads it, and run make again))

.PHONY: install demo test test-unit test-gpu lint benchmark constraints

install: .venv/installed

# Replace a .venv that another Python made, or whose interpreter is gone.
ifeq ($(shell $(call check_python,$(BIN)/python,pip) && echo valid),)
.PHONY: .venv/pyvenv.cfg
endif
.venv/pyvenv.cfg:
	$(CREATE_VENV) --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,benchmark]'
	touch $@

demo: install
ifdef COLLECTION
	$(BIN)/artauth survey "$$COLLECTION" --out "demo/$$(basename "$$COLLECTION")-survey"
else
	$(BIN)/artauth demo --out demo
endif

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

test-unit: install
	$(BIN)/pytest --numprocesses 2 -m 'not slow'

# Every check and benchmark that needs an NVIDIA GPU. The benchmarks need ARTAUTH_TEST_DATA.
test-gpu: install
	$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "no CUDA GPU")'
	$(BIN)/pytest tests/gpu tests/models tests/similarity
	$(BIN)/python -m benchmarks --gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python -m benchmarks $(ONLY)

# Pin what is installed now.
constraints:
	$(BIN)/python -m pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools > constraints.txt
