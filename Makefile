# Makes the environments; Python 3.11 or 3.12.
HOST_PYTHON ?= python3
PYTHON ?= $(firstword $(wildcard .venv/bin/python) python3)
# On a GPU machine: make setup EXTRAS=gpu,export,gateway,perf,dev
DEFAULT_EXTRAS := cpu,export,gateway,itn,perf,dev
EXTRAS ?= $(or $(file < .venv/extras),$(DEFAULT_EXTRAS))

BIN := .venv/bin
ANALYZER := .venv/perf_analyzer

.PHONY: setup test test-docs test-real test-agents soak lint keywords demo perf gpu-check gpu-kit gpu-rehearsal fixtures \
	finetune trained-fixtures FORCE
.DELETE_ON_ERROR:

setup: .venv/installed $(BIN)/perf_analyzer .venv/numpy2

test: setup
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-docs: setup
	$(BIN)/pytest -m slow_docs tests/docs $(ARGS)

test-real: setup build/nemo/standin.nemo
	OMP_NUM_THREADS=$$(nproc) $(BIN)/pytest -s -m real_weights $(ARGS)

build/nemo/standin.nemo: | .venv-reference/installed
	.venv-reference/bin/python tests/reference/convert_v3.py build/nemo

test-agents: setup .venv-agents/installed
	$(BIN)/pytest -m agents tests/agents $(ARGS)

.venv-agents/installed: tests/agents/requirements.txt
	$(HOST_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -r $<
	touch $@

soak: setup
	SOAK_STREAMS=1000 SOAK_SECONDS=600 $(BIN)/pytest -s tests/server/streaming/test_soak.py $(ARGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

keywords: setup
	$(BIN)/python tests/support/write_keywords.py

demo: setup
	@$(BIN)/python -m nemotron_perf.demo build/demo

REPO ?= build/demo
perf: setup
	$(BIN)/python -m nemotron_perf.bench.suite "$(REPO)" $(if $(MANIFEST),"$(MANIFEST)") -o build/perf $(ARGS)

SPEECH_MANIFEST ?= $(wildcard ../shared/speech/manifest.jsonl)
WITH_SPEECH = $(if $(SPEECH_MANIFEST),SPEECH_MANIFEST="$(SPEECH_MANIFEST)")
# Where gpu_kit/install.py puts the kit.
KIT_HOME ?= build/gpu-host
PYTHON_312 ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.12.*/bin/python3.12) python3.12)

# Needs only torch, numpy and onnx, and no network.
gpu-check:
	$(WITH_SPEECH) PYTHONPATH=client:server:export:perf \
		$(firstword $(wildcard $(KIT_HOME)/env/check/bin/python3) $(PYTHON)) -m nemotron_perf.gpu_check $(ARGS)

gpu-kit: .venv/installed
	$(WITH_SPEECH) $(BIN)/python gpu_kit/build.py $(TIERS)

gpu-rehearsal: gpu-kit build/gpu-rehearsal/host/installed
	unshare --map-root-user --net sh gpu_kit/rehearse.sh $(ARGS)

build/gpu-rehearsal/host/installed: gpu_kit/packages/host.txt
	$(PYTHON_312) -m venv $(@D)
	$(@D)/bin/pip install -r $<
	touch $@

fixtures: .venv-reference/installed
	.venv-reference/bin/python tests/reference/make_fixtures.py $(ARGS)

LISTED = [$(foreach path,$(1),\"$(path)\",)]
finetune: .venv-reference/installed
	PYTHONPATH=client:export .venv-reference/bin/python -m finetune "base=$(BASE)" "output=$(OUT)" \
		"data.train=$(call LISTED,$(TRAIN))" "data.in_domain=$(call LISTED,$(IN_DOMAIN))" \
		"data.validation=$(call LISTED,$(VALIDATION))" $(ARGS)

# About 50 minutes on one core.
TRAINED := build/trained
trained-fixtures: export OMP_NUM_THREADS = 1
trained-fixtures: export PYTHONPATH = tests/reference
trained-fixtures: .venv/installed .venv-reference/installed
	rm -rf $(TRAINED)
	$(BIN)/python -m trained.phrases en $(TRAINED)/en.npz
	.venv-reference/bin/python -m trained.english $(TRAINED)/en.npz $(TRAINED)/short-clips.nemo
	.venv-reference/bin/python -m trained.english $(TRAINED)/en.npz tests/fixtures/trained-en.nemo \
		--start $(TRAINED)/short-clips.nemo
	$(BIN)/python -m trained.phrases hr $(TRAINED)/hr.npz
	$(BIN)/python -m trained.croatian $(TRAINED)/hr.npz $(TRAINED)/hr
	$(MAKE) finetune BASE=tests/fixtures/trained-en.nemo OUT=tests/fixtures/trained-hr.nemo \
		TRAIN=$(TRAINED)/hr/train.jsonl IN_DOMAIN=$(TRAINED)/hr/in_domain.jsonl VALIDATION=$(TRAINED)/hr/validation.jsonl \
		ARGS="work=$(TRAINED)/work $$(grep -v '^#' tests/reference/trained/croatian.txt | xargs)"

# Remembers EXTRAS. A change starts afresh, because the two ONNX Runtime packages overwrite each other.
.venv/extras: FORCE
	@[ "$(file < $@)" = "$(EXTRAS)" ] || { $(HOST_PYTHON) -m venv $(if $(wildcard $@),--clear) .venv && echo $(EXTRAS) > $@; }

.venv/installed: .venv/extras pyproject.toml constraints.txt
	$(BIN)/pip install -c constraints.txt -e ".[$(EXTRAS)]"
	touch $@

# The perf_analyzer wheels need glibc 2.38. This client wheel's copy does not, and nvidia-pytriton has its libraries.
$(BIN)/perf_analyzer: | .venv/installed
	$(BIN)/pip install --no-deps --upgrade --target $(ANALYZER) tritonclient==2.51.0
	ln -sfr .venv/lib/python*/site-packages/nvidia_pytriton.libs/libb64-* $(ANALYZER)/libb64.so.0d
	ln -sfr .venv/lib/python*/site-packages/nvidia_pytriton.libs/libcudart-* $(ANALYZER)/libcudart.so.12
	printf '#!/bin/sh\nLD_LIBRARY_PATH="%s" exec "%s/bin/perf_analyzer" "$$@"\n' "$(CURDIR)/$(ANALYZER)" "$(CURDIR)/$(ANALYZER)" > $@
	chmod +x $@

# For the test that a Triton which corrupts tensors under numpy 2 is refused.
.venv/numpy2: | .venv/installed
	$(BIN)/pip install --no-deps --target $@ numpy==2.4.6

# NeMo does not run beside the numpy 1 that Triton needs, so it gets an environment of its own, without this project.
.venv-reference/installed: pyproject.toml
	$(HOST_PYTHON) -m venv .venv-reference
	$(HOST_PYTHON) -c 'import tomllib; print(*tomllib.load(open("$<", "rb"))["tool"]["hatch"]["metadata"]["hooks"]["custom"]["extras"]["reference"], sep="\n")' > .venv-reference/requirements.txt
	.venv-reference/bin/pip install -r .venv-reference/requirements.txt
	touch $@
