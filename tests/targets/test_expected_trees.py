"""Each target's output for the example fleet, against a tree that was read through."""

from pathlib import Path

import pytest

from gresgen.facts import codec, store
from tests.sim import catalog
from tests.support import REPOSITORY, assert_expected, facts_of, rendered

EXAMPLES = REPOSITORY / "examples/facts"
EXPECTED = Path(__file__).with_name("expected")
# target: (nodes, settings)
CASES = {
    "slurm": (None, {"slurm": {"version": "22.05", "node_parameters": {"RealMemory": 250000}}}),
    "torque": (
        ["torque01"],
        {"targets": ["torque"], "compute_mode": "exclusive_process", "torque": {"cgroups": False, "translate": True}},
    ),
    "lsf": (["lsf01", "volta01"], {"targets": ["lsf"], "lsf": {"gpu_req": "num=1:mode=exclusive_process"}}),
    "lsf-elim": (["lsf01"], {"targets": ["lsf"], "lsf": {"elim": True}}),
    "openpbs": (["booster01", "volta01"], {"targets": ["openpbs"]}),
    "map": (["reversed01"], {}),
    "modprobe": (["booster01"], {"nvlink": "disabled", "profiling": "everyone"}),
    "boot": (["reversed01"], {"compute_mode": "exclusive_process", "persistence_mode": True, "mps_daemon": True}),
}


@pytest.mark.parametrize("machine", catalog.FIELD_MACHINES)
def test_the_example_facts_are_as_expected_from_the_collector(machine):
    facts = facts_of(machine())
    assert_expected(EXAMPLES / f"{facts.node}.json", codec.encode(facts).decode())


@pytest.mark.parametrize("case", CASES)
def test_output_is_as_expected(case):
    nodes, settings = CASES[case]
    fleet = store.read_all(EXAMPLES)
    files = rendered([fleet[node] for node in nodes or fleet], settings, only=case.partition("-")[0])
    # The boot program is the code of gresgen/node; test_boot_program.py runs it.
    files = {path: text for path, text in files.items() if not path.endswith("sbin/gresgen-boot")}
    for path, text in files.items():
        assert_expected(EXPECTED / case / path, text)
    assert {str(path.relative_to(EXPECTED / case)) for path in (EXPECTED / case).rglob("*") if path.is_file()} == set(
        files
    )
