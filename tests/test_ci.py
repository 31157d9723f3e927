"""CI runs every test function, and its sample of seeds and layouts can be repeated."""

import argparse
import ast
import os
import re
import shutil
import subprocess

import pytest

import gresgen
from tests.sampling import parse_cases, revision, seeds
from tests.support import BIN, REPOSITORY, require_program


def pytest_in(folder, *arguments, **environment):
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY), "PYTEST_ADDOPTS": ""} | environment
    return subprocess.run([BIN / "pytest", *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def functions_in_the_source():
    """(path, name) of every function that is named like a test, in whichever file it stands."""
    return {
        (str(path.relative_to(REPOSITORY)), node.name)
        for path in REPOSITORY.glob("tests/**/*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
    }


def test_the_commands_of_ci_reach_every_test_function():
    targets = re.findall(r"(?m)^make (test\S*)$", (REPOSITORY / ".ci/run").read_text())
    # Nothing is inherited from the make that runs this test.
    environment = {"PATH": os.environ["PATH"], "PYTEST_ADDOPTS": "--collect-only"}
    command = [require_program("make"), "--old-file=.venv/.ready", f"BIN={BIN}", *targets]
    listed = subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True, check=True).stdout
    assert set(re.findall(r"(?m)^(tests/\S+?\.py)::(?:\w+::)*(\w+)", listed)) == functions_in_the_source()


@pytest.fixture
def suite(tmp_path):
    """A folder with our conftest.py, for tests of its own."""
    shutil.copy(REPOSITORY / "tests/conftest.py", tmp_path)
    return tmp_path


SKIPPING = """
import pytest
from tests.support import needs_corpus, slurm_chroot
def test_lacks_slurm(): slurm_chroot("0.0")
@pytest.mark.skip
def test_marked(): pass
@pytest.mark.xfail
def test_expected_to_fail(): assert False
@pytest.mark.parametrize("case", [])
def test_without_cases(case): pass
@needs_corpus
def test_lacks_the_corpus(): pass
"""


@pytest.mark.parametrize(("in_ci", "counts"), [("true", "2 failed, 1 skipped, 3 errors"), ("", "5 skipped, 1 xfailed")])
def test_in_ci_only_a_missing_corpus_excuses_a_skip(suite, in_ci, counts):
    (suite / "test_cases.py").write_text(SKIPPING)
    (suite / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_module')\n")
    done = pytest_in(suite, "-q", "--continue-on-collection-errors", CI=in_ci, GRESGEN_CORPUS=str(suite / "none"))
    assert done.stdout.splitlines()[-1].startswith(counts), done.stdout
    assert done.returncode == (1 if in_ci else 0)


def test_workers_run_the_sample_that_is_printed(suite):
    (suite / "test_it.py").write_text(
        "from tests.sampling import seeds\n@seeds(range(1000), sample=3)\ndef test_it(seed): pass\n"
    )
    first = pytest_in(suite, "-rp", "-n2").stdout
    again = pytest_in(suite, "-rp", re.search(r"--cases=sample:\S+", first)[0]).stdout
    passed = [sorted(re.findall(r"PASSED (\S+)", output)) for output in (first, again)]
    assert passed[0] == passed[1] and len(passed[0]) == 3


POOL = seeds(range(10), sample=2, always=[3, 41]).args[0]


def test_samples_rotate_through_the_pool_and_never_leave_it():
    samples = [parse_cases(f"sample:{commit}").of(POOL, "a test") for commit in range(50)]
    assert all(sample[:2] == [3, 41] and len(set(sample)) == 4 for sample in samples)
    assert {seed for sample in samples for seed in sample} == {*range(10), 41}


@pytest.mark.parametrize(
    ("text", "tried"), [("all", [3, 41, 0, 1, 2, 4, 5, 6, 7, 8, 9]), ("0", [0]), ("298-300", [298, 299, 300])]
)
def test_seeds_can_be_named(text, tried):
    assert parse_cases(text).of(POOL, "a test") == tried


def test_no_sample_is_empty():
    with pytest.raises(argparse.ArgumentTypeError):
        parse_cases("5-4")
    with pytest.raises(ValueError, match="from 1 to 10 cases"):
        seeds(range(10), sample=0)


def test_the_sample_follows_the_commit_and_needs_no_git(tmp_path, monkeypatch):
    git = [require_program("git"), "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    names = [revision(tmp_path)]
    for message in ("one", "two"):
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", message], check=True)
        names.append(revision(tmp_path))
    monkeypatch.setenv("PATH", "")
    assert len(set(names)) == 3
    assert names[0] == revision(tmp_path) == gresgen.__version__
