# Each target first installs what it needs, and builds what is out of date.
#
#   make build   the library, the tests, the `adjoin` command and the Python package, in .venv
#   make demo    differentiate a small graph, then rank sentences with a real model
#   make test    the C++ and Python tests, in WORKERS processes
#   make wheel   a wheel and a source distribution, in DIST
#   make test-install  install in each supported way, and run a model from there
#   make test-models  slower checks against the `transformers` package
#   make sanitize  the C++ tests under each sanitizer, with guard pages
#   make fuzz    fuzz each parser for SECONDS; ONLY=name picks one
#   make lint    formatting, static checks and the direction of dependencies
#   make format  rewrite the sources as `make lint` wants them formatted
#   make bench   compare with PyTorch, JAX and ONNX Runtime; ONLY=name picks one workload
#   make bench-call  time one call from C++
#   make clean   remove the build, but not .venv
#
# DEVICE=cuda picks the device for demo and bench. PYTHON, CXX and CC matter on the first build.

PYTHON ?= python3
DEVICE ?= cpu
ONLY ?=
JSON ?= build/bench.json
WORKERS ?= 2
DIST ?= dist
SECONDS ?= 600

BUILD := build/release
BIN := .venv/bin
# `transformers` needs an older `tokenizers` than the examples do, and so gets a venv of its own.
PEERS_BIN := build/peers-venv/bin
PEERS_PYTHON := PYTHONPATH="$(abspath $(BUILD))/python" $(PEERS_BIN)/python
CPP_FILES = $(shell find bench include src cli examples python tests -name '*.[ch]pp')

.PHONY: build demo test wheel test-install test-models sanitize fuzz lint format bench bench-call
.PHONY: clean product configure gpu-tools lint-tools peers-venv
.NOTPARALLEL:

build: configure
	cmake --build $(BUILD)

demo: product
	@$(BIN)/python scripts/install_python_packages.py demo
	$(BIN)/python examples/demo.py --device $(DEVICE)

test: build gpu-tools
	@scripts/install_system_packages.sh test
	@$(BIN)/python scripts/install_python_packages.py demo test
	scripts/run_cpp_tests.sh $(BUILD) $(WORKERS)
	$(BIN)/python -m pytest -n $(WORKERS)

wheel: configure
	@$(BIN)/python scripts/install_python_packages.py wheel
	scripts/build_wheel.sh $(BUILD) $(DIST)

test-install: product
	@scripts/install_system_packages.sh test
	@$(BIN)/python scripts/install_python_packages.py demo test wheel
	ADJOIN_BUILD=$(BUILD) $(BIN)/python -m pytest -n $(WORKERS) --dist loadgroup tests/install

test-models: product peers-venv
	@$(PEERS_PYTHON) scripts/install_python_packages.py test-models
	$(PEERS_PYTHON) -m pytest tests/models

sanitize: gpu-tools
	scripts/build_sanitized.sh address adjoin_tests
	ADJOIN_GUARD_PAGES=after scripts/run_cpp_tests.sh build/address $(WORKERS)
	scripts/build_sanitized.sh thread adjoin_tests
	scripts/run_cpp_tests.sh build/thread $(WORKERS)

fuzz: product
	@$(BIN)/python scripts/install_python_packages.py demo test
	scripts/build_sanitized.sh address adjoin_fuzz
	PYTHONPATH=tests/python $(BIN)/python tests/fuzz/run.py build/address/tests/fuzz/adjoin_fuzz \
	    --seconds $(SECONDS) $(if $(ONLY),--only $(ONLY))

lint: lint-tools
	$(BIN)/python scripts/check_layers.py
	@echo clang-format && clang-format-19 --dry-run --Werror $(CPP_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	@echo clang-tidy && scripts/tidy.sh $(filter %.cpp,$(CPP_FILES))

format: lint-tools
	@clang-format-19 -i $(CPP_FILES)
	$(BIN)/ruff format .

bench: product peers-venv
	@$(PEERS_PYTHON) scripts/install_python_packages.py bench
	$(PEERS_PYTHON) -m bench $(if $(ONLY),--only $(ONLY)) --device $(DEVICE) --json $(JSON)
	$(PEERS_PYTHON) -m bench.chart $(JSON) --output $(basename $(JSON)).svg

bench-call: configure
	cmake --build $(BUILD) --target time_call
	$(BUILD)/time_call

clean:
	rm -rf $(BUILD) build/address build/thread build/tidy

# All that a user runs, without the tests.
product: configure
	cmake --build $(BUILD) --target adjoin_cli adjoin_python

configure:
	@PYTHON='$(PYTHON)' scripts/configure.sh $(BUILD)

# Without these, the tests skip Vulkan and WebGPU where there is no GPU.
gpu-tools: configure
	@scripts/install_vulkan_tools.sh
	@scripts/install_webgpu.sh --if-possible

lint-tools: configure
	@scripts/install_system_packages.sh lint
	@$(BIN)/python scripts/install_python_packages.py demo lint

peers-venv: configure
	@test -x $(PEERS_BIN)/pip || $(BIN)/python -m venv $(dir $(PEERS_BIN))
