"""Drift in NICs. tests/drift/changes.py has the plain cases, through the command."""

from msgspec.structs import replace

from gresgen.common import gpu_map
from gresgen.drift.compare import compare
from gresgen.facts.schema import Network
from gresgen.settings.site import Site
from tests.drift.fleets import facts, with_driver, with_nics
from tests.sim import catalog


def findings(old, new):
    return compare({old.node: old}, {new.node: new}, Site()).findings


def test_nics_that_one_side_knows_are_no_drift():
    known = facts(catalog.rails)
    unknown = replace(known, network=None)
    assert findings(unknown, known) == findings(known, unknown) == ()


def test_a_lost_nic_is_told_beside_other_changes():
    old = facts(catalog.rails)
    lost, driver = findings(old, with_driver(with_nics(old, "mlx5_0"), "580.1"))
    assert (lost.kind, lost.details[0].text, driver.kind) == ("nic-lost", "NIC mlx5_0 (0000:89:10.0) is gone", "driver")
    assert (lost.files, [file.path for file in lost.files_if_accepted]) == ((), [gpu_map.PATH])
    assert findings(old, replace(old, network=Network()))[0].details[0].text.count("is gone") == 4


def test_a_new_nic_names_the_gpu_that_gets_it():
    new = facts(catalog.rails)
    (finding,) = findings(with_nics(new, "mlx5_0"), new)
    assert finding.details[0].text == "NIC mlx5_0 (0000:89:10.0) is new; GPU 0000:89:00.0: mlx5_1 -> mlx5_0"
