PYTHON ?= python3
VENV ?= .venv
DALI ?= dali-cuda130
BIN := $(VENV)/bin

ifeq ($(shell nvidia-smi -L >/dev/null 2>&1 && echo yes),yes)
RUNTIME := onnx-gpu
OTHER_RUNTIME := onnxruntime
GPU_EXTRAS := ,$(DALI),tensorrt
else
RUNTIME := onnx
OTHER_RUNTIME := onnxruntime-gpu
endif

# The two builds of ONNX Runtime share their files, so a change of build removes both first.
define install
	@if $(BIN)/pip show -q $(OTHER_RUNTIME) 2>/dev/null; then \
		$(BIN)/pip uninstall -y onnxruntime onnxruntime-gpu; fi
	$(BIN)/pip install -e '.[$(1)]'
	@touch $@
endef

.PHONY: help demo install test lint bench gpu-check gpu-sanitize

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

demo: $(VENV)/.base-$(RUNTIME) ## Set up, and train on made-up data
	$(BIN)/ganfuse demo

install: $(VENV)/.full-$(RUNTIME) ## Set up with the test extras, and the GPU ones if there is a GPU

# One thread for each worker: the tests' nets are too small to use more.
test: $(VENV)/.test-$(RUNTIME) ## Set up, and run the tests; ARGS goes to pytest
	OMP_NUM_THREADS=1 $(BIN)/pytest -n logical --maxprocesses 4 --dist loadfile --timeout 600 $(ARGS)

lint: $(VENV)/.test-$(RUNTIME) ## Check format, lint and types
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy

SLOWDOWN ?= 10%
bench: $(VENV)/.test-$(RUNTIME) ## Benchmark and store; COMPARE=0001 fails on a SLOWDOWN from that run
	$(BIN)/pytest bench --benchmark-autosave $(ARGS) \
		$(if $(COMPARE),--benchmark-compare=$(COMPARE) --benchmark-compare-fail=median:$(SLOWDOWN))

AT_HAND := $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
gpu-check: ## Run the GPU tests and benchmarks; installs nothing
	$(AT_HAND) -m bench.gpu_check $(ARGS)

# torch's allocator would hide an overrun inside its pool. Without it no graph can be captured, so
# the tests that time kernels are left out.
gpu-sanitize: ## Run the kernel tests under compute-sanitizer; installs nothing
	$(AT_HAND) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU.")'
	PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1 --target-processes all \
		$(AT_HAND) -m pytest -q -n 4 tests/kernels tests/cgan/test_maxout.py tests/cgan/test_losses.py \
		--ignore tests/kernels/test_compile.py --ignore tests/kernels/test_choice.py $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
		sys.exit("ganfuse needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base-$(RUNTIME): pyproject.toml | $(BIN)/pip
	$(call install,$(RUNTIME))

FULL := test,$(RUNTIME)$(GPU_EXTRAS)
$(VENV)/.full-$(RUNTIME): pyproject.toml | $(BIN)/pip
	$(call install,$(FULL))

TEST := test,$(RUNTIME),$(DALI),tensorrt-rtx
$(VENV)/.test-$(RUNTIME): pyproject.toml | $(BIN)/pip
	$(call install,$(TEST))
