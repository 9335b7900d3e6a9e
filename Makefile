# `make help` lists the targets. Each one sets up what it lacks.
PYTHON := >=3.11,<3.14
BIN := .venv/bin
C_FILES = $(shell find firmware boards toolchain tests examples -name '*.[ch]' -not -path 'examples/*/build/*')

# PlatformIO would otherwise send telemetry and look for upgrades.
export PLATFORMIO_SETTING_ENABLE_TELEMETRY := false
export PLATFORMIO_DISABLE_UPGRADE_CHECK := true

# Paths reach the recipes through the environment, so that spaces and quotes in them stay text.
given = $(if $($1),$2 "$$$1")
# A shell's PORT is usually a web server's, so only make's own argument counts.
PORT :=
UNLOCK :=

.DEFAULT_GOAL := help
.PHONY: help setup demo try test lint flash bench limits wheels pins lowest

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "  make %-7s %s\n", $$1, $$2}' Makefile

demo: setup ## Train, run on two emulated boards, and estimate a private trial [DATA=readings.csv]
	@$(BIN)/hushcount demo $(call given,DATA,--data) -o build/demo

try: setup ## Take part in a small study in your browser, with the donors' page and both servers on this computer
	@sh .ci/require npm
	@$(BIN)/hushcount page --try

test: setup .tools/nginx ## Run every test, the Renode suites and their regression limits included
	@sh .ci/require c++ chromium clang ip npm
	@# The tests start hundreds of commands, each of which would otherwise compile its modules again.
	@$(BIN)/python -m compileall -q toolchain
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

lint: setup ## Check formatting, style and types
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)

flash: setup ## Load a board: BOARD=nrf52840, lpc1768 or lpc11u24 [STUDY=study.toml DRIVE=folder PORT=device UNLOCK=1]
	$(if $(BOARD),,$(error name the board: make flash BOARD=nrf52840, BOARD=lpc1768 or BOARD=lpc11u24))
	$(BIN)/hushcount flash $(call given,STUDY) --board "$$BOARD" $(call given,DRIVE,--drive) $(call given,PORT,--port) \
		$(if $(filter 1,$(UNLOCK)),--unlock)

BENCHMARKS = $(shell grep -l '^if __name__' benchmarks/*.py)
RUN_BENCHMARK = sh -c 'began=$$(date +%s); $(BIN)/python "$$0" > /dev/null || { echo "$$0 FAILED"; exit 1; }; \
	echo "$$0 took $$(($$(date +%s) - began)) s"'
bench: setup .venv/.peers ## Measure again every figure under docs/figures
	@sh .ci/require wrk
	@# Those that name the machine measure times, so each has it to itself. The others run two at a time.
	@status=0; \
	grep -L 'machine()' $(BENCHMARKS) | xargs -n 1 -P 2 $(RUN_BENCHMARK) || status=1; \
	grep -l 'machine()' $(BENCHMARKS) | xargs -n 1 $(RUN_BENCHMARK) || status=1; \
	exit $$status

limits: setup ## Accept today's cycles, flash and RAM as the regression limits
	PYTHONPATH=tests $(BIN)/python -m support.limits

TARGETS := win_amd64 macosx_11_0_arm64 macosx_11_0_x86_64 manylinux_2_17_x86_64 manylinux_2_17_aarch64
wheels: | $(BIN)/uv ## Build the three distributions for Windows, macOS and Linux, into dist/
	@# One copy of Zig for all, since each copy first builds its own C libraries.
	$(BIN)/uv pip install --quiet --python .venv hatchling cffi ziglang
	@for target in $(TARGETS); do for project in . packaging/donor packaging/compiler; do \
		HUSHCOUNT_TARGET=$$target $(BIN)/uv build --wheel --no-build-isolation --python .venv --out-dir dist $$project || exit 1; \
	done; done

PIN = $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
pins: | $(BIN)/uv ## Pin the libraries again after a change to pyproject.toml
	$(PIN) --extra all --group test --group peers --output-file requirements-peers.txt
	$(PIN) --extra all --group test --constraints requirements-peers.txt --output-file requirements.txt

LOWEST := .tools/lowest
LOWEST_TESTS := tests/tables tests/reports tests/study/test_mistakes.py tests/donor/test_page.py \
	tests/collector/test_server.py tests/collector/test_two_servers.py tests/analysis/estimate/test_outputs.py \
	tests/cortex/test_machine.py tests/compiler/test_converter.py tests/device/link/test_link.py tests/test_whole_study.py
lowest: | $(BIN)/uv ## Test with the oldest release of each library that pyproject.toml allows
	@sh .ci/require cc arm-none-eabi-gcc chromium npm
	$(BIN)/uv venv --quiet --clear --python 3.11 $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct --extra all pyproject.toml > $(LOWEST)/pins.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --requirements $(LOWEST)/pins.txt --group test --editable .
	OPENBLAS_NUM_THREADS=1 $(LOWEST)/bin/pytest $(LOWEST_TESTS)

setup: .venv/.installed ## Install the compilers and .venv; Renode follows when it is first needed
	@sh .ci/require cc arm-none-eabi-gcc

# Unpacked, since installing it would start it on every interface. Without apt, its test needs your own nginx.
.tools/nginx: APT = apt-get -qq -o Dir::State::lists=$$PWD -o Dir::Cache=$$PWD -o APT::Sandbox::User=root
.tools/nginx:
	rm -rf $@.part && mkdir -p $@.part/partial
	cd $@.part && if command -v apt-get; then $(APT) update && $(APT) download nginx && dpkg -x nginx_*.deb . && rm -f *.*; fi
	mv $@.part $@

# uv takes the system's Python if that will do, and fetches one otherwise.
$(BIN)/uv:
	@sh .ci/require venv
	python3 -m venv .tools/uv
	.tools/uv/bin/python -m pip install --quiet uv
	.tools/uv/bin/uv venv --quiet --allow-existing --python "$(PYTHON)" .venv
	.tools/uv/bin/uv pip install --quiet --python .venv uv

.venv/.installed: requirements.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --requirements requirements.txt
	$(BIN)/uv pip install --quiet --python .venv --no-deps --editable .
	@# So that a bare `pio run` stays off the network too.
	@$(BIN)/pio settings set enable_telemetry no > /dev/null
	@$(BIN)/pio settings set check_platformio_interval 99999 > /dev/null
	@touch $@

.venv/.peers: requirements-peers.txt .venv/.installed
	$(BIN)/uv pip install --quiet --python .venv --requirements requirements-peers.txt
	@touch $@
