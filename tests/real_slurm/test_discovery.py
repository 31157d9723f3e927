"""The collector finds a real Slurm that is not in PATH, and the memory that its slurmd sees."""

import re
import shutil

import pytest

from gresgen.facts import codec
from gresgen.normalize.fleet import normalize
from tests.real_slurm.test_boot import BOOT, install
from tests.rig.scenario import slurm_on
from tests.rig.verdict import wrong_bindings
from tests.sim import catalog
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import GRESGEN, RELEASES


def collected(node):
    return codec.decode(node.run(GRESGEN, "collect").stdout, "collect")


def test_slurm_20_11_outside_path_binds_reversed_minors_rightly(tmp_path):
    machine = Machine("n1", Cpus(), [Gpu(at(rank + 1), 3 - rank, rank // 2) for rank in range(4)])
    with slurm_on(machine, "20.11") as slurm:
        node = slurm.node
        (node.work / "bin/slurmd").unlink()
        # So that the chroot's slurmd also runs from outside it.
        shutil.copy(next(node.chroot.glob("usr/lib/*/slurm-wlm/libslurmfull.so")), node.path("/usr/local/lib"))
        node.run("mount", "-t", "tmpfs", "cache", "/var/cache")
        node.run("/sbin/ldconfig", "-X")
        assert collected(node).slurm_version is None
        unit = node.path("/etc/systemd/system/slurmd.service")
        node.run("mkdir", "/usr/local/slurm")
        node.path("/usr/local/slurm/slurmd").symlink_to(node.chroot / "usr/sbin/slurmd-wlm")
        unit.write_text("[Service]\nExecStart=/usr/local/slurm/slurmd -D\n")
        install(slurm, tmp_path, {})
        node.run(BOOT)
        slurm.configure({})
        assert slurm.start() == "idle", slurm.reason
        assert wrong_bindings(slurm) == []
        unit.unlink()
        assert collected(node).slurm_version.startswith("20.11.")


@pytest.mark.parametrize("release", RELEASES)
def test_real_memory_is_a_little_under_what_slurmd_sees(release):
    with slurm_on(catalog.lsf_exclusive(), release) as slurm:
        seen = int(re.search(r"RealMemory=(\d+)", slurm.run("slurmd", "-C").stdout)[1])
        (hardware,) = normalize([collected(slurm.node)]).classes
    assert 0.99 * seen < hardware.real_memory_mib < seen - 512
