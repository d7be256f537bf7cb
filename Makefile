PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
TORCH_SPEC ?= torch==2.13.0
WORKERS ?= 2
BIN := .venv/bin
INSTALLED := .venv/.installed
# uv writes no bytecode, so every process would compile JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-host test-presets test-simulators test-torch lint format
.PHONY: bench-tune
.PHONY: test-newest test-docstrings test-wheel test-install pin
.PHONY: test-gpu-programs pin-gpu-programs bench-gpu-programs
.PHONY: bench bench-ppo bench-tvf bench-atari bench-ensemble bench-evolution bench-datasets
.PHONY: bench-imitation bench-logging bench-report bench-scale bench-commands bench-plot
.PHONY: bench-targets bench-recurrent

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxrl-suite needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@

demo: $(INSTALLED)
	$(BIN)/python scripts/demo.py

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses $(WORKERS) $(ARGS)

# The newest Python gets a newer JAX than the oldest can.
.venvs/newest/.installed: pyproject.toml | $(INSTALLED)
	$(BIN)/uv venv --quiet --allow-existing --no-project --python $(NEWEST_PYTHON) $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --editable '.[dev]'
	touch $@

test-newest: .venvs/newest/.installed
	.venvs/newest/bin/pytest --numprocesses $(WORKERS) $(ARGS)

test-slow: test-docstrings
	$(BIN)/pytest --numprocesses $(WORKERS) -m slow $(ARGS)

test-docstrings: $(INSTALLED)
	$(BIN)/pytest --numprocesses $(WORKERS) --doctest-modules \
		$(shell grep -rl --include='*.py' '>>> ' src)

test-host: $(INSTALLED)
	$(BIN)/pytest --numprocesses $(WORKERS) -m host $(ARGS)

# What the `target` extra adds to an environment. It lies apart, so that other tests run without it.
%/cuda-plugin/.ready: %/.installed | $(INSTALLED)
	rm -rf $(@D)
	$(BIN)/uv pip install --quiet --python $* --target $(@D) 'nvidia-cuda-nvcc-cu12==12.9.*' \
		jax-cuda12-plugin==$$($*/bin/python -c 'from jaxlib import __version__; print(__version__)')
	touch $@

GPU_TESTS = PYTHONPATH=$(CURDIR)/$(1)/cuda-plugin $(1)/bin/pytest --numprocesses $(WORKERS) \
	-m gpu_programs tests/gpu_programs $(ARGS)

test-gpu-programs: .venv/cuda-plugin/.ready .venvs/newest/cuda-plugin/.ready
	$(call GPU_TESTS,.venv)
	$(call GPU_TESTS,.venvs/newest)

# After a change that lowers a count, or that is worth a higher one.
pin-gpu-programs:
	JAXRL_PIN=1 $(MAKE) test-gpu-programs

# At the lower bounds, since the everyday environment has the newest releases.
test-wheel: $(INSTALLED)
	$(BIN)/python scripts/check_install.py --source wheel --dependencies lowest \
		--extras gymnasium atari video onnx tensorboard wandb minari

test-install: $(INSTALLED)
	$(BIN)/python scripts/check_install.py --source git --dependencies lowest \
		--extras envpool brax craftax jumanji pgx playground
	$(BIN)/python scripts/check_install.py --source wheel --python $(NEWEST_PYTHON)
	$(BIN)/python scripts/check_install.py --source git --python $(NEWEST_PYTHON)

# About 3 GB, so apart from the everyday environment.
.venvs/simulators/.installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[dev,envpool,brax,craftax,jumanji,pgx,playground]' pybullet
	touch $@

test-simulators: .venvs/simulators/.installed
	.venvs/simulators/bin/pytest -m simulators tests/host $(ARGS)

test-presets: $(INSTALLED)
	$(BIN)/pytest -m presets -rP $(ARGS)

