"""Real Slurm on machines whose files were made from another machine's facts, and with a new cluster's lines."""

import re
import shutil
import subprocess

import pytest
from msgspec.structs import replace

from gresgen import api
from gresgen.settings.site import Site
from gresgen.targets.slurm.task_prolog import PROLOG
from tests.real_slurm.test_boot import BOOT, shuffled
from tests.rig.scenario import slurm_files, slurm_on
from tests.rig.slurm import BASE_CONF, PARTITION, cgroup_conf
from tests.rig.verdict import wrong_bindings
from tests.sim import catalog
from tests.support import RELEASES, facts_of

NUMA = {"sockets": "numa"}
NUMA_LINE = "SlurmdParameters=numa_node_as_socket"
SINCE_22_05 = [release for release in RELEASES if release != "20.11"]


def render_from(machine, slurm, out, settings):
    facts = replace(facts_of(machine), slurm_version=slurm.version)
    api.write(api.render({facts.node: facts}, Site(settings)), out)
    return out


def boot_with(slurm, root):
    """Put gresgen's files on the node, as an image would, and run it."""
    for path in ("/etc/gresgen/gpu.map", "/etc/gresgen/boot.conf", BOOT, PROLOG):
        slurm.node.path(path).parent.mkdir(exist_ok=True)
        shutil.copy(f"{root}{path}", slurm.node.path(path))
    slurm.node.run(BOOT)


@pytest.mark.parametrize("release", SINCE_22_05)
def test_a_dynamic_node_with_other_minors_joins_idle_and_binds_rightly(release, tmp_path):
    with slurm_on(shuffled(catalog.reversed_minors("dynamic7")), release, make_devices=False) as slurm:
        out = render_from(catalog.reversed_minors(), slurm, tmp_path, {"slurm": NUMA | {"node_local": True}})
        (local,) = (out / "slurm/node-local").iterdir()
        controller = slurm.separate_controller("head")
        slurm_conf = BASE_CONF.format(name="head") + f"{NUMA_LINE}\nMaxNodeCount=8\nInclude nodes.conf\n{PARTITION}"
        files = slurm_files(out) | {"slurm.conf": slurm_conf, "cgroup.conf": cgroup_conf(slurm.version)}
        for name, text in files.items():
            (controller / name).write_text(text)
        with open(slurm.node.work / "hosts", "a") as hosts:
            hosts.write("127.0.0.2 reversed01\n")
        slurm.configure(files | {"gres.conf": (local / "gres.conf").read_text()})
        boot_with(slurm, local / "root")
        script = '. "$1" && printf %s "$SLURMD_NODE_CONF"'
        conf = subprocess.check_output(["sh", "-c", script, "sh", local / "slurmd.env"], text=True)
        assert slurm.start_slurmctld()
        assert slurm.start_slurmd("-Z", "--conf", conf) == "idle", slurm.reason
        assert wrong_bindings(slurm, "numa") == []


@pytest.mark.parametrize("release", SINCE_22_05)
def test_a_cloud_node_with_borrowed_lines_binds_rightly_and_the_controller_needs_no_links(release, tmp_path):
    with slurm_on(shuffled(catalog.reversed_minors("cloud1")), release, make_devices=False) as slurm:
        cloud = {"nodes": "cloud1", "like": "reversed01", "slurm": {"node_parameters": {"State": "CLOUD"}}}
        out = render_from(catalog.reversed_minors(), slurm, tmp_path, {"slurm": NUMA, "overrides": [cloud]})
        with open(slurm.node.work / "hosts", "a") as hosts:
            hosts.write("127.0.0.2 reversed01\n")
        power = "ResumeProgram=/bin/true\nSuspendProgram=/bin/true\nSuspendTime=600\nPrivateData=cloud"
        slurm.configure(slurm_files(out), f"{NUMA_LINE}\n{power}")
        assert slurm.start_slurmctld()
        assert not re.search(r"error: .*(gres|gpu)", slurm.log("slurmctld"), re.IGNORECASE)
        boot_with(slurm, out / "nodes/cloud1")
        assert slurm.start_slurmd() == "idle", slurm.reason
        assert wrong_bindings(slurm, "numa") == []


@pytest.mark.parametrize("release", RELEASES)
def test_a_cluster_runs_on_the_lines_for_a_new_one(release, tmp_path):
    """The rig has no cgroups. So the controller takes the lines whole, and slurmd all but the two plugins."""
    machine = catalog.four_v100()
    with slurm_on(machine, release) as slurm:
        out = render_from(machine, slurm, tmp_path, {"slurm": {} if release == "20.11" else NUMA})
        lines, cgroup = ((out / f"slurm/{name}.conf.example").read_text() for name in ("slurm", "cgroup"))
        base = re.sub(r"(?m)^(Proctrack|TaskPlugin|Select).*\n", "", BASE_CONF.format(name=machine.name))
        files = slurm_files(out) | {"slurm.conf": base + lines + PARTITION, "cgroup.conf": cgroup}
        slurm.configure(files)
        assert api.lint([slurm.etc], slurm_version=slurm.version).findings == []
        assert slurm.start_slurmctld()
        shown = " ".join(slurm.run("scontrol", "show", "config").stdout.split())
        assert re.search(r"TaskPlugin = (task/)?cgroup,(task/)?affinity", shown) and "ConstrainDevices = yes" in shown
        without_cgroups = re.sub(r"(?m)^TaskPlugin=.*", "", files["slurm.conf"]).replace("track/cgroup", "track/pgid")
        slurm.configure({"slurm.conf": without_cgroups, "cgroup.conf": cgroup + cgroup_conf(slurm.version)})
        boot_with(slurm, out / f"nodes/{machine.name}")
        assert slurm.start_slurmd() == "idle", slurm.reason
        assert wrong_bindings(slurm, jobs=2) == []
        assert slurm.hold("--gres=gpu:1").environment["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
