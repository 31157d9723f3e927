"""The commands of the walk-throughs, run as written, print what the pages show. `make expected` rewrites the pages.

live_cluster.py plays the commands of pdcp, pdsh and systemctl. Each test names any other that it plays.
"""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from examples.hand_written_cluster import FILES, gpu_node
from tests.manual.live_cluster import live_cluster
from tests.manual.transcript import code_outside_console_blocks, status_in, with_fresh_output
from tests.other_tools.site_role import put_role
from tests.rollout.clusters import upgrade_on_request, upgrade_tasks
from tests.sim import mig_parted
from tests.sim.catalog import seven_slices
from tests.sim.machine import Cpus
from tests.support import REPOSITORY, assert_expected

PAGES = REPOSITORY / "docs/walk-throughs"
PLAY = "ansible-playbook -i inventory gresgen.gpu."
VERIFY = "gresgen verify --nodes gpu02"


@pytest.fixture
def cluster(tmp_path):
    with live_cluster(tmp_path) as cluster:
        yield cluster


def follow(page, cluster, played):
    """Run or play each command of the page, and compare. Returns the outputs of each command."""
    assert code_outside_console_blocks(PAGES / page) == [], "these would not be run"
    outputs = {}

    def output_of(command):
        if command in played:
            played[command]()
        outputs.setdefault(command, []).append("" if command in played else cluster.run(command))
        return outputs[command][-1]

    assert_expected(PAGES / page, with_fresh_output(PAGES / page, output_of))
    assert played.keys() <= outputs.keys()
    return outputs


def exit_statuses(outputs):
    """Those of each command that failed at least once. They hold `make expected` to the story that the prose tells."""
    statuses = {command: [status_in(output) for output in runs] for command, runs in outputs.items()}
    return {command: runs for command, runs in statuses.items() if any(runs)}


def start_slurm(cluster):
    cluster.slurm.start_slurmctlds()
    cluster.slurm.start_slurmds()


def adopt(cluster, files):
    """Where the first walk-through ends, but for the daemons."""
    cluster.put_on_every_host(files)
    for playbook in ("adopt", "site"):
        assert status_in(cluster.run(PLAY + playbook)) == 0
    assert cluster.run("git init -q && git add gresgen.yml gresgen-facts && git commit -q -m Adopt") == ""


def test_checking_and_adopting_a_cluster_goes_as_documented(cluster):
    cluster.put_on_every_host(FILES)
    start_slurm(cluster)
    outputs = follow("check-and-adopt-a-cluster.md", cluster, {})
    assert exit_statuses(outputs) == {f"{PLAY}audit": [2, 0], VERIFY: [1, 0]}
    # The README quotes this run.
    quoted = {command: runs[0] for command, runs in outputs.items()} | {VERIFY: outputs[VERIFY][-1]}
    assert_expected(REPOSITORY / "README.md", with_fresh_output(REPOSITORY / "README.md", quoted.get))


def test_setting_up_a_new_cluster_goes_as_documented(cluster):
    assert exit_statuses(follow("set-up-a-new-cluster.md", cluster, {})) == {}


def test_keeping_a_slurm_role_goes_as_documented(cluster):
    cluster.put_on_every_host({name: f"# Ansible managed\n{text}" for name, text in FILES.items()})
    put_role(cluster.folder)
    start_slurm(cluster)
    assert exit_statuses(follow("keep-your-slurm-role.md", cluster, {})) == {}
    assert [cluster.slurm.loaded_minors(name) for name in ("gpu01", "gpu02")] == [[0, 1], [1, 0]]


def test_booting_from_an_image_goes_as_documented(cluster):
    adopt(cluster, FILES)

    def boot():
        for folder in ("etc", "usr/local"):
            cluster.nodes["gpu01"].run("cp", "-r", f"{cluster.folder}/out/image/rootfs/{folder}/.", f"/{folder}")
        cluster.nodes["gpu01"].run("/usr/local/sbin/gresgen-boot")

    provisioning = re.findall(r"(?m)^\$ ((?:rsync|wwctl) .*)", (PAGES / "boot-from-an-image.md").read_text())
    played = dict.fromkeys(provisioning, lambda: None) | {"scontrol reboot ASAP nextstate=RESUME gpu01": boot}
    assert exit_statuses(follow("boot-from-an-image.md", cluster, played)) == {}


def test_upgrading_a_driver_goes_as_documented(cluster):
    adopt(cluster, FILES)
    start_slurm(cluster)
    # The new driver finds gpu02's cards in the other order.
    upgraded = {name: gpu_node(name, minors=(0, 1)) for name in ("gpu01", "gpu02")}
    for machine in upgraded.values():
        machine.driver = "580.65.06"
    (write_tasks,) = re.findall(r"(?s)cat > upgrade.yml.*?\nEND", (PAGES / "upgrade-a-driver.md").read_text())
    played = {write_tasks: lambda: shutil.copy(upgrade_tasks(cluster.slurm), cluster.folder)}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(follow, "upgrade-a-driver.md", cluster, played)
        assert upgrade_on_request(cluster.slurm, upgraded, running) == ["gpu01", "gpu02"]
    assert exit_statuses(running.result()) == {}


