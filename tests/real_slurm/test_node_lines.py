"""The rendered node lines and the task prolog under real Slurm."""

import re
import subprocess

import pytest
from msgspec.structs import replace

from gresgen.targets.slurm.task_prolog import PROFILE, PROLOG
from tests.real_slurm.test_node_rules import machine, pinned_sockets
from tests.rig.scenario import collect_and_render, slurm_files, slurm_on, start_rendered
from tests.sim import catalog
from tests.support import RELEASES, facts_of, rendered

pytestmark = pytest.mark.parametrize("release", RELEASES)


def test_a_new_node_offers_its_memory(release):
    with slurm_on(machine(), release) as slurm:
        start_rendered(slurm)
        assert slurm.hold("--gres=gpu:1", "--mem=248G"), slurm.reason


def test_addresses_follow_their_nodes_when_a_line_splits(release):
    kinds = {"n1": machine, "n2": catalog.four_v100, "n3": machine, "n4": machine}
    fleet = [replace(facts_of(kind()), node=name) for name, kind in kinds.items()]
    lists = {"NodeAddr": "127.0.0.[11-15]", "Port": "7001-7005"}
    settings = {"overrides": [{"nodes": "n[4,5],n[1-3]", "slurm": {"node_parameters": lists}}]}
    with slurm_on(machine(), release) as slurm:
        files = rendered(fleet, settings, "slurm")
        slurm.configure({name.removeprefix("slurm/"): text for name, text in files.items()})
        assert slurm.start_slurmctld(), slurm.reason
        shown = slurm.run("scontrol", "-o", "show", "nodes").stdout
    found = re.findall(r"NodeName=n(\d).*NodeAddr=127.0.0.(\d+).*Port=(\d+)", shown)
    assert found == [("1", "13", "7003"), ("2", "14", "7004"), ("3", "15", "7005"), ("4", "11", "7001")]


def test_one_cpu_to_a_core_pins_jobs_beside_their_gpus(release):
    with slurm_on(machine(), release) as slurm:
        parameters = {"ThreadsPerCore": 1} if slurm.version >= "24.11" else {"CPUs": 8}
        files = slurm_files(collect_and_render(slurm.node, {"slurm": {"node_parameters": parameters}}))
        slurm.configure(files, "TaskPlugin=task/affinity\nSlurmdDebug=debug3")
        assert slurm.start() == "idle"
        assert slurm.run("sinfo", "-h", "-o", "%c").stdout.strip() == "8"
        assert pinned_sockets(slurm) == {0: {0}, 1: {1}}


def test_the_prolog_keeps_a_withheld_card_from_exclusive_jobs_and_a_copy_of_it_does_nothing(release):
    with slurm_on(machine(), release) as slurm:
        work, (withheld, _) = slurm.node.work, slurm.node.machine.usable()
        out = collect_and_render(slurm.node, {"withhold": [withheld.pci]})
        (prolog,), (conf,) = out.glob(f"**/*{PROLOG}"), out.glob("**/task-prolog.conf")
        # Slurm's chroot does not have the node's /etc/gresgen.
        prolog.write_text(prolog.read_text().replace("/etc/gresgen/task-prolog.conf", f"/mnt/{conf.relative_to(work)}"))
        slurm.configure(slurm_files(out), f"TaskProlog=/mnt/{prolog.relative_to(work)}")
        assert slurm.start() == "idle"

        def given():
            script = "echo $CUDA_VISIBLE_DEVICES $SLURM_GPUS_ON_NODE"
            slurm.run("sbatch", "--wait", "--exclusive", "--gres=gpu:1", "--output=/mnt/given", f"--wrap={script}")
            return (work / "given").read_text().split()

        # 20.11 gives such a job only the GPUs that it asks for, and no count.
        gets_every_gpu = slurm.version > "20.11"
        assert given() == (["1", "1"] if gets_every_gpu else ["1"])
        conf.unlink()
        assert given()[0] == ("0,1" if gets_every_gpu else "1")


@pytest.mark.parametrize("chained", [None, "/mnt/site-prolog"])
def test_jobs_get_the_order_from_the_prolog(chained, release):
    with slurm_on(machine(), release) as slurm:
        work = slurm.node.work
        (work / "site-prolog").write_text('#!/bin/sh\necho "export SITE=$CUDA_DEVICE_ORDER"\n')
        (work / "site-prolog").chmod(0o755)
        out = collect_and_render(slurm.node, {"slurm": {"task_prolog": chained}})
        (prolog,) = out.glob(f"**/*{PROLOG}")
        assert "TaskProlog" not in slurm_files(out)["nodes.conf"]
        slurm.configure(slurm_files(out), f"TaskProlog=/mnt/{prolog.relative_to(work)}")
        assert slurm.start() == "idle"
        for export in ("ALL", "NONE", "ALL,CUDA_DEVICE_ORDER=FASTEST_FIRST"):
            variables = slurm.run("srun", "--gres=gpu:1", f"--export={export}", "/usr/bin/env").stdout.split("\n")
            assert "CUDA_DEVICE_ORDER=PCI_BUS_ID" in variables
            assert ("SITE=PCI_BUS_ID" in variables) == bool(chained)
        (profile,) = out.glob(f"**/*{PROFILE}")
        shell = subprocess.run(["sh", "-uc", f". {profile}; env"], env={}, capture_output=True, text=True)
        assert "CUDA_DEVICE_ORDER=PCI_BUS_ID\n" in shell.stdout
