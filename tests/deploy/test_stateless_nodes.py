"""Plays on nodes that lose at each boot what was installed on them."""

import shutil

import pytest

from gresgen.common import boot_conf, image_tree
from gresgen.common.device_paths import STABLE_FOLDER
from gresgen.errors import GresgenError
from gresgen.node.boot.image import copy_own_files
from gresgen.node.shared.sysroot import Sysroot
from gresgen.targets.image import TREE
from gresgen.targets.slurm.task_prolog import PROLOG
from tests.audit.sites import A100, BASE, GRES_CONF, SLURM_CONF, V100, node, site
from tests.deploy import runs
from tests.sim.catalog import at
from tests.support import gresgen

INCLUDING = f"{BASE}Include nodes.conf\n"
STABLE = {"slurm": {"device_paths": "stable"}}
MOUNTS = "/proc/self/mounts"


class ImageSite:
    """n1 and n2 are equal, but for their cards and minors. Slurm's files outlive their boots."""

    def __init__(self, folder):
        self.cluster = site(folder, {SLURM_CONF: INCLUDING}, node("n1"), node("n2", minors=(0, 1)))
        self.out, self.settings = folder / "out", {}
        self.set()

    def set(self, **of_nodes):
        self.settings = {"overrides": [{"nodes": "n[1-3]", "image": True, **of_nodes}]}

    def play(self, limit=None, **options):
        return runs.play(self.cluster, limit, settings=self.settings, dest=str(self.out), **options)

    def drift(self):
        report = runs.drift(self.cluster, settings=self.settings)
        return report["matters"], [(finding["kind"], finding["hostlist"]) for finding in report["findings"]]

    def boot(self, *names, with_tree=True):
        for name in names:
            root = self.cluster.root(name)
            for folder in ("usr", "etc/gresgen", "etc/systemd", "etc/profile.d"):
                shutil.rmtree(root / folder, ignore_errors=True)
            self.cluster.seed(name, MOUNTS, "none / tmpfs rw 0 0\nhead:/slurm /etc/slurm nfs4 rw 0 0\n")
            if with_tree:
                shutil.copytree(self.out / TREE, root, dirs_exist_ok=True)
                copy_own_files(Sysroot(str(root)), self.kinds()[name])

    def kinds(self):
        return image_tree.kinds_by_node((self.out / f"{TREE}{image_tree.TABLE}").read_text())

    def with_links(self):
        """The host lists in the controller's gres.conf that have stable paths."""
        lines = self.cluster.file("head", GRES_CONF).read_text().splitlines()
        return {line.split()[0].removeprefix("NodeName=") for line in lines if f"File={STABLE_FOLDER}" in line}


@pytest.fixture
def image(tmp_path):
    image = ImageSite(tmp_path)
    image.boot("n1", "n2", with_tree=False)
    return image


@pytest.fixture
def booted(image):
    image.play()
    image.boot("n1", "n2")
    return image


def test_a_play_gives_the_lines_at_once_and_leaves_the_programs_to_the_tree(image, tmp_path):
    assert f"n[1-2]: they have not booted with today's tree. Put {image.out}/{TREE} into" in image.play().text
    assert "File=/dev/nvidia1" in image.cluster.file("n1", GRES_CONF).read_text()
    assert not image.cluster.file("n1", "/usr").exists() and image.cluster.file("head", PROLOG).exists()
    assert image.drift() == (False, [("older-tree", "n[1-2]")])
    (tmp_path / "gresgen.yml").write_text(str(image.settings))
    gresgen("render", image.cluster.facts, "-o", image.out, "-c", tmp_path / "gresgen.yml", "--check")


def test_equal_nodes_that_share_an_image_leave_drift_and_the_play_quiet(booted):
    assert booted.drift() == (False, []) and booted.play().text == ""
    assert booted.play().changed == set() and booted.cluster.file("n1", boot_conf.PROGRAM).exists()


def test_drift_names_only_the_nodes_for_which_the_tree_has_changed(booted):
    booted.cluster.put(node("n3", models=(V100, V100)))
    booted.cluster.seed("n3", SLURM_CONF, INCLUDING)
    booted.settings["overrides"].append({"nodes": "n2", "compute_mode": "exclusive_process"})
    booted.play()
    booted.boot("n3")
    assert booted.drift() == (False, [("older-tree", "n2")])


def test_a_node_gets_stable_paths_only_once_it_has_booted_with_the_tree(image):
    image.set(**STABLE)
    assert image.play(failed=["n1", "n2"]).holds == {"needs-tree": "n[1-2]"}
    assert image.with_links() == set() and image.kinds().keys() == {"n1", "n2"}
    image.boot("n1")
    assert image.play("head").holds == {"node-missing": "n[1-2]"} and image.kinds().keys() == {"n1", "n2"}
    assert image.play(failed=["n2"]).holds == {"needs-tree": "n2"} and image.with_links() == {"n1"}


def test_files_that_an_earlier_play_installed_do_not_pass_for_the_tree(image):
    runs.play(image.cluster)
    image.set(**STABLE)
    assert image.play(failed=["n1", "n2"]).holds == {"needs-tree": "n[1-2]"}


