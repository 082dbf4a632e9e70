PYTHON ?= python3
BIN := .venv/bin

COMPOSE ?= docker compose

# On Linux, pip's usual PyTorch brings about 4 GB of CUDA libraries. Without an NVIDIA driver they
# are of no use, so the CPU build is installed first. `make serve TORCH=default` skips this step.
TORCH ?= $(shell [ "$$(uname)" = Linux ] && [ ! -e /proc/driver/nvidia ] \
	&& ! command -v nvidia-smi >/dev/null && echo cpu || echo default)
TORCH_INDEX ?= https://download.pytorch.org/whl/$(TORCH)
INSTALL_TORCH = $(BIN)/pip install --quiet --no-deps --retries 1 --timeout 20 \
	"$$(grep '^torch==' constraints.txt)+$(TORCH)"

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

# pip's own sources are tried first, since they may have the build.
.venv/.torch: constraints.txt | $(BIN)/pip
	@[ "$(TORCH)" = default ] \
		|| $(INSTALL_TORCH) 2>/dev/null \
		|| $(INSTALL_TORCH) --index-url "$(TORCH_INDEX)" \
		|| echo "PyTorch's $(TORCH) build can't be fetched, so pip installs the default one (about 4 GB)."
	@touch $@

.venv/.serve: pyproject.toml constraints.txt | .venv/.torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.test: pyproject.toml constraints.txt | .venv/.torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	@touch $@ .venv/.serve
