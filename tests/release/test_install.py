"""The packages, installed outside the checkout, do the main job with no further set-up."""

import shutil
import subprocess
import sys
import zipfile

import pytest

import gresgen
from tests.plays.harness import Cluster
from tests.sim import catalog
from tests.support import BIN, REPOSITORY, require_program


def run(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the working tree."""
    folder = tmp_path_factory.mktemp("source")
    git = require_program("git")
    for name in ("gresgen", "ansible", "templates", "schemas"):
        shutil.copytree(REPOSITORY / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "source"]):
        run(git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    # By way of the source distribution, which so is tried too.
    run(sys.executable, "-m", "build", "--outdir", source / "dist", source)
    return next(source.glob("dist/*.whl"))


def cluster_with(folder, *requirements):
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "-q", "--no-compile", *requirements)
    cluster = Cluster(folder, catalog.reversed_minors())
    cluster.programs = folder / "venv/bin"
    del cluster.environment["ANSIBLE_COLLECTIONS_PATH"]
    return cluster


def assert_does_the_main_job(cluster):
    assert cluster.play().changed == {"reversed01"}
    assert "File=/dev/nvidia3" in cluster.file("reversed01", "/etc/slurm/gres.conf").read_text()
    assert cluster.play().changed == set()


def test_the_wheel(wheel, tmp_path):
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert tops == {"gresgen", "ansible_collections", f"gresgen-{gresgen.__version__}.dist-info"}
    cluster = cluster_with(tmp_path, wheel)
    assert_does_the_main_job(cluster)
    run(cluster.programs / "gresgen", "lint", cluster.file("reversed01", "/etc/slurm"), "--facts", cluster.facts)


def test_a_git_url(source, tmp_path):
    assert_does_the_main_job(cluster_with(tmp_path, f"git+file://{source}"))


def test_the_galaxy_tarball_says_how_to_install_its_library(source, wheel, tmp_path):
    cluster = cluster_with(tmp_path, "ansible-core")
    run(BIN / "ansible-galaxy", "collection", "build", source / "ansible", cwd=tmp_path, env=cluster.environment)
    tarball = tmp_path / f"gresgen-gpu-{gresgen.__version__}.tar.gz"
    run(cluster.programs / "ansible-galaxy", "collection", "install", tarball, env=cluster.environment)
    assert "pipx inject ansible-core" in cluster.play(status=2).text
    run(cluster.programs / "pip", "install", "-q", "--no-compile", wheel)
    # So that the collection in use can only be the tarball's.
    shutil.rmtree(next(tmp_path.glob("venv/lib/*/site-packages/ansible_collections")))
    assert_does_the_main_job(cluster)
