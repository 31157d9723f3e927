import os

import pytest
from hypothesis import HealthCheck, settings

from tests import sampling
from tests.support import NO_CORPUS

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ["NO_COLOR"] = "1"
IN_CI = os.environ.get("CI") == "true"

# Tests whose ids start so get the mark `slow`. `make test-slow` runs those, and `make test` runs all the others.
SLOW = (
    "tests/adopt/test_corpus.py",
    "tests/adopt/test_play.py",
    "tests/adopt/test_random_sites.py",
    "tests/lint/test_differential.py",
    "tests/lint/test_keys_on_slurm.py",
    "tests/lint/test_sites.py",
    "tests/manual/test_walk_throughs.py",
    "tests/other_tools/test_plays.py",
    "tests/plays/",
    "tests/real_slurm/",
    "tests/release/",
    "tests/rollout/test_mig_layout.py",
    "tests/rollout/test_on_real_slurm.py",
    "tests/rollout/test_seeded.py",
    "tests/targets/test_boot_program.py",
    "tests/verify/test_on_real_slurm.py",
    "tests/vm/",
    "tests/working_cluster/",
)


def pytest_addoption(parser):
    parser.addoption("--cases", type=sampling.parse_cases, default="sample", help=sampling.HELP)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: run by `make test-slow`, and not by `make test`")
    config.addinivalue_line("markers", "sampled: set by `seeds` and `layouts` of tests/sampling.py")
    if hasattr(config, "workerinput"):
        config.option.cases = sampling.parse_cases(config.workerinput["cases"])


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """Give each worker the sample by name, since a commit may be made while they start."""
    node.workerinput["cases"] = node.config.option.cases.text


def pytest_generate_tests(metafunc):
    for mark in metafunc.definition.iter_markers("sampled"):
        (pool,) = mark.args
        metafunc.parametrize(pool.argument, metafunc.config.option.cases.of(pool, metafunc.definition.nodeid))


def pytest_itemcollected(item):
    if item.nodeid.startswith(SLOW):
        item.add_marker(pytest.mark.slow)


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.line(f"To try the same seeds and layouts again, give pytest --cases={config.option.cases.text}")


def failed_if_skipped_in_ci(report):
    """Let no test drop out of CI. The corpus alone may be missing, since it cannot be installed."""
    if IN_CI and report.skipped and NO_CORPUS not in str(report.longrepr):
        vars(report).pop("wasxfail", None)
        report.outcome, report.longrepr = "failed", f"CI skips nothing: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return failed_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return failed_if_skipped_in_ci((yield))
