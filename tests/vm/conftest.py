import pytest

from tests.vm.machine import VirtualMachine, small_machine


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send the tests of the shared machine to one worker, so that it boots once."""
    for item in items:
        if "booted" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("vm"))


@pytest.fixture(scope="session")
def booted():
    with VirtualMachine(small_machine()) as vm:
        vm.run("systemctl", "is-system-running", "--wait")
        yield vm


@pytest.fixture
def vm(booted):
    """The machine that tests share, with the hardware of small_machine(). A test removes the units that it adds."""
    if booted.machine != small_machine() or not booted.make_devices:
        booted.change_hardware(small_machine())
    return booted
