"""The first play on a cluster whose Slurm files were written by hand. Real Slurm judges what its users get."""

from dataclasses import replace

import pytest

from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu
from tests.working_cluster.faults import boot_a_larger_kernel
from tests.working_cluster.judge import ACROSS_SOCKETS, judge, sinfo_on
from tests.working_cluster.promise import play_and_judge
from tests.working_cluster.site import CPUS, GRES_CONF, KEEPING, KINDS, NODE_LINES, Site, cpu_node, gpu_node

ONE_NODE = NODE_LINES.replace("gpu[01-02]", "gpu01")
WITHOUT_CORES = "NodeName=gpu01 Name=gpu Type=a100 File=/dev/nvidia[0-3]\n"
WITH_CORES = GRES_CONF.replace("gpu[01-02]", "gpu01")


def one_node(folder, node_lines=ONE_NODE, gres_conf=WITH_CORES, **files):
    return Site(folder, gpu_node("gpu01")).write_slurm_files(node_lines, gres_conf, **files)


def test_types_that_slurm_conf_lacks_are_refused_under_every_flag(tmp_path):
    site = one_node(tmp_path, included=False)
    assert "gpu01" in play_and_judge(site, {}, replace_foreign=True, allow=KINDS, status=2).failed
    play_and_judge(site, KEEPING, replace_foreign=True)
    assert judge(site, "gpu01").binds_rightly


def test_replacing_a_file_loses_nothing_of_what_it_said_until_each_kind_is_allowed(tmp_path):
    parameters = "RealMemory=250000 Weight=10 Features=ib CoreSpecCount=1 NodeAddr=127.0.1.11"
    node_lines = (
        f"GresTypes=gpu,shard,scratch\nNodeName=gpu01 {CPUS} {parameters} Gres=gpu:a100:4,shard:8,scratch:10G\n"
        "PartitionName=short Nodes=gpu01\n"
    )
    site = one_node(tmp_path, node_lines, WITH_CORES + "Name=shard Count=8\nName=scratch Count=10G Flags=CountOnly\n")
    requests = {"--gres=gpu:a100:1", "--gres=shard:1", "--gres=scratch:1G", "--constraint=ib", "--partition=short"}
    assert requests <= judge(site, "gpu01").requests
    refusal = play_and_judge(site, {}, replace_foreign=True, status=2).text
    assert "gresgen_allow=" in refusal and all(word in refusal for word in ("a100", "shard", "scratch", "short"))
    play_and_judge(site, {}, replace_foreign=True, allow=KINDS)
    assert "--gres=gpu:a100-sxm4-40gb:1" in judge(site, "gpu01").requests


def test_gpus_without_cores_get_none_unless_that_is_allowed(tmp_path):
    site = one_node(tmp_path, gres_conf=WITHOUT_CORES)
    assert ACROSS_SOCKETS in judge(site, "gpu01").requests
    assert "gresgen_allow=cores" in play_and_judge(site, KEEPING, replace_foreign=True, status=2).text
    play_and_judge(site, KEEPING, replace_foreign=True, allow=["cores"])
    assert ACROSS_SOCKETS not in judge(site, "gpu01").requests


def test_a_display_card_that_the_site_left_out_is_not_handed_to_jobs(tmp_path):
    machine = gpu_node("gpu01")
    display = Gpu(at(0x70), 4, 1, "NVIDIA T400", 2048)
    site = Site(tmp_path, replace(machine, gpus=[*machine.gpus, display])).write_slurm_files(ONE_NODE, WITH_CORES)
    play_and_judge(site, KEEPING, replace_foreign=True, status=None)
    assert judge(site, "gpu01").gpus == 4


def test_replacing_autodetect_under_a_limit_keeps_the_other_nodes_gpus_and_the_accounting(tmp_path):
    site = Site(tmp_path, configless=True).write_slurm_files(gres_conf="AutoDetect=nvml\n", included=False)
    assert judge(site, "gpu01").accounts_gpus
    options = {"replace_foreign": True, "limit": ["head", "gpu01"], "status": None}
    play_and_judge(site, KEEPING, **options)
    play_and_judge(site, KEEPING, allow=["accounting"], **options)
    assert judge(site, "gpu02").gpus == 4 and judge(site, "gpu02").accounts_gpus


