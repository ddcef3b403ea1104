PYTHON ?= python3
# These are set with =, so that only the command line overrides them: shells export variables of the same names.
HOST = 127.0.0.1
PORT = 8000
DATA_DIR =
BIN := .venv/bin
DOCS_TOOLS := .venv/docs-installed docs/_site/static/mermaid.min.js
# The tests start hundreds of processes. Without bytecode files, each would compile the project again.
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m pytest
# Each process takes whole files, in the order that tests/conftest.py gives them: the slowest first.
PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder
# The shell reads these from the environment, so that paths may hold spaces and quotes.
export DATA DATA_DIR

.PHONY: run docs docs-tutorial test-fast test test-all test-labeling test-exports models small-model tools lint benchmark-streaming benchmark-indexing benchmark-queries benchmark-browsing \
	benchmark-insight benchmark-workers benchmark-history benchmark-packing benchmark-evaluation benchmark-retention benchmark-load benchmark-drives pins

run: .venv/installed
	@exec $(BIN)/python -m scenebox_web serve $${DATA:+"$$DATA"} $${DATA_DIR:+--data-dir "$$DATA_DIR"} \
		--host $(HOST) --port $(PORT) --demo --stream

# Any warning, such as a broken link, fails the build. It starts afresh, since Sphinx would not notice a changed API.
docs: $(DOCS_TOOLS)
	rm -rf site
	$(BIN)/python -m sphinx --quiet --fail-on-warning --keep-going docs site
	@echo "Open site/index.html. The tutorial is also the notebook site/tutorial.ipynb."

docs-tutorial: .venv/docs-installed
	$(BIN)/python -m docs._site.tutorial

# A -m on the command line replaces the one in pyproject.toml, so each target spells its whole selection.
test-fast: .venv/installed
	$(PYTEST) $(PARALLEL) -m 'not slow and not long' $(ARGS)

test: .venv/installed
	$(PYTEST) $(PARALLEL) -m 'not long' $(ARGS)

test-all: .venv/installed $(DOCS_TOOLS) tools models .venv-tensorflow/installed .venv-label-studio/installed .venv-trainers/installed
	$(PYTEST) $(PARALLEL) -m '' $(ARGS)

test-labeling: .venv/installed .venv-label-studio/installed
	$(PYTEST) tests/labeling -m long $(ARGS)

test-exports: .venv/installed .venv-trainers/installed
	$(PYTEST) tests/exports -m '' $(ARGS)

# The files are named because a mirror of the hub may serve a model's files and no listing of them.
MODEL_FILES := config.json model.safetensors preprocessor_config.json
TOKENIZER_FILES := special_tokens_map.json spiece.model tokenizer.json tokenizer_config.json
DOWNLOAD := HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/python -c 'import sys, huggingface_hub as hub; \
	[hub.hf_hub_download(sys.argv[1], name) for name in sys.argv[2:]]'

models: small-model
	$(DOWNLOAD) google/siglip-base-patch16-224 $(MODEL_FILES) $(TOKENIZER_FILES)
	$(DOWNLOAD) facebook/detr-resnet-50 $(MODEL_FILES)

small-model: .venv/installed
	$(DOWNLOAD) facebook/dinov2-small $(MODEL_FILES)

tools: .tools/installed .venv-python314/installed tests/support/oidc/node_modules/installed

lint: .venv/installed
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports --no-cache

benchmark-streaming: .venv/installed .venv-peers/installed
	$(BIN)/python -m benchmarks.streaming --python .venv-peers/bin/python $(ARGS)

benchmark-indexing: .venv/installed
	$(BIN)/python -m benchmarks.indexing $(ARGS)

benchmark-queries: .venv/installed .venv-fiftyone/installed .venv-mongodb/bin/mongod
	$(BIN)/python -m benchmarks.queries $(ARGS)

benchmark-evaluation: .venv/installed .venv-fiftyone/installed .venv-mongodb/bin/mongod
	$(BIN)/python -m benchmarks.evaluation $(ARGS)

benchmark-browsing: .venv/installed
	$(BIN)/python -m benchmarks.browsing $(ARGS)

benchmark-insight: .venv/installed
	$(BIN)/python -m benchmarks.insight $(ARGS)

benchmark-history: .venv/installed
	$(BIN)/python -m benchmarks.history $(ARGS)

benchmark-retention: .venv/installed
	$(BIN)/python -m benchmarks.retention $(ARGS)

benchmark-packing: .venv/installed
	$(BIN)/python -m benchmarks.packing $(ARGS)

benchmark-load: .venv/installed
	$(BIN)/python -m benchmarks.load $(ARGS)

benchmark-drives: .venv/installed
	$(BIN)/python -m benchmarks.drives $(ARGS)

benchmark-workers: .venv/installed .tools/installed
	$(BIN)/python -m benchmarks.workers $(ARGS)

# After changing the ranges in pyproject.toml, install what is new into .venv and record it with this target.
pins:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements-dev.txt

.venv/installed: pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit("SceneBox needs Python 3.11 or newer; try PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv; the first time takes a few minutes."
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.txt --editable '.[server,torch,embeddings,dev]'
	@touch $@

.venv/docs-installed: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint requirements-dev.txt --editable '.[docs]'
	@touch $@

# The package holds a bundle, so its hundred dependencies need not be installed.
docs/_site/static/mermaid.min.js: | .venv/installed
	archive=$$(npm pack --silent --pack-destination .venv mermaid@12.4.0) && \
		tar -xzf .venv/$$archive -C $(@D) --strip-components 2 package/dist/$(@F) && rm .venv/$$archive

.tools/installed:
	micromamba create --yes --quiet --prefix "$$PWD/.tools" --channel conda-forge \
		seaweedfs postgresql=18 redis-server docker-compose
	npm install --silent --prefix .tools/azurite azurite@3.37.0
	@touch $@

tests/support/oidc/node_modules/installed: tests/support/oidc/package.json
	npm install --silent --no-package-lock --prefix $(<D)
	@touch $@

# The loader's tests also run it on the newest Python, and with torchvision. Two micromambas cannot run at once.
.venv-python314/bin/python: | .tools/installed
	micromamba create --yes --quiet --prefix "$$PWD/.venv-python314" --channel conda-forge \
		python=3.14 pytorch-cpu torchvision pip

.venv-python314/installed: pyproject.toml | .venv-python314/bin/python
	$(@D)/bin/python -m pip install --quiet --editable '.[torch]' opencv-python-headless psutil pytest pytest-timeout
	@touch $@

# These programs load our exports and streams in the tests. They borrow torch and torchvision, which spares a second download.
.venv-trainers/installed: tests/exports/requirements-trainers.txt | .venv-python314/installed
	.venv-python314/bin/python -m venv --system-site-packages $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

# TensorFlow, Label Studio and the benchmark's peers each need versions that the main environment cannot have.
.venv-tensorflow/installed: pyproject.toml tests/loader/requirements-tensorflow.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $(word 2,$^) --editable .
	@touch $@

.venv-label-studio/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet label-studio==1.23.2
	@touch $@

# SceneBox is left out, because its `streaming` app would collide with mosaicml's package of that name.
.venv-peers/installed: benchmarks/requirements-peers.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@

.venv-fiftyone/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet fiftyone==1.22.1
	@touch $@

.venv-mongodb/bin/mongod:
	micromamba create --yes --quiet --prefix "$$PWD/.venv-mongodb" --channel conda-forge mongodb
