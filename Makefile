PYTHON ?= python3
# The newest JAX may need a newer Python than the default one.
NEWEST_PYTHON ?= $(PYTHON)
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2
# Most of a small test's time is compilation, so these trade the speed of a program for less of it.
UNOPTIMISED := --xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true \
	--xla_cpu_parallel_codegen_split_count=1
# XLA's older code generator takes half as long on small programs, in the versions that have it.
OLDER := --xla_cpu_use_fusion_emitters=false
IF_KNOWN = $(shell exec 2>/dev/null; XLA_FLAGS=$(1) $(BIN)/python -c "import jax; jax.devices()" && echo $(1))
CHEAPLY = XLA_FLAGS="$(UNOPTIMISED) $(call IF_KNOWN,$(OLDER))" JAX_TRACEBACK_IN_LOCATIONS_LIMIT=0
# The counts of `gpu-compile` depend on the compiler, so it has one version of its own.
COUNTED_JAX := 0.10.2
CUDA := .venv/cuda-$(COUNTED_JAX)
SMOKE := -m pytest -q -p no:cacheprovider tests/test_smoke.py

.PHONY: run test test-all validate test-versions lint docs bench gpu-compile gpu-check

run: .venv/.base
	$(BIN)/jaxbandit paper

test: .venv/.dev
	$(CHEAPLY) $(PYTEST) --dist loadgroup -m "not (slow or full_size or validate)"

test-all: test
	$(CHEAPLY) $(PYTEST) --dist loadgroup -m "slow and not (full_size or validate)"
	$(PYTEST) --dist loadgroup -m "full_size and not validate"

# Compiled as users compile it, which is also how the releases' play is checked here.
validate: .venv/.dev
	$(PYTEST) --dist worksteal -m validate
	$(PYTEST) --dist loadgroup tests/test_released.py

test-versions:
	$(PYTHON) -m venv .venv/lowest
	$(PYTHON) .ci/lowest.py > .venv/lowest/constraints.txt
	.venv/lowest/bin/pip install --quiet --no-compile --constraint .venv/lowest/constraints.txt -e . pytest hypothesis
	.venv/lowest/bin/python $(SMOKE)
	$(NEWEST_PYTHON) -m venv .venv/newest
	.venv/newest/bin/pip install --quiet --no-compile --upgrade --upgrade-strategy eager -e . pytest hypothesis
	.venv/newest/bin/python $(SMOKE)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Afresh, since Sphinx does not check the links of a page that has not changed.
docs: .venv/.docs
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	cp build/site/README.html build/site/index.html

bench: .venv/.bench
	$(BIN)/python -m benchmarks

# CASES names the policies to count. By default it counts all.
gpu-compile: .venv/.base $(CUDA)/.done
	JAX_PLATFORMS=cpu PYTHONPATH=$(CUDA) \
	XLA_FLAGS="--xla_gpu_cuda_data_dir=$(CUDA)/nvidia/cuda_nvcc $$XLA_FLAGS" \
	$(BIN)/python -m benchmarks.gpu_counts $(CASES)

# In the active environment, since that is where a JAX for the GPU is.
gpu-check:
	timeout 240 $(PYTHON) -m pytest -v -m "not validate" tests/engine/test_lockstep.py tests/engine/test_teams.py
	timeout 230 $(PYTHON) -m benchmarks.gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(CUDA)/.done: | $(BIN)/python
	$(BIN)/pip install --quiet --no-deps --no-compile --upgrade --target $(CUDA) \
		$(patsubst %,%==$(COUNTED_JAX),jax jaxlib jax-cuda12-pjrt jax-cuda12-plugin) \
		nvidia-cuda-nvcc-cu12==12.9.86
	touch $@

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev .venv/.docs .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