def test_inventory_names_become_the_names_that_slurm_knows(tmp_path):
    names = {"gpu01": "gpu01.cluster.example", "gpu02": "192.0.2.12", "gpu03": "GPU03"}
    site = Site(tmp_path, *map(gpu_node, names))
    node_lines, gres_conf = NODE_LINES.replace("[01-02]", "[01-03]"), WITH_CORES.replace("NodeName=gpu01 ", "")
    site.write_slurm_files(node_lines, gres_conf, included=False)
    site.inventory_names = names
    site.run(KEEPING, replace_foreign=True)
    assert [judge(site, node).state for node in names] == ["works"] * 3
    assert judge(site, "gpu02").binds_rightly


def test_a_new_cluster_has_its_memory_and_keeps_working_under_a_larger_kernel(tmp_path):
    site = Site(tmp_path, gpu_node("gpu01")).write_slurm_files(None, None)
    site.play()
    site.put(boot_a_larger_kernel(site.machines["gpu01"]))
    verdict = judge(site, "gpu01")
    assert verdict.binds_rightly and "--mem=200G" in verdict.requests, verdict
    assert site.play().changed == set()


def test_a_node_that_no_play_has_visited_still_runs_jobs(tmp_path):
    site = Site(tmp_path, gpu_node("gpu01"), cpu_node("cpu01"), configless=True)
    site.write_slurm_files(ONE_NODE, WITH_CORES, extra=f"NodeName=cpu01 {CPUS}\n")
    site.run(KEEPING, replace_foreign=True, limit=["head", "gpu01"])
    assert judge(site, "cpu01").works


def test_the_sites_own_task_prolog_stays(tmp_path):
    site = Site(tmp_path, gpu_node("gpu01"))
    # Before the Include, since the last TaskProlog= wins.
    site.write_slurm_files(ONE_NODE, WITH_CORES, first=site.write_own_prolog())
    site.run(KEEPING, replace_foreign=True)
    assert judge(site, "gpu01").environment.get("SITE_PROLOG") == "ran"


def test_under_select_linear_gpu_jobs_still_run(tmp_path):
    site = one_node(
        tmp_path, gres_conf=WITHOUT_CORES, first="SelectType=select/linear\nSelectTypeParameters=CR_Memory\n"
    )
    assert judge(site, "gpu01").takes_batch_job
    play_and_judge(site, KEEPING, replace_foreign=True, allow=["cores"], status=None)


def test_a_site_that_counts_cores_and_not_threads_keeps_its_cpus(tmp_path):
    site = Site(tmp_path, gpu_node("gpu01", cpus=Cpus(cores_per_numa=8)))
    site.write_slurm_files(ONE_NODE.replace(CPUS, "CPUs=16 Sockets=2 CoresPerSocket=8 ThreadsPerCore=1"), WITHOUT_CORES)
    play_and_judge(site, KEEPING, replace_foreign=True, allow=["cores"], status=None)
    shown = judge(site, "gpu01").shown
    assert (shown["CPUTot"], shown["ThreadsPerCore"]) == ("16", "1")


def with_gpus_on_login_host_and_controller(folder):
    site = Site(folder, gpu_node("gpu01"))
    site.put(gpu_node("head", minors=[0]))
    site.add(gpu_node("login", minors=[0]))
    return site.write_slurm_files(None, None)


@pytest.mark.parametrize(
    "settings", [{}, {"overrides": [{"nodes": "head,login", "targets": []}]}], ids=["bare", "told"]
)
def test_a_login_host_or_controller_with_a_gpu_is_no_node_and_can_run_sinfo(tmp_path, settings):
    site = with_gpus_on_login_host_and_controller(tmp_path)
    site.run(settings)
    assert sinfo_on(site, "login") == {"gpu01"}
    site.file("login", "/etc/slurm/nodes.conf").unlink()
    assert site.run(settings, playbook="gresgen.gpu.drift", status=None).status != 0
