PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
PEER_PYTHON := 3.14
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

UV := .venv/bin/python pipeline/run_uv.py
INSTALL := $(UV) pip install --python .venv --constraint requirements/pins.txt
STUDY := pipeline/paper/dvc.yaml

.PHONY: repro paper report docs ready test lint baseline bench peers pins check-python

repro: ready
	.venv/bin/dvc repro

# make paper ONLY='run@ciao-*' runs some of the study's stages.
paper: ready
	.venv/bin/dvc repro $(if $(ONLY),--glob '$(STUDY):$(ONLY)',$(STUDY))

report: .venv/pipeline
	.venv/bin/dvc repro --force --single-item $(STUDY):report

docs: .venv/pipeline
	.venv/bin/python pipeline/settings_page.py

# The pipeline uses torch-scatter only on a GPU.
ready: .venv/pipeline
	@if command -v nvidia-smi >/dev/null; then .venv/bin/python pipeline/install_scatter.py; fi

# One process for each core, so each gets one torch thread, and idle threads must not spin.
test: lint
	.venv/bin/python pipeline/install_scatter.py --cpu-fallback $(if $(CI),--required)
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive \
	    .venv/bin/pytest -ra --numprocesses auto --maxprocesses 4 --dist loadfile \
	    --no-loadscope-reorder $(ARGS)

lint: .venv/dev
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-cache

# Regenerates dvc.lock and the gated metrics. REASON='...' accepts them as an intended change.
baseline: ready
	.venv/bin/dvc repro --force
	rm -rf .work/baseline
	.venv/bin/socialrec run --out .work/baseline
	cp .work/baseline/metrics/test.json metrics/sr-bs-plus.json
	.venv/bin/socialrec run --set demo.feedback=clicks --out .work/baseline --overwrite
	cp .work/baseline/metrics/test.json metrics/sr-bs-plus-clicks.json
	$(if $(REASON),.venv/bin/python pipeline/gate.py accept "$$REASON")

bench: .venv/bench peers
	.venv/bin/python pipeline/install_scatter.py --cpu-fallback --required
	.venv/bin/python -m benchmarks $(ARGS)

# The benchmark peers that have no wheels for PYTHON_VERSION get an environment of their own.
peers: .work/peers/installed

# Pins the latest releases. Each build of torch pins its own CUDA libraries and Triton.
COMPILE := $(UV) pip compile --quiet --universal --upgrade --no-header --no-annotate
pins: .venv/tools
	$(COMPILE) --python-version $(PYTHON_VERSION) --output-file .venv/pins.txt \
	    pyproject.toml --extra pipeline --extra serve $(addprefix requirements/,tools.txt dev.txt bench.txt)
	grep -Ev '^(cuda-|nvidia-(cu|n)|triton)' .venv/pins.txt >requirements/pins.txt
	$(COMPILE) --python-version $(PEER_PYTHON) --output-file requirements/peer-pins.txt \
	    requirements/peers.txt

# The pinned releases have no wheels for other versions, and pip would compile them from source.
check-python:
	@if [ -d .venv ]; then python=.venv/bin/python remedy='Delete it (rm -rf .venv) and rerun make.'; \
	else python='$(PYTHON)' remedy='Install it and run: make $(MAKECMDGOALS) PYTHON=python$(PYTHON_VERSION)'; fi; \
	actual=$$("$$python" -c 'import sys; print("Python %d.%d" % sys.version_info[:2])' 2>/dev/null); \
	if [ "$$actual" != 'Python $(PYTHON_VERSION)' ]; then \
	    echo "socialrec requires Python $(PYTHON_VERSION), but $$python is $${actual:-not runnable}. $$remedy" >&2; \
	    exit 1; \
	fi

.venv/tools: requirements/tools.txt | check-python
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --constraint requirements/pins.txt --requirement $<
	touch $@

.venv/pipeline: .venv/tools pyproject.toml requirements/pins.txt
	$(INSTALL) --editable ".[pipeline,serve]"
	touch $@

.venv/dev .venv/bench: .venv/%: requirements/%.txt .venv/pipeline
	$(INSTALL) --requirement $<
	touch $@

.work/peers/installed: requirements/peer-pins.txt | .venv/tools
	$(UV) venv --clear --no-project --python $(PEER_PYTHON) $(@D)
	$(UV) pip install --python $(@D) --requirement $<
	touch $@
