"""A node's memory: how it is read, what may be declared of it, and facts of format 1, which lack it."""

import json
import random
from pathlib import Path

import pytest
from msgspec.structs import replace

from gresgen.common.memory import real_memory, rounded
from gresgen.drift.compare import compare
from gresgen.errors import GresgenError
from gresgen.facts import baseline, codec, store
from gresgen.node.probe.memory import read_memory
from gresgen.node.shared.sysroot import Sysroot
from gresgen.normalize.fleet import normalize
from gresgen.settings.site import Site
from gresgen.show.views import fleet_view
from tests.drift.changes import linked
from tests.drift.fleets import copies, facts
from tests.sim import tree
from tests.sim.machine import Cpus
from tests.support import facts_of, rendered

# As release 0.1.0 wrote them.
FORMAT_1 = sorted((Path(__file__).parent / "format1").iterdir())
# MemTotal from 2 GiB to 32 TiB: anywhere, and on the boundaries of rounding.
_SEEDED = random.Random(1)
ANYWHERE = [int(2 ** _SEEDED.uniform(11, 25)) for _ in range(300)]
TOTALS = [*ANYWHERE, *map(rounded, ANYWHERE), *(2**power for power in range(11, 25))]


def seeing(total_mib):
    return replace(facts(linked), memory_mib=total_mib and rounded(total_mib))


@pytest.mark.parametrize(
    ("total", "declared"), [(3_900, 3_719), (128_868, 127_488), (257_642, 255_488), (4_127_000, 4_095_488)]
)
def test_real_memory_is_a_little_under_memtotal(total, declared):
    assert normalize([seeing(total)]).nodes["gpu01"].hardware.real_memory_mib == declared


def test_real_memory_leaves_room_and_wastes_little_at_any_size():
    for total in TOTALS:
        room = total - real_memory(rounded(total))
        assert max(90, total * 0.003) < room < min(total * 0.065, 512 + total * 0.016)


def test_a_reboot_changes_no_facts_even_at_a_boundary():
    for total in TOTALS:
        for shift in (-30, -1, 1, 30):
            decision = baseline.evaluate(seeing(total), seeing(total + shift))
            assert (decision.facts, decision.changed, decision.faults) == (seeing(total), False, {})


def test_facts_without_a_fault_never_declare_more_than_the_node_has():
    for total in TOTALS:
        for now in (int(total * share) for share in (0.9, 0.95, 0.97, 0.98, 0.99, 0.995, 1.1, 2)):
            decision = baseline.evaluate(seeing(total), seeing(now))
            assert decision.faults or real_memory(decision.facts.memory_mib) <= now
            assert now < total or (decision.facts.memory_mib, decision.faults) == (rounded(now), {})


def test_facts_that_lack_the_memory_keep_the_stored_one_until_accepted():
    assert baseline.evaluate(seeing(8000), seeing(None)).facts == seeing(8000)
    assert baseline.evaluate(seeing(8000), seeing(None), accept=True).facts == seeing(None)


def test_equal_nodes_share_their_hardware():
    fleet = [replace(seeing(257_642 + 7 * number), node=f"n{number}") for number in range(9)]
    assert len(normalize(fleet).classes) == 1


def test_show_names_only_the_node_whose_memory_really_differs():
    totals = [257_024, 257_030, 257_040, 257_050, 257_060, 257_070, 257_023, None, 241_500]
    view = fleet_view([replace(seeing(total), node=f"n{at}") for at, total in enumerate(totals)], Site())
    assert len(view.classes) == 1
    assert view.outliers == [("n8", "memory 240,640 MiB (peers: 257,024 MiB)")]


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [(257_024, 257_023, []), (257_023, 257_024, []), (257_642, 515_000, ["memory-added"]), (8000, None, [])],
)
def test_diff_tells_only_a_real_change_of_memory(before, after, kinds):
    report = compare(copies(seeing(before), 2), copies(seeing(after), 2), Site())
    assert [finding.kind for finding in report.findings] == kinds


def test_the_memory_of_gpus_is_left_out_and_a_containers_limit_holds(tmp_path):
    machine = linked()
    machine.cpus, machine.memory_mib = Cpus(memory_only_nodes=2), 4 * 65_536
    tree.write_tree(machine, tmp_path)
    assert read_memory(Sysroot(tmp_path)) == 2 * 65_536
    (tmp_path / "proc/meminfo").write_text("MemTotal:        8388608 kB\n")
    assert read_memory(Sysroot(tmp_path)) == 8192


def test_a_site_may_declare_the_memory_that_the_facts_leave_out():
    settings = {"slurm": {"node_parameters": {"RealMemory": 400_000}}}
    with pytest.raises(GresgenError, match="RealMemory=400000 is more"):
        rendered([facts(linked)], settings)
    machine = linked()
    machine.cpus, machine.memory_mib = Cpus(memory_only_nodes=2), 515_000
    assert "RealMemory=400000" in rendered([facts_of(machine)], settings)["slurm/nodes.conf"]


def test_meminfo_may_be_missing_but_not_malformed(tmp_path):
    assert read_memory(Sysroot(tmp_path)) is None
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text("MemTotal: much\n")
    with pytest.raises(ValueError, match="/proc/meminfo: 'much' is not a size in kB"):
        read_memory(Sysroot(tmp_path))


@pytest.mark.parametrize("path", FORMAT_1, ids=lambda path: path.stem)
def test_format_1_opens_whole_and_newly_known_memory_is_no_drift(path):
    written, old = json.loads(path.read_text()), store.read_file(path)
    assert written["format"] == 1
    assert json.loads(codec.encode(old)) == written | {"format": 3}
    new = replace(old, memory_mib=257_024)
    assert baseline.evaluate(old, new) == baseline.BaselineDecision(new, changed=True)
    assert compare({old.node: old}, {new.node: new}, Site()).findings == ()
