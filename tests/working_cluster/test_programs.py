"""gresgen's programs may be missing, shared or in another folder, and jobs run. Real Slurm judges."""

import functools

import pytest

from gresgen.common.order_scripts import PROLOG_CONF
from gresgen.targets.slurm.task_prolog import PROLOG
from tests.adopt import steps
from tests.deploy import runs
from tests.working_cluster import without_ansible
from tests.working_cluster.judge import BOOT_PROGRAM, judge
from tests.working_cluster.site import KEEPING, OWN_PROLOG, Site, gpu_node

REVERSED = (3, 2, 1, 0)


@pytest.fixture(autouse=True)
def _roles_steps(monkeypatch):
    monkeypatch.setattr(Site, "play", without_ansible.play)


def keeping(slurm=None, **more):
    return KEEPING | {"slurm": KEEPING["slurm"] | (slurm or {})} | more


def test_a_site_that_is_right_keeps_its_files_and_one_that_goes_wrong_is_mended_without_programs(tmp_path):
    site = Site(tmp_path).write_slurm_files()
    steps.adopt(site)
    before = judge(site, "gpu01")
    assert before.binds_rightly and steps.install(site).text.strip() == ""
    assert judge(site, "gpu01").binds_rightly
    site.put(gpu_node("gpu02", REVERSED))
    assert steps.install(site).fleet["drain"] == "gpu02"
    for node in site.nodes:
        assert judge(site, node).binds_rightly and judge(site, node).requests == before.requests
        assert not site.file(node, "/usr/local").exists()


def test_a_configless_node_works_without_files_of_slurms_and_after_it_has_lost_its_root(tmp_path):
    site = Site(tmp_path, gpu_node("gpu01"), gpu_node("gpu02", REVERSED), configless=True).write_slurm_files()
    site.back_up()
    site.run(KEEPING, replace_foreign=True)
    assert not site.file("gpu02", "/etc/slurm").exists() and judge(site, "gpu02").binds_rightly
    site.restore("gpu02", site.backups[0])
    assert not site.file("gpu02", PROLOG).exists() and judge(site, "gpu02").binds_rightly


def test_slurmd_starts_without_the_boot_program_and_jobs_run_without_the_chained_prolog(tmp_path):
    site = Site(tmp_path).write_slurm_files(extra=f"TaskProlog={PROLOG}\n")
    site.write_own_prolog()
    site.run(keeping({"task_prolog": OWN_PROLOG}), replace_foreign=True)
    assert judge(site, "gpu01").environment["SITE_PROLOG"] == "ran"
    for path in (BOOT_PROGRAM, OWN_PROLOG):
        site.file("gpu01", path).unlink()
    verdict = judge(site, "gpu01")
    assert verdict.binds_rightly and "SITE_PROLOG" not in verdict.environment
    assert verdict.environment["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"


def test_stable_paths_and_the_prolog_work_from_another_folder_where_the_usual_one_is_read_only(tmp_path):
    site = Site(tmp_path).write_slurm_files(extra="TaskProlog=/opt/gresgen/libexec/gresgen-task-prolog\n")
    site.keep_read_only("/usr/local")
    site.run(keeping({"device_paths": "stable"}, programs_folder="/opt/gresgen"), replace_foreign=True)
    site.put(gpu_node("gpu01", REVERSED))
    verdict = judge(site, "gpu01")
    assert verdict.binds_rightly and verdict.environment["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"


def test_on_a_shared_folder_each_node_withholds_its_own_card_and_none_loses_the_boot_program(tmp_path):
    site = Site(tmp_path).write_slurm_files(extra=f"TaskProlog={PROLOG}\n")
    site.move_to_file_server("/usr/local")
    overrides = [{"nodes": "gpu01", "withhold": ["0000:20:00.0"]}, {"nodes": "gpu02", "withhold": ["0000:40:00.0"]}]
    settings = site.with_version(keeping({"device_paths": "stable"}, overrides=overrides))
    play = functools.partial(runs.play, site, settings=settings)
    play(replace_foreign=True, allow="gpus")
    assert play().changed == play("head").changed == set()
    assert site.file("gpu01", PROLOG_CONF).read_text() != site.file("gpu02", PROLOG_CONF).read_text()
    for node, open_gpus in (("gpu01", "0,2,3"), ("gpu02", "0,1,2")):
        verdict = judge(site, node)
        assert verdict.binds_rightly and (verdict.gpus, verdict.exclusive_gpus) == (3, open_gpus)


def test_a_node_outside_the_run_gets_no_stable_paths_before_it_has_the_program_that_makes_them(tmp_path):
    site = Site(tmp_path, configless=True).write_slurm_files()
    site.run(keeping(node_programs=False), replace_foreign=True)
    stable = keeping({"device_paths": "stable"}, node_programs=False)
    assert "(node-missing): gpu02" in site.run(stable, limit=["head", "gpu01"]).text
    assert judge(site, "gpu02").binds_rightly
    site.run(stable, limit=["head", "gpu02"])
    assert "File=/dev/nvidia" not in site.file("head", "/etc/slurm/gres.conf").read_text()


def test_a_configless_node_whose_slurmd_has_not_started_is_not_taken_for_a_new_cluster(tmp_path):
    site = Site(tmp_path, configless=True).write_slurm_files()
    site.put(gpu_node("gpu02", REVERSED))
    before = site.everything_installed()
    assert "Add the controller" in site.run(KEEPING, replace_foreign=True, limit=["gpu02"], status=2).text
    assert site.everything_installed() == before
    site.run(KEEPING, replace_foreign=True, limit=["head", "gpu02"])
    assert judge(site, "gpu02").binds_rightly