def splittable_node(name, minors):
    machine = gpu_node(name, minors)
    return replace(machine, gpus=[replace(gpu, mig_profiles=seven_slices()) for gpu in machine.gpus])


def reboot(cluster, machine):
    cluster.nodes[machine.name].reboot_as(machine)
    cluster.slurm.restart_slurmd(machine.name)


def gpus_on_offer(cluster):
    """Those of each node that takes jobs."""
    listed = cluster.slurm.run("sinfo", "--noheader", "--Node", "--format=%N %t %G")
    return dict(re.findall(r"(?m)^(\S+) idle\*? gpu:([^(\s]+)", listed))


def a_gpu_dies(cluster):
    whole = cluster.nodes["gpu02"].machine
    cluster.nodes["gpu02"].reboot_as(replace(whole, gpus=[replace(whole.gpus[0], state="lost"), whole.gpus[1]]))
    outputs = follow("a-gpu-dies.md", cluster, {"ssh gpu02 reboot": lambda: reboot(cluster, whole)})
    assert exit_statuses(outputs) == {f"{PLAY}drift": [2]}
    assert gpus_on_offer(cluster) == {"gpu01": "a100:2", "gpu02": "a100:2"}


def a_card_is_replaced(cluster):
    repaired = gpu_node("gpu01", minors=(1, 0))
    repaired.gpus[1].uuid = "GPU-00000000-0000-0000-0000-000000000001"
    played = {"ssh gpu01 poweroff": lambda: reboot(cluster, repaired)}
    assert exit_statuses(follow("replace-a-card.md", cluster, played)) == {}
    assert repaired.gpus[1].uuid in cluster.run("git show HEAD:gresgen-facts/gpu01.json")


def a_rack_comes_and_goes(cluster):
    shutil.copy(cluster.slurm_folder("head") / "slurm.conf", cluster.slurm_folder("gpu03"))
    (cluster.slurm_folder("gpu03") / "gres.conf").unlink()
    mig_parted.install_on(cluster.nodes["gpu03"])
    job = cluster.slurm.occupy("gpu01")
    assert exit_statuses(follow("add-a-rack.md", cluster, {})) == {}
    assert exit_statuses(follow("mig-for-a-term.md", cluster, {})) == {f"{PLAY}site --check": [2]}
    assert gpus_on_offer(cluster)["gpu03"] == "a100:2"
    cluster.run("sed -i '/^overrides:/,$d' gresgen.yml")
    assert exit_statuses(follow("retire-a-node.md", cluster, {})) == {}
    assert "gpu03" not in (cluster.slurm_folder("gpu01") / "gres.conf").read_text()
    cluster.slurm.end(job)
    assert job in cluster.slurm.jobs("ended")


def test_a_year_of_one_cluster_goes_as_documented(tmp_path):
    """These recipes share a cluster, since each start of one costs several plays."""
    gpu_nodes = [gpu_node("gpu01", (0, 1)), gpu_node("gpu02", (1, 0)), splittable_node("gpu03", (0, 1))]
    with live_cluster(tmp_path, gpu_nodes) as cluster:
        a_line_each = re.sub(r"NodeName=\S+(.*\n)", r"NodeName=gpu01\1NodeName=gpu02\1", FILES["slurm.conf"])
        adopt(cluster, FILES | {"slurm.conf": a_line_each})
        cluster.slurm.compute.remove("gpu03")
        start_slurm(cluster)
        a_gpu_dies(cluster)
        a_card_is_replaced(cluster)
        a_rack_comes_and_goes(cluster)
        outputs = follow("ci-and-a-nightly-check.md", cluster, {})
        assert list(exit_statuses(outputs).values()) == [[0, 1]]
        assert gpus_on_offer(cluster) == {"gpu01": "a100:2", "gpu02": "a100:2"}


def test_upgrading_slurm_goes_as_documented(tmp_path):
    """The upgrade is played by hosts with Slurm 24.11, which get the files of those with 22.05."""
    node = replace(gpu_node("gpu01", (0, 1)), cpus=Cpus(numa_per_socket=2, cores_per_numa=2))
    node.gpus[1].numa = 2
    line = "NodeName=gpu01 Name=gpu Type=a100 File=/dev/nvidia{} Cores={}\n"
    files = {"slurm.conf": FILES["slurm.conf"].replace("gpu[01-02]", "gpu01")}
    files["gres.conf"] = line.format(0, "0-1") + line.format(1, "4-5")
    with live_cluster(tmp_path, [node], "22.05") as old, live_cluster(tmp_path, [node], "24.11") as new:
        old.write_inventory("head", "gpu01")
        cluster = SimpleNamespace(run=old.run)
        adopt(old, files)
        start_slurm(old)

        def upgrade():
            for name, host in old.nodes.items():
                for folder in ("/etc/slurm", "/etc/gresgen"):
                    shutil.copytree(host.path(folder), new.nodes[name].path(folder), dirs_exist_ok=True)
            new.write_inventory("head", "gpu01")
            start_slurm(new)
            cluster.run = new.run

        outputs = follow("upgrade-slurm.md", cluster, {"ansible-playbook -i inventory upgrade-slurm.yml": upgrade})
        assert list(exit_statuses(outputs).values()) == [[1, 0]]
