PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The torch to take where there is no NVIDIA card, and any further wheel index that offers it.
CPU_TORCH ?= torch==2.13.0+cpu
TORCH_INDEX ?=
# Later versions of rpy2 need a later R than Debian 12's.
RPY2 ?= rpy2<3.6
FOR_R := $(if $(shell command -v Rscript),$(VENV)/.rpy2)

.PHONY: demo tools test test-product test-cluster test-gwas-ssf lint rule-graph

demo: $(VENV)/.installed
	test -f demo/config.yaml || $(BIN)/gxeflow simulate demo --scenario demo
	$(BIN)/gxeflow run demo/config.yaml

test: $(VENV)/.installed $(FOR_R)
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

test-product: $(VENV)/.installed
	$(BIN)/pytest -m product tests/product tests/release tests/workflow --numprocesses=2 --dist=worksteal

# Needs root, and Debian's slurm-wlm and munge. Each worker has its own Slurm, and spends much of its time waiting.
test-cluster: $(VENV)/.installed
	$(BIN)/pytest -m cluster tests/cluster --numprocesses=4 --dist=worksteal

test-gwas-ssf: $(VENV)/.installed $(VENV)/.gwas-ssf
	GWAS_SSF=$(abspath $(VENV))/gwas-ssf/bin/gwas-ssf $(BIN)/pytest -m gwas_ssf

# Needs npm, for the linter of the report's script.
lint: $(VENV)/.linters $(VENV)/.oxlint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint
	$(BIN)/lint-imports
	$(VENV)/oxlint/node_modules/.bin/oxlint --deny-warnings src/gxeflow/report/script

# Needs Graphviz. The graph is whole only once the checkpoints have run.
rule-graph: $(VENV)/.installed
	set -e; study=$$(mktemp -d); run="$(abspath $(BIN))/gxeflow run $(abspath docs/rules.yaml)"; \
	$(BIN)/gxeflow simulate $$study --samples 2000 --variants 4000 --traits 6; cd $$study; \
	printf '1\t0\t9000\tGENE\n' > genes.bed; awk '{print $$2, $$5, 1}' chr1.bim > weights.txt; \
	sed -i 's/^2\b/X/' chr2.bim; for checkpoint in kinship cut_blocks ancestry look; do $$run --until $$checkpoint; done; \
	$$run --rulegraph > rules.dot; tred rules.dot | dot -Tsvg -o $(abspath docs/rules.svg); rm -r $$study

# All that the targets above install, so that they can then run side by side.
tools: $(VENV)/.linters $(VENV)/.oxlint $(FOR_R) $(VENV)/.gwas-ssf

$(VENV)/.installed: pyproject.toml
	@mkdir -p $(VENV)
	$(PYTHON) -m venv $(VENV)
	@# The default torch brings gigabytes of CUDA libraries.
	@nvidia-smi >/dev/null 2>&1 || $(BIN)/python -c 'import torch' 2>/dev/null \
		|| $(BIN)/pip install --quiet $(if $(TORCH_INDEX),--extra-index-url '$(TORCH_INDEX)') '$(CPU_TORCH)' 2>/dev/null \
		|| echo "pip found no CPU build of torch, so it takes the default one; TORCH_INDEX can name an index that has it"
	$(BIN)/pip install --quiet --editable '.[all,test]'
	$(BIN)/python -m compileall -q src
	touch $@

# It is compiled against R. Where that fails, its tests are skipped, except in CI.
$(VENV)/.rpy2: $(VENV)/.installed
	$(BIN)/pip install --quiet '$(RPY2)' && touch $@ || echo "rpy2 could not be built, so its tests will not run"

$(VENV)/.linters: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[lint]'
	touch $@

$(VENV)/.oxlint:
	npm install --silent --no-save --prefix $(VENV)/oxlint oxlint@1
	touch $@

# The GWAS Catalog's validator needs older libraries than gxeflow does. It runs once, so compiling them would not pay.
$(VENV)/.gwas-ssf:
	@mkdir -p $(VENV)  # `venv` fails if another makes the folder at the same moment
	$(PYTHON) -m venv $(VENV)/gwas-ssf
	$(VENV)/gwas-ssf/bin/pip install --quiet --no-compile gwas-sumstats-tools 'numpy<2' 'click<8.2' six
	touch $@
