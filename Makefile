# Each target first sets up .venv. `make VENV= TARGET` uses the Python environment that is already active.
PYTHON ?= python3
VENV ?= .venv
# The shipped kernels, and the generated ones: a layer's is called `message`, and a loop nest's end in their number.
ALL_KERNELS := $(addprefix kns=,$(basename $(notdir $(wildcard cuda/*/*.cu))) message) 'regex=^_Z[0-9]+\w+_[0-9]+I'
KERNEL_TESTS := tests/kernels tests/affine/test_kernels.py tests/solvers/test_kernels.py tests/pytorch/test_edges.py \
	tests/solvers/test_solving.py::test_it_meets_the_tolerance tests/pytorch/test_padding.py::test_sampled_batches \
	tests/pytorch/test_graphs.py::test_a_graph_that_takes_several_blocks_to_group \
	tests/solvers/test_multigrid.py tests/nests/test_kinds.py tests/nests/test_extremes.py tests/pytorch/test_messages.py
SELECTION_TESTS := tests/scheduling tests/test_plans.py tests/affine/test_kernels.py tests/kernels/test_spmv_cases.py \
	tests/kernels/test_dense_cases.py::test_odd_widths

# The CUDA libraries are 1.1 GB, so they are installed only where a driver answers.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA.* Version: *\([0-9]*\).*/\1/p' | head -n 1)
GPU_EXTRA := $(if $(CUDA),$(if $(filter 12,$(CUDA)),cuda12,cuda13))
INSTALLED := $(if $(VENV),$(VENV)/.installed-$(or $(GPU_EXTRA),cpu))
RUN := $(if $(VENV),$(VENV)/bin/python,$(PYTHON)) -m
comma := ,

.PHONY: campaign test test-small lint sanitize memcheck racecheck install wheel figures

campaign: $(INSTALLED)
	@$(RUN) autotune_lib campaign $(if $(MATRICES),--matrices "$$MATRICES")

test: $(INSTALLED)
	$(RUN) pytest -q -n auto --maxprocesses 16 --dist worksteal

# The tests of selection and of the defaults, on an emulated card with 99 KB of shared memory and 6 MB of L2.
test-small: $(INSTALLED)
	CUDA_VISIBLE_DEVICES= EMULATED_CARD=small $(RUN) pytest -q -n auto --maxprocesses 16 --dist worksteal $(SELECTION_TESTS)

lint: $(INSTALLED)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

# Needs a GPU and the CUDA toolkit. The sanitizer's backtraces of the host would keep Python's frames alive, and
# with them their GPU memory. The tests run in one process, because the sanitizer hangs under many of xdist's workers.
sanitize: memcheck racecheck
memcheck racecheck: $(INSTALLED)
	compute-sanitizer --tool $@ --error-exitcode 1 --report-api-errors no --show-backtrace device \
		--target-processes all $(addprefix --kernel-name ,$(or $(addprefix kns=,$(KERNELS)),$(ALL_KERNELS))) \
		$(RUN) pytest -q $(KERNEL_TESTS) \
		-k "not (compile or _cases)$(if $(KERNELS), and ($(subst $() , or ,$(KERNELS))))"

install: $(INSTALLED)

# Builds the wheel, and runs its campaign and its library in an empty folder.
wheel: $(INSTALLED)
	$(RUN) pip wheel --quiet --no-deps --wheel-dir dist .
	$(RUN) tests.installed dist/autotune_lib-*.whl

# Tunes the shipped database and measures the published figures, or only PARTS. docs/results.md has the details.
figures: $(INSTALLED)
	$(RUN) benchmarks figures $(PARTS)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(RUN) pip install --quiet --editable ".[tune,dev$(if $(GPU_EXTRA),$(comma)$(GPU_EXTRA))]"
	@touch $@
