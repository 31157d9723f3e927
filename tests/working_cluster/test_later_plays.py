"""Plays on a cluster that gresgen manages, from other folders, with other settings, and when something fails."""

import json
import shutil

import pytest

from tests.sim import catalog
from tests.sim.machine import Cpus
from tests.working_cluster import faults
from tests.working_cluster.judge import judge
from tests.working_cluster.promise import GPU_MAP, play_and_judge
from tests.working_cluster.site import KEEPING, Site, gpu_node
from tests.working_cluster.starts import adopt, installed_by_first_release

NODES_CONF = "/etc/slurm/nodes.conf"
REVERSED = (3, 2, 1, 0)


@pytest.fixture
def site(tmp_path):
    return adopt(Site(tmp_path).write_slurm_files(), KEEPING)


def test_a_healthy_run_without_the_facts_changes_nothing(site):
    before = site.everything_installed()
    site.use_facts({})
    site.run(KEEPING, limit=["head", "gpu01"], output_dir="out")
    assert "gpu[01-02]" in (site.folder / "out/slurm/nodes.conf").read_text()
    assert site.everything_installed() == before


def test_lost_gpus_are_a_fault_without_the_facts_too(site):
    before = site.everything_installed()
    site.put(faults.drop_a_gpu_from_the_bus(site.machines["gpu01"]))
    site.put(faults.drop_every_gpu_from_the_bus(site.machines["gpu02"]))
    site.use_facts({})
    assert play_and_judge(site, KEEPING, status=2).failed == {"gpu01", "gpu02"}
    assert site.everything_installed() == before
    site.run(KEEPING, accept="gpu01", status=2)
    assert judge(site, "gpu01").binds_rightly and judge(site, "gpu01").gpus == 3


def test_an_older_checkout_does_not_bring_an_old_order_back(tmp_path):
    site = adopt(Site(tmp_path, configless=True).write_slurm_files(), KEEPING)
    older = site.stored_facts()
    site.put(gpu_node("gpu02", REVERSED))
    site.run(KEEPING)
    site.use_facts(older)
    site.run(KEEPING, limit=["head", "gpu01"], status=None)
    assert judge(site, "gpu02").binds_rightly


def test_a_node_that_a_restored_controller_lacks_works_again_without_its_facts(site):
    backup = shutil.copytree(site.root("head"), site.folder / "backup", symlinks=True)
    site.add(gpu_node("gpu03", REVERSED), "slurmd")
    shutil.copytree(site.file("head", "/etc/slurm"), site.file("gpu03", "/etc/slurm"))
    site.run(KEEPING)
    shutil.rmtree(site.root("head"))
    backup.rename(site.root("head"))
    site.use_facts({})
    site.run(KEEPING, limit=["head", "gpu01"])
    assert judge(site, "gpu03").binds_rightly


def test_forgotten_settings_are_refused_and_gresgen_yml_supplies_them(site):
    before = site.everything_installed()
    assert "gresgen_allow=settings" in play_and_judge(site, None, status=2).text
    assert site.everything_installed() == before
    (site.folder / "gresgen.yml").write_text(json.dumps(site.with_version(KEEPING)))
    assert site.run(None).changed == set()


@pytest.mark.parametrize("other", [faults.take_cores_offline, faults.lose_half_the_memory])
def test_lost_threads_cores_or_memory_are_a_fault(tmp_path, other):
    site = adopt(Site(tmp_path).write_slurm_files(None, None), {})
    before = site.everything_installed()
    site.put(faults.turn_smt_off(site.machines["gpu01"]))
    site.put(other(site.machines["gpu02"]))
    assert play_and_judge(site, {}, status=2).failed == {"gpu01", "gpu02"}
    assert site.everything_installed() == before


def test_an_empty_facts_file_does_not_hold_back_the_other_nodes(site):
    (site.facts / "gpu02.json").write_text("")
    site.put(gpu_node("gpu01", REVERSED))
    play_and_judge(site, KEEPING, limit=["head", "gpu01"], status=None)
    assert judge(site, "gpu01").binds_rightly


def test_a_stored_node_that_can_no_longer_be_rendered_does_not_hold_back_the_others(tmp_path):
    mig = catalog.partly_mig()
    mig.cpus, mig.gpus = Cpus(numa_per_socket=2), mig.gpus[1:]
    site = Site(tmp_path, gpu_node("gpu01"), mig).write_slurm_files(None, None)
    site.run({"slurm": {"version": "22.05"}})
    site.put(gpu_node("gpu01", REVERSED))
    site.run({}, limit=["head", "gpu01"], status=None)
    assert judge(site, "gpu01").binds_rightly
    assert "NodeName=mig01" in site.file("head", NODES_CONF).read_text()


def test_a_configless_node_gets_no_new_map_while_the_controllers_install_fails(tmp_path):
    site = adopt(Site(tmp_path, configless=True).write_slurm_files(), KEEPING)
    old_map = site.file("gpu02", GPU_MAP).read_text()
    site.put(gpu_node("gpu02", REVERSED))
    site.make_unwritable("head", "/etc/slurm")
    site.run(KEEPING, status=2)
    # Jobs are not confined, so they go by their line's place and not by its file, and the old lines do them no harm.
    assert judge(site, "gpu02").state == "works"
    assert site.file("gpu02", GPU_MAP).read_text() == old_map


def test_a_host_with_one_file_that_cannot_be_replaced_gets_none(site):
    before = site.installed("gpu01")
    site.put(faults.drop_a_gpu_from_the_bus(site.machines["gpu02"]))
    site.make_unwritable("gpu01", NODES_CONF)
    outcome = site.run(KEEPING, accept="gpu02", status=2)
    assert "gpu01" in outcome.failed and NODES_CONF in outcome.text
    assert site.installed("gpu01") == before


def test_a_full_disk_is_named_by_path_and_leaves_the_host_as_it_was(tmp_path):
    site = Site(tmp_path, gpu_node("gpu01")).write_slurm_files(None, None)
    site.file("gpu01", "/usr/local/sbin").mkdir(parents=True)
    site.mount("gpu01", "-t tmpfs -o mode=755,size=4k full", site.file("gpu01", "/usr/local/sbin"))
    before = site.installed("gpu01")
    outcome = site.run({}, status=2)
    assert "/usr/local/sbin" in outcome.text and "No space left" in outcome.text
    assert site.installed("gpu01") == before


@pytest.mark.parametrize("sample", ["defaults", "settings"])
def test_a_cluster_installed_by_the_first_release_upgrades_with_the_same_command(tmp_path, sample):
    site, settings = installed_by_first_release(tmp_path, sample)
    assert judge(site, "gpu02").binds_rightly
    play_and_judge(site, settings)
    verdict = judge(site, "gpu02")
    assert verdict.binds_rightly and "--mem=200G" in verdict.requests
