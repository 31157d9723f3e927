"""The commands of the walk-throughs, run as written, print what the pages show. `make expected` rewrites the pages.

Each test names the commands that the simulation plays in place of running them.
"""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from examples.hand_written_cluster import FILES, gpu_node
from tests.manual.live_cluster import live_cluster
from tests.manual.transcript import code_outside_console_blocks, excerpt, status_in, with_fresh_output
from tests.other_tools.site_role import put_role
from tests.rollout.clusters import upgrade_on_request, upgrade_tasks
from tests.support import REPOSITORY, assert_expected

PAGES = REPOSITORY / "docs/walk-throughs"
PLAY = "ansible-playbook -i inventory gresgen.gpu."
# The README quotes the walk-through of adopt. For each command: which of its runs, and a pattern for the lines shown.
QUOTED_IN_THE_README = {
    f"{PLAY}audit": (0, r"\[bound wrongly\].*\n(?:  [^- ].*\n)+"),
    f"{PLAY}adopt": (0, r"\A.*\n"),
    f"{PLAY}rollout": (0, r"  gpu02\n(?:    .*\n)+|Done: .*\n"),
    "gresgen verify --nodes gpu02": (-1, r"\A(?:.*\n){4}"),
}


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


def test_checking_and_adopting_a_cluster_goes_as_documented(cluster):
    cluster.put_on_every_host(FILES)
    start_slurm(cluster)
    outputs = follow("check-and-adopt-a-cluster.md", cluster, {})
    assert exit_statuses(outputs) == {f"{PLAY}audit": [2, 0], "gresgen verify --nodes gpu02": [1, 0]}

    def quoted(command):
        run, lines = QUOTED_IN_THE_README[command]
        return excerpt(outputs[command][run], lines)

    assert_expected(REPOSITORY / "README.md", with_fresh_output(REPOSITORY / "README.md", quoted))


def test_setting_up_a_new_cluster_goes_as_documented(cluster):
    def copy_both_files():
        cluster.copy_from_head("slurm.conf", "cgroup.conf")

    played = {
        "pdcp -w 'gpu[01-02]' /etc/slurm/slurm.conf /etc/slurm/cgroup.conf /etc/slurm/": copy_both_files,
        "systemctl start slurmctld": cluster.slurm.start_slurmctlds,
        "pdsh -w 'gpu[01-02]' systemctl start slurmd": cluster.slurm.start_slurmds,
    }
    assert exit_statuses(follow("set-up-a-new-cluster.md", cluster, played)) == {}


def test_keeping_a_slurm_role_goes_as_documented(cluster):
    cluster.put_on_every_host({name: f"# Ansible managed\n{text}" for name, text in FILES.items()})
    put_role(cluster.folder)
    start_slurm(cluster)
    assert exit_statuses(follow("keep-your-slurm-role.md", cluster, {})) == {}
    assert [cluster.slurm.loaded_minors(name) for name in ("gpu01", "gpu02")] == [[0, 1], [1, 0]]


def test_booting_from_an_image_goes_as_documented(cluster):
    cluster.put_on_every_host(FILES)
    for playbook in ("adopt", "site"):
        assert status_in(cluster.run(PLAY + playbook)) == 0

    def boot():
        for folder in ("etc", "usr/local"):
            cluster.nodes["gpu01"].run("cp", "-r", f"{cluster.folder}/out/image/rootfs/{folder}/.", f"/{folder}")
        cluster.nodes["gpu01"].run("/usr/local/sbin/gresgen-boot")

    provisioning = re.findall(r"(?m)^\$ ((?:rsync|wwctl) .*)", (PAGES / "boot-from-an-image.md").read_text())
    played = dict.fromkeys(provisioning, lambda: None) | {"scontrol reboot ASAP nextstate=RESUME gpu01": boot}
    assert exit_statuses(follow("boot-from-an-image.md", cluster, played)) == {}


def test_upgrading_a_driver_goes_as_documented(cluster):
    cluster.put_on_every_host(FILES)
    for playbook in ("adopt", "site"):
        assert status_in(cluster.run(PLAY + playbook)) == 0
    assert cluster.run("git init -q && git add gresgen.yml gresgen-facts && git commit -q -m Adopt") == ""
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
    assert exit_statuses(running.result()) == {
        "gresgen diff git:HEAD gresgen-facts --format markdown --file-diffs > change.md": [1]
    }
