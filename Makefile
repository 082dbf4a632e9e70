PYTHON ?= python3
BIN := .venv/bin

COMPOSE ?= docker compose

.PHONY: serve test lint up

serve: .venv/.serve
	$(BIN)/kshot serve $(ARGS)

test: .venv/.test
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

up: .env
	$(COMPOSE) up --build --wait
	$(COMPOSE) exec -T api kshot keys create default

.env:
	umask 077 && echo "KSHOT_PASSWORD=$$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" > $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.serve: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	@touch $@ .venv/.serve