def test_a_boot_into_the_old_image_under_stable_paths_fails_the_audit_and_drift_and_can_be_mended(booted):
    booted.set(**STABLE)
    booted.play()
    assert booted.with_links() == {"n[1-2]"} and booted.drift() == (False, [])
    booted.boot("n1", with_tree=False)
    assert runs.audit(booted.cluster)["nodes"] == {"head": "no-gpus", "n1": "broken", "n2": "right"}
    assert booted.drift() == (True, [("held-back", "n1")])
    booted.set()
    booted.play()
    assert booted.with_links() == set() and runs.audit(booted.cluster)["passed"]


def test_a_card_is_withheld_at_once_and_offered_again_only_with_the_newer_tree(booted):
    booted.set(withhold=[at(2)])
    booted.play()
    booted.boot("n1", "n2")
    booted.set()
    assert booted.play(failed=["n1", "n2"]).holds == {"needs-tree": "n[1-2]"}
    booted.boot("n1", "n2")
    booted.play()
    assert 'Cores=""' not in booted.cluster.file("head", GRES_CONF).read_text()


def test_a_new_gpu_gets_into_the_tree_while_its_node_waits_for_that(booted):
    booted.cluster.put(node("n1", (2, 1, 0), (A100,) * 3))
    assert booted.play(failed=["n1"]).holds == {"needs-tree": "n1"} and "-x3-" in booted.kinds()["n1"]
    booted.boot("n1")
    booted.play()
    assert "File=/dev/nvidia2" in booted.cluster.file("head", GRES_CONF).read_text()


def test_a_run_that_lacks_a_nodes_facts_leaves_the_tree_alone(booted):
    before = booted.kinds()
    shutil.rmtree(booted.cluster.facts)
    booted.set(compute_mode="exclusive_process")
    assert "n2: this run lacks facts that give these nodes their files" in booted.play("head,n1").text
    assert booted.kinds() == before


def test_drift_fails_where_slurm_names_the_prolog_and_the_image_lacks_it(booted):
    for host in booted.cluster.hosts:
        booted.cluster.seed(host, SLURM_CONF, f"TaskProlog={PROLOG}\n{INCLUDING}")
    assert "TaskProlog" not in booted.play().text
    booted.boot("n1", with_tree=False)
    assert "n1: slurm.conf names the TaskProlog" in booted.play().text
    assert booted.drift() == (True, [("older-tree", "n1")])


def test_a_removal_waits_until_the_tree_is_gone(booted):
    for host in booted.cluster.hosts:
        booted.cluster.seed(host, SLURM_CONF, BASE)
    with pytest.raises(GresgenError, match=r"tree-in-image\): n\[1-2\]"):
        runs.remove(booted.cluster, settings=booted.settings)
    booted.boot("n1", with_tree=False)
    shutil.rmtree(booted.cluster.file("n2", image_tree.FOLDER))
    runs.remove(booted.cluster, settings=booted.settings, allow="nodes")
    left = (path.name for path in booted.cluster.root("n2").rglob("*") if path.is_file())
    assert sorted(left) == ["mounts", "slurm.conf"]


@pytest.mark.parametrize(
    ("mounts", "kind"),
    [
        ("none / tmpfs rw", "tmpfs"),
        ("rootfs / rootfs rw\nLiveOS_rootfs / overlay rw", "overlay"),
        ("head:/image / nfs4 ro\nrw /etc tmpfs rw", "nfs4"),
        ("rootfs / rootfs rw\n/dev/sda1 / xfs rw", None),
        ("composefs / overlay ro\n/dev/sda1 /etc xfs rw", None),
    ],
)
def test_without_the_setting_a_play_names_a_root_that_will_not_last_and_gives_it_no_stable_paths(
    tmp_path, mounts, kind
):
    cluster = site(tmp_path, {SLURM_CONF: INCLUDING})
    cluster.seed("n1", MOUNTS, mounts)
    run = runs.play(cluster, settings=STABLE, failed=["n1"] if kind else [])
    assert run.holds == ({"links-would-not-last": "n1"} if kind else {})
    assert (f"n1: its root is on {kind}, so what a play installs there is gone" in run.text) == bool(kind)
    assert "its root is" not in runs.play(cluster, settings=STABLE | {"image": False}).text


def test_types_change_only_where_slurms_files_outlive_a_boot(image):
    image.cluster.seed("n1", MOUNTS, "none / tmpfs rw")
    assert "n1: they read Slurm's files from their image" in runs.play(image.cluster).text
    renamed = {"types": {"*": "big"}}
    assert runs.play(image.cluster, settings=renamed, failed=["n1"]).holds == {"lines-would-not-last": "n1"}


def test_the_advice_to_name_the_prolog_counts_no_copy_that_will_not_last(image):
    text = runs.play(image.cluster, settings={"withhold": [at(2)]}).text
    assert "Once the play has passed on every node and the image of n[1-2] has the script" in text
