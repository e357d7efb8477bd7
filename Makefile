# Each target creates its own environment. `make test` needs only Python; on Debian, as root, it also
# installs the servers and the browser that some tests start. Elsewhere those tests are skipped by name.
# The version is 3.14 until onnxruntime has a build for 3.15.
PYTHON ?= python$(shell cat .python-version)
# The Python of Raspberry Pi OS bookworm. A pyenv shim needs PYENV_VERSION to override .python-version.
BOARD_PYTHON ?= env PYENV_VERSION=3.11:system python3.11
PLAIN := .venv-plain
FULL := .venv
BOARD := .venv-3.11
PROGRAMS := openssh-server openssh-client mosquitto chromium systemd
# Two tests run at a time, so each process uses one thread. Cached bytecode shortens the start of every subprocess.
TEST_ENV := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=

.PHONY: demo test test-board test-docs test-benchmarks lint bench starter arm-check programs

demo: $(PLAIN)/installed
	$(PLAIN)/bin/browline demo $(ARGS)

test: $(FULL)/installed $(PLAIN)/installed programs
	$(TEST_ENV) BROWLINE_PLAIN=$(abspath $(PLAIN)) $(FULL)/bin/pytest -n 2 --dist loadfile $(ARGS)

# The device tests on the board's Python version, without the host extra.
test-board: $(BOARD)/installed programs
	$(TEST_ENV) $(BOARD)/bin/pytest -n 2 --dist loadfile tests/device $(ARGS)

test-docs: $(FULL)/installed programs
	$(TEST_ENV) $(FULL)/bin/pytest -n 2 tests/slow/test_documented_commands.py $(ARGS)

test-benchmarks: $(FULL)/installed programs
	$(TEST_ENV) $(FULL)/bin/pytest -n 2 tests/slow/test_benchmarks.py $(ARGS)

lint: $(FULL)/installed
	$(FULL)/bin/ruff check .
	$(FULL)/bin/ruff format --check .
	$(FULL)/bin/mypy
	$(FULL)/bin/lint-imports

# benchmarks.accuracy retrains every model, so the later steps never score one from an earlier run.
bench: $(FULL)/installed programs
	$(FULL)/bin/python -m benchmarks.input_scaling
	$(FULL)/bin/python -m benchmarks.accuracy build/bench
	$(FULL)/bin/python -m benchmarks.robustness build/bench
	$(FULL)/bin/python -m benchmarks.speed build/bench/utd-mhad.brow
	$(FULL)/bin/python -m benchmarks.service_cost

starter: $(FULL)/installed
	rm -rf build/starter
	$(FULL)/bin/python scripts/assemble_starter_dataset.py \
		"$(or $(BROWLINE_DATA),$(error set BROWLINE_DATA))" build/starter/classyglass
	$(FULL)/bin/browline train build/starter/classyglass -o build/starter/run \
		--group desk_work=read_book,write_notebook,computer_use \
		--group computer_use=computer_typing,computer_browsing \
		--group picking_up=pick_up_sitting,pick_up_standing \
		--group don_doff=don_doff_sitting,don_doff_standing \
		--credit "Trained on both subsets of ClassyGlass (github.com/MU-Smart/ClassyGlass, CC BY 4.0), resampled to 25 Hz: glasses-imu and glasses-streams."
	$(FULL)/bin/browline export build/starter/run --starter --backbone sketch -o device/browline/model/starter.brow

arm-check: $(PLAIN)/installed
	$(PLAIN)/bin/python -m benchmarks.arm_check

programs:
	@if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && ! dpkg -s $(PROGRAMS) >/dev/null 2>&1; then \
		apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -qy $(PROGRAMS) \
		|| echo "Could not install $(PROGRAMS)."; \
	fi

$(PLAIN)/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(PLAIN)
	$(PLAIN)/bin/pip install -q -e .
	touch $@

$(FULL)/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear $(FULL)
	$(FULL)/bin/pip install -q -e '.[host,dev]'
	touch $@

# scikit-learn is the reference that the tests compare the classifier and the metrics with.
$(BOARD)/installed: pyproject.toml
	$(BOARD_PYTHON) -m venv --clear $(BOARD)
	$(BOARD)/bin/pip install -q -e . gpiozero hypothesis jinja2 playwright psutil pytest pytest-xdist scikit-learn
	touch $@
