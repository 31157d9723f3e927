"""Real Slurm loads the blocks of three racks with a tray missing, and keeps jobs inside one."""

import re
import subprocess
import time

import pytest

from gresgen import api
from gresgen.render import render
from gresgen.settings.site import Site
from tests.rig.scenario import slurm_on
from tests.sim.racks import rack_facts, tray
from tests.support import RELEASES

WITH_BLOCKS = [release for release in RELEASES if release >= "24.11"]
PLUGIN = "TopologyPlugin=topology/block"
SEVERAL_SLURMD = "SlurmdSpoolDir=/var/spool/slurmd/%n\nSlurmdPidFile=/run/%n.pid\nSlurmdLogFile=/mnt/%n.log\n"


def start_fleet(slurm, fleet, name):
    """Run a slurmd for each tray, all on the one simulated machine."""
    overrides = [
        {"nodes": node, "slurm": {"node_parameters": {"NodeAddr": "127.0.0.1", "Port": port}}}
        for port, node in enumerate(fleet, 7001)
    ]
    own = {"version": slurm.version, "topology": "block", "topology_file": name, "device_paths": "kernel"}
    rendering = render(fleet.values(), Site({"slurm": own, "overrides": overrides}), "slurm")
    files = {file.path.removeprefix("slurm/"): file.text for file in rendering.files}
    chooses = PLUGIN if name == "topology.conf" else "PartitionName=DEFAULT Topology=nvlink"
    slurm.configure(files, SEVERAL_SLURMD + chooses)
    assert slurm.start_slurmctld(), slurm.reason
    for node in fleet:
        slurm.daemons[node] = slurm.spawn("slurmd", "-D", "-N", node, stderr=subprocess.DEVNULL)
    end = time.monotonic() + 120
    while (states := slurm.run("sinfo", "-ho", "%D %t").stdout.strip()) != f"{len(fleet)} idle":
        assert time.monotonic() < end, states + slurm.log("slurmctld")[-2000:] + slurm.log("r1t01")[-2000:]
        time.sleep(0.2)


def hosts_of_job(slurm, *options):
    done = slurm.run("srun", "--immediate=30", "--gres=gpu:4", *options, "printenv", "SLURMD_NODENAME")
    assert done.returncode == 0, done.stderr
    return sorted(done.stdout.split())


@pytest.mark.parametrize(
    ("release", "name"),
    [*((release, "topology.conf") for release in WITH_BLOCKS), *((each, "topology.yaml") for each in WITH_BLOCKS[1:])],
)
def test_a_job_stays_inside_one_rack(release, name):
    fleet = rack_facts({1: 3, 2: 3, 3: 3})
    del fleet["r2t02"]
    with slurm_on(tray(1, 1, name="head"), release) as slurm:
        start_fleet(slurm, fleet, name)
        shown = slurm.run("scontrol", "show", "topology", *["nvlink"] * (name == "topology.yaml")).stdout
        assert re.findall(r"BlockName=(\S+) .*Nodes=(\S+)", shown) == [
            ("rack-1820000000001", "r1t[01-03]"),
            ("rack-1820000000002", "r2t[01,03]"),
            ("rack-1820000000003", "r3t[01-03]"),
        ]
        # Without blocks, Slurm would take the first two that are left, r1t03 and r2t01.
        assert hosts_of_job(slurm, "-N2", "--exclude=r1t[01-02],r2t03,r3t01") == ["r3t02", "r3t03"]
        assert len(hosts_of_job(slurm, "-N8")) == 8


TWO = "BlockName=a Nodes=n[1-2]\nBlockName=b Nodes=n[3-4]\n"
HAND_WRITTEN = {
    "right": f"{TWO}BlockSizes=2,4\n",
    "a node without a line": TWO.replace("n[3-4]", "n3,gone"),
    "sizes": f"{TWO}BlockSizes=2,6\n",
    "a space in the sizes": f"{TWO}BlockSizes=2, 4\n",
    "a name twice": TWO.replace("=b", "=a"),
    "switches": "SwitchName=s Nodes=n[1-4]\n",
    "no block": "",
}


@pytest.mark.parametrize("case", HAND_WRITTEN)
@pytest.mark.parametrize("release", WITH_BLOCKS)
def test_lint_knows_when_the_controller_exits(release, case):
    with slurm_on(tray(1, 1, name="head"), release) as slurm:
        nodes = "".join(f"NodeName=n{number} NodeAddr=127.0.0.1 Port={7000 + number}\n" for number in range(1, 5))
        slurm.configure({"topology.conf": HAND_WRITTEN[case], "gres.conf": "", "nodes.conf": nodes}, PLUGIN)
        findings = api.lint([slurm.etc], slurm_version=slurm.version).findings
        assert slurm.start_slurmctld() == all(finding.rule.effect != "fatal" for finding in findings), findings