# Torch goes in first and alone, so that pip picks the build that TORCH_SPEC names.
.venvs/torch/.installed: pyproject.toml
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet '$(TORCH_SPEC)'
	$(@D)/bin/pip install --quiet --editable '.[dev]' 'stable-baselines3==2.9.*' onnxruntime
	touch $@

test-torch: .venvs/torch/.installed
	.venvs/torch/bin/pytest --numprocesses $(WORKERS) tests/torch_parity $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After adding to the public surface, or changing a config's help.
pin: $(INSTALLED)
	JAXRL_PIN=1 $(BIN)/pytest -m '' tests/test_public_surface.py
	$(BIN)/python scripts/config_reference.py

format: $(INSTALLED)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Each peer has an environment of its own: Rejax needs an older gymnax, and we need no torch.
.venvs/%/.installed: scripts/bench/requirements-%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $(if $(filter sb3,$*),'$(TORCH_SPEC)') --requirement $<
	touch $@

BENCHMARKS := ppo commands scale tvf recurrent datasets targets atari imitation logging
BENCHMARKS += report ensemble evolution gpu-programs tune

# One after the other, even under -j: each needs the machine to itself. One that fails, or misses
# its target, stops neither the others nor the plot.
bench:
	@failed=; \
	for name in $(BENCHMARKS) plot; do \
		$(MAKE) bench-$$name || failed="$$failed bench-$$name"; \
	done; \
	test -z "$$failed" || { echo "Failed, or missed a target:$$failed" >&2; exit 1; }

bench-commands: $(INSTALLED) .venvs/rejax/.installed
	$(BIN)/python scripts/bench/time_commands.py $(ARGS)

bench-ppo: $(INSTALLED) .venvs/rejax/.installed .venvs/sb3/.installed
	$(BIN)/python scripts/bench/compare_ppo.py $(ARGS)

bench-targets: $(INSTALLED) .venvs/rejax/.installed .venvs/sb3/.installed .venvs/rltools/.installed
	$(BIN)/python scripts/bench/compare_targets.py $(ARGS)

bench-recurrent: $(INSTALLED) .venvs/sb3/.installed
	$(BIN)/python scripts/bench/compare_recurrent.py $(ARGS)

bench-scale: $(INSTALLED)
	$(BIN)/python scripts/bench/time_scale.py $(ARGS)

bench-tvf: $(INSTALLED)
	$(BIN)/python scripts/bench/time_tvf.py $(ARGS)

bench-atari: $(INSTALLED) .venvs/sb3/.installed
	$(BIN)/python scripts/bench/compare_atari.py $(ARGS)

bench-ensemble: $(INSTALLED) .venvs/torch/.installed
	$(BIN)/python scripts/bench/compare_ensemble.py $(ARGS)

bench-evolution: $(INSTALLED) .venvs/torch/.installed .venvs/evosax/.installed
	$(BIN)/python scripts/bench/compare_evolution.py $(ARGS)

bench-datasets: $(INSTALLED) .venvs/torch/.installed
	$(BIN)/python scripts/bench/compare_datasets.py $(ARGS)

bench-imitation: $(INSTALLED) .venvs/torch/.installed
	$(BIN)/python scripts/bench/compare_imitation.py $(ARGS)

bench-logging: $(INSTALLED)
	$(BIN)/python scripts/bench/time_logging.py $(ARGS)

bench-report: $(INSTALLED)
	$(BIN)/python scripts/bench/time_report.py $(ARGS)

bench-gpu-programs: .venv/cuda-plugin/.ready .venvs/rejax/cuda-plugin/.ready
	PYTHONPATH=.venv/cuda-plugin $(BIN)/python scripts/bench/count_gpu_programs.py $(ARGS)

bench-tune: $(INSTALLED)
	$(BIN)/python scripts/bench/compare_tuning.py $(ARGS)

bench-plot: $(INSTALLED)
	$(BIN)/python scripts/bench/plot.py $(ARGS)
