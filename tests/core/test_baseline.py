"""A fault never becomes the baseline, and no run leaves half a file."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gresgen.facts import store
from tests.sim import catalog, tree
from tests.sim.machine import Cpus, link_all
from tests.support import collect, gresgen, rendered


def on_gpu(**values):
    return lambda machine: vars(machine.gpus[2]).update(values)


def nvml(state):
    return lambda machine: vars(machine).update(nvml=state)


def unbind_all(machine):
    for gpu in machine.gpus:
        gpu.state = "unbound"


@pytest.mark.parametrize(
    ("fault", "message", "acceptable"),
    [
        (on_gpu(state="lost"), "GPU 0000:88:00.0 is lost", True),
        (on_gpu(state="lost_unknown"), "GPU 0000:88:00.0 is lost", True),
        (lambda machine: machine.gpus.pop(2), "GPU 0000:88:00.0 is gone from the bus", True),
        (on_gpu(state="vfio"), "no longer usable (vfio)", True),
        (unbind_all, "no driver is bound", True),
        (on_gpu(lanes_down=2), "has 4 of its 6 links up", True),
        (on_gpu(mig=[]), "is in MIG mode and has no instances", True),
        (lambda machine: vars(machine).update(cpus=Cpus(threads=1)), "it has 8 CPUs on 8 cores and had", True),
        (lambda machine: vars(machine).update(memory_mib=241_500), "240,640 MiB of memory and had 257,024", True),
        (nvml("missing"), "Install the driver's library libnvidia-ml.so.1", True),
        (nvml("hang"), "no answer within 2 s", False),
        (nvml("mismatch"), "NVML does not start", False),
        (on_gpu(state="hidden"), "a job or container hides", False),
    ],
)
def test_a_fault_leaves_the_stored_facts_until_it_is_accepted(fault, message, acceptable, tmp_path):
    machine = catalog.four_v100()
    collect(machine, "-o", tmp_path)
    before = (tmp_path / "volta01.json").read_bytes()
    fault(machine)
    arguments = ("-o", tmp_path, "--timeout=2")
    assert message in collect(machine, *arguments, status=1).stderr
    assert (tmp_path / "volta01.json").read_bytes() == before
    collect(machine, *arguments, "--accept", status=0 if acceptable else 1)
    assert ((tmp_path / "volta01.json").read_bytes() != before) == acceptable
    if acceptable:
        assert "unchanged" in collect(machine, *arguments).stderr


def test_faulty_facts_that_were_redirected_into_the_directory_do_not_render(tmp_path):
    machine = catalog.four_v100()
    machine.gpus[0].state = "lost"
    (tmp_path / "volta01.json").write_text(collect(machine, status=1).stdout)
    assert "collected while the node was faulty" in gresgen("render", tmp_path, "-o", tmp_path / "out", status=2).stderr


def test_links_that_were_turned_off_on_purpose_are_no_fault(tmp_path):
    machine = catalog.four_v100()
    collect(machine, "-o", tmp_path)
    machine.params = {"NvLinkDisable": 1}
    assert "stored" in collect(machine, "-o", tmp_path).stderr


@pytest.mark.parametrize(("cut", "status"), [(slice(0, 2), 0), (slice(0, 4), 1)])
def test_mig_mode_excuses_only_the_links_of_its_own_gpu(cut, status, tmp_path):
    machine = catalog.four_v100()
    link_all(machine.gpus[:2], 12), link_all(machine.gpus[2:], 12)
    collect(machine, "-o", tmp_path)
    machine.gpus[0].mig = [("3g.20gb", 1)]
    for gpu in machine.gpus[cut]:
        gpu.lanes_down = 12
    said = collect(machine, "-o", tmp_path, status=status).stderr
    assert ("each of the GPUs 0000:88:00.0, 0000:89:00.0 has 0 of its 12 links up" in said) == bool(status)


def test_a_slip_in_a_name_retires_nothing(tmp_path):
    collect(catalog.four_v100(), "-o", tmp_path)
    assert "has no facts of volta02" in gresgen("retire", tmp_path, "volta[01-02]", status=2).stderr
    assert list(store.read_all(tmp_path)) == ["volta01"]


def test_runs_that_write_one_directory_at_once_lose_nothing(tmp_path):
    machines = [catalog.lsf_exclusive(f"n{number % 6}") for number in range(9)]
    with ThreadPoolExecutor(9) as pool:
        said = list(pool.map(lambda machine: collect(machine, "-o", tmp_path).stderr, machines))
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"n{number}.json" for number in range(6)]
    assert sum("stored" in line for line in said) == 6


# Runs the real command, and kills it just before its Nth change to the file system.
KILLER = """
import os, sys
from gresgen.cli import main
left = int(sys.argv.pop(1))
def count(event, arguments):
    global left
    writes = event == "open" and arguments[2] & os.O_WRONLY
    if writes or event in ("os.rename", "os.remove", "os.chmod", "os.link"):
        left -= 1
        if left < 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
main()
"""


def killed_runs(*arguments, **options):
    """Yields after each killed run, until one gets through."""
    for point in itertools.count():
        done = subprocess.run([sys.executable, "-B", "-c", KILLER, str(point), *arguments], **options)
        if done.returncode != -9:
            assert done.returncode == 0 and point > 3
            return
        yield


def test_a_run_killed_at_any_point_leaves_every_file_whole(tmp_path):
    facts, out = tmp_path / "facts", tmp_path / "out"
    machine = catalog.lsf_exclusive()
    collect(machine, "-o", facts)
    gresgen("render", facts, "-o", out)
    old = store.read_all(facts)
    machine.gpus[0].minor = 9
    sysroot = tree.write_tree(machine, tmp_path / "machine")
    arguments = ("collect", "--name=lsf01", "--sysroot", sysroot, "-o", facts)
    states = [store.read_all(facts) for _ in killed_runs(*arguments, env=tree.environment(machine, sysroot))]
    new = store.read_all(facts)
    assert new != old and all(state in (old, new) for state in states)
    versions = [rendered(fleet.values()) for fleet in (old, new)]
    for _ in killed_runs("render", facts, "-o", out):
        assert all((out / path).read_text() in [version[path] for version in versions] for path in versions[0])
    gresgen("render", facts, "-o", out, "--check")
    assert not list(out.rglob("*staged"))
