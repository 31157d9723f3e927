PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/.ready
OLDEST := build/ansible-oldest
NEWEST := build/ansible-newest
# The seeds and layouts to try; see --cases in `pytest --help`.
CASES ?= sample
PYTEST_OPTIONS = -q -n auto --dist loadgroup --cases=$(CASES)
VERSION_TESTS ?= test_it_installs_what or test_one_serial_run or test_facts_then_render

.PHONY: demo test test-slow test-vm check expected rig rig-newest versions dist bench

demo: $(VENV)
	$(BIN)/python -m examples.demo

# The quick tests. With TESTS=PATH, all the tests under that path.
test: $(VENV)
	$(BIN)/pytest $(PYTEST_OPTIONS) $(or $(TESTS),-m 'not slow')

# Every test that `make test` leaves out.
test-slow: $(VENV)
	$(BIN)/pytest $(PYTEST_OPTIONS) -m slow

test-vm: $(VENV)
	$(BIN)/pytest $(PYTEST_OPTIONS) tests/vm

check: $(VENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Writes the schemas, the example facts and the expected trees anew. Read the diff.
expected: $(VENV)
	GRESGEN_WRITE_EXPECTED=1 $(BIN)/pytest -q -k 'expected or published or schema or documented'

# As root on Debian: real Slurm in chroots, a virtual machine, and the other programs that judge our output.
rig:
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends acl debian-archive-keyring debootstrap e2fsprogs \
		gcc git hwloc-nox iproute2 kmod libc6-dev openssh-client openssh-server qemu-system-x86 shellcheck sudo systemd tcsh wget >/dev/null
	tests/rig/install-slurm.sh 20.11 22.05 24.11
	PYTHON=$(PYTHON) tests/vm/build-image.sh vm
	PYTHON=$(PYTHON) tests/vm/build-image.sh vm-mpi openmpi-bin
	tests/rig/install-promtool.sh

rig-newest: rig
	tests/rig/install-slurm.sh newest

dist: $(VENV)
	rm -rf dist
	$(BIN)/python -m build --wheel --outdir dist
	$(BIN)/ansible-galaxy collection build ansible --output-path dist </dev/null

# The main plays on the oldest and the newest ansible-core, then Ansible's own checks of the built collection.
# With VERSION_TESTS= it runs the other plays too.
versions: dist build/python3.6 $(OLDEST) $(NEWEST)
	for env in $(OLDEST) $(NEWEST); do \
		$$env/bin/pip install -q --force-reinstall --no-deps dist/*.whl && \
		$$env/bin/ansible --version </dev/null | sed -n 1p && \
		$$env/bin/pytest $(PYTEST_OPTIONS) tests/plays -k '$(VERSION_TESTS)' || exit 1; \
	done
	tests/plays/ansible-checks.sh $(NEWEST) $(OLDEST) dist/gresgen-gpu-*.tar.gz

bench: $(VENV)
	$(BIN)/python -m benchmarks $(BENCH)

$(VENV): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev]'
	$(BIN)/python -m compileall -q gresgen tests
	command -v cc >/dev/null || $(BIN)/pip install -q ziglang
	touch $@

build/python%:
	micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge python=$*

$(OLDEST): | build/python3.10
	build/python3.10/bin/python -m venv $@
	$@/bin/pip install -q '.[dev]' 'ansible-core==2.16.*'

$(NEWEST): | build/python3.13
	build/python3.13/bin/python -m venv $@
	$@/bin/pip install -q '.[dev]' ansible-lint
