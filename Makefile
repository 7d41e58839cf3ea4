# make train-vector MODEL=qwen2.5-vl-3b DATA=questions.jsonl OUT=checkpoints/mine ARGS="--seed 1"
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

# Only values typed on the command line count: names this plain are often set in the environment for other ends.
given = $(if $(filter command line,$(origin $(1))),$($(1)))
flag = $(if $(call given,$(1)),$(2) "$($(1))")
# ARGS come first, so that a --config among them cannot override the other three.
FLAGS = $(strip $(call given,ARGS) $(call flag,MODEL,--model) $(call flag,DATA,--data) $(call flag,OUT,--out))

.PHONY: setup constraints train-vector evaluate gpu-check trace study paper release-saes test lint docs bench

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

train-vector evaluate gpu-check: $(READY)
	$(BIN)/mogr $@ $(FLAGS)

# The newest versions that pyproject.toml allows. Raise its lower bounds to them, and run the tests.
constraints:
	$(PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/python -m pip install --quiet --editable ".[dev]"
	{ grep '^#' constraints.txt; .venv-newest/bin/python -m pip freeze --exclude-editable | grep -viE '^(nvidia|cuda|triton)'; } > .venv-newest/constraints.txt
	mv .venv-newest/constraints.txt constraints.txt

trace: $(READY)
	$(BIN)/python probes/layer_trace.py $(FLAGS)

study: $(READY)
	$(BIN)/python probes/cross_model.py $(FLAGS)

paper: $(READY)
	$(BIN)/python train/paper.py $(FLAGS)

release-saes: $(READY)
	$(BIN)/python train/release_saes.py $(FLAGS)

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

.venv-peers/.ready: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	touch $@

bench: $(READY) .venv-peers/.ready
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python -m benchmarks $(FLAGS)
