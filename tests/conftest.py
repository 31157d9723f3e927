import os

from hypothesis import HealthCheck, settings

from tests.sampling import left_out

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ["NO_COLOR"] = "1"


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run only some cases of the slow tests")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--sample"):
        left = set(left_out(items))
        config.hook.pytest_deselected(items=list(left))
        items[:] = [item for item in items if item not in left]
