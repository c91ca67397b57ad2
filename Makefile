PYTHON ?= python3
VENV ?= .venv
PORT ?= 8000
DEMO ?= .demo
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: demo demo-stop install test test-cluster lint

demo: $(VENV)/.server
	@docker/local-demo.sh start $(DEMO) $(PORT)

demo-stop:
	@docker/local-demo.sh stop $(DEMO)

install: $(VENV)/.server

test: $(VENV)/.dev
	$(VENV)/bin/pytest -n auto --maxprocesses 4 --dist loadscope

test-cluster: $(VENV)/.dev
	PYTHON=$(VENV)/bin/python tests/cluster/run

lint: $(VENV)/.dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	docker/install-torch.sh
	touch $@

$(VENV)/.server: EXTRAS = server,formats
$(VENV)/.dev: EXTRAS = dev
$(VENV)/.server $(VENV)/.dev: $(VENV)/.torch pyproject.toml
	$(VENV)/bin/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
