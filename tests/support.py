"""Steps that many tests share."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from gresgen.facts import codec, store
from gresgen.output import all_files
from gresgen.render import render
from gresgen.settings.site import Site
from tests.rig import slurm
from tests.sim import tree

REPOSITORY = Path(__file__).parents[1]
CORPUS = Path(os.environ.get("GRESGEN_CORPUS", REPOSITORY.parent / "shared/corpus"))
BIN = Path(sys.executable).parent
GRESGEN = BIN / "gresgen"
# The newest release is a moving one, so it is tried only where it was installed.
RELEASES = ["20.11", "22.05", "24.11", *(["newest"] if os.geteuid() == 0 and slurm.installed("newest") else [])]

NO_CORPUS = "no corpus of captures (GRESGEN_CORPUS)"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason=NO_CORPUS)


def require(condition, what):
    """Skip for a developer. In CI, conftest.py turns that into a failure."""
    if not condition:
        pytest.skip(f"needs {what}")


def require_root():
    require(os.geteuid() == 0, "root, for namespaces and device files")


def require_program(name):
    found = shutil.which(name, path=f"{BIN}:{os.environ['PATH']}:/usr/sbin:/sbin")
    require(found, f"{name}, which root installs with `make rig`")
    return found


def slurm_chroot(release):
    require_root()
    require(slurm.installed(release), f"Slurm {release}, which root installs with `make rig`")
    return slurm.RIG_DIR / release


def gresgen(*arguments, status=0, env=None, **options):
    """Run the real command."""
    command = [GRESGEN, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(env or {})}, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def collect(machine, *arguments, status=0):
    """Run `gresgen collect` on the machine's tree, with the stand-in NVML. Needs no root."""
    with tempfile.TemporaryDirectory() as root:
        tree.write_tree(machine, root)
        env = tree.environment(machine, root)
        return gresgen("collect", "--name", machine.name, "--sysroot", root, *arguments, status=status, env=env)


def facts_of(machine, *arguments, status=0):
    return codec.decode(collect(machine, *arguments, status=status).stdout, machine.name)


def write_facts(folder, fleet):
    os.makedirs(folder, exist_ok=True)
    for facts in fleet:
        Path(store.facts_path(folder, facts.node)).write_bytes(codec.encode(facts))
    return folder


def rendered(fleet, settings=None, only=None):
    """{path under OUT: text}"""
    return {path: file.text for path, file in all_files(render(fleet, Site(settings), only))}


def assert_expected(path, text):
    """Compare with a file in the repository. With GRESGEN_WRITE_EXPECTED=1, write it first; then read the diff."""
    if os.environ.get("GRESGEN_WRITE_EXPECTED"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert path.read_text() == text


def python36():
    """The oldest Python that a node may have."""
    found = REPOSITORY / "build/python3.6/bin/python"
    require(found.exists(), "Python 3.6, which `make build/python3.6` installs")
    return found
