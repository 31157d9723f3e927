"""MIG, shares, AMD and withheld cards under real Slurm."""

import pytest

from tests.rig.scenario import slurm_on, start_rendered
from tests.rig.verdict import wrong_bindings
from tests.sim import catalog
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.sim.tree import mig_uuid
from tests.support import RELEASES

pytestmark = pytest.mark.parametrize("release", RELEASES[1:])


def visible(job):
    return job.environment["CUDA_VISIBLE_DEVICES"]


def unequal_memory():
    gpus = [Gpu(at(1), 1, 0, "NVIDIA A10", 24576), Gpu(at(2), 0, 1, "NVIDIA L40S", 49152)]
    return Machine("n1", Cpus(cores_per_numa=8), gpus)


def test_mig_under_autodetect_gives_jobs_uuids(release):
    machine = catalog.partly_mig()
    with slurm_on(machine, release) as slurm:
        files = start_rendered(slurm)
        assert "Gres=gpu:a100-sxm4-40gb:1,gpu:nvidia_a100_3g.20gb:3,gpu:nvidia_a100_1g.5gb:2" in files["nodes.conf"]
        small = {visible(slurm.hold("--gres=gpu:nvidia_a100_1g.5gb:1")) for _ in range(2)}
        assert small == {mig_uuid(machine.gpus[1], 9), mig_uuid(machine.gpus[1], 10)}
        whole = slurm.hold("--gres=gpu:a100-sxm4-40gb:1").environment["SLURM_STEP_GPUS"]
        assert slurm.records()[int(whole)]["File"] == "/dev/nvidia2"


def test_mig_types_follow_the_releases_own_naming(release):
    layouts = [[("7g.80gb", 0)], [("1g.10gb+me", 7), ("1g.10gb", 8)]]
    gpus = [Gpu(at(rank + 1), rank, 0, "NVIDIA H100 80GB HBM3", mig=mig) for rank, mig in enumerate(layouts)]
    with slurm_on(Machine("n1", Cpus(), gpus), release) as slurm:
        nodes_conf = start_rendered(slurm)["nodes.conf"]
    assert ("hbm3_7g.79gb:1" if release == "22.05" else "hbm3_7g.80gb:1") in nodes_conf


def test_static_mig_lists_the_files_that_autodetect_finds(release):
    with slurm_on(catalog.partly_mig(), release) as slurm:
        files = start_rendered(slurm, {"slurm": {"mig": "static", "constrain_devices": True}})
        ours = slurm.records()
        job = slurm.hold("--gres=gpu:nvidia_a100_1g.5gb:1")
        assert ours[int(job.environment["SLURM_STEP_GPUS"])]["Type"] == "nvidia_a100_1g.5gb"
        slurm.configure(files | {"gres.conf": "AutoDetect=nvml\n"})
        assert {(r["Type"], r["File"]) for r in ours} == {(r["Type"], r["File"]) for r in slurm.records()}


def test_shards_on_mig_instances(release):
    with slurm_on(catalog.partly_mig(), release) as slurm:
        settings = {"slurm": {"shards": {"per_gpu": 2}, "constrain_devices": True}}
        assert "shard:12" in start_rendered(slurm, settings)["nodes.conf"]
        # The rig confines no job. This number is why the setting is needed, since it names no instance for CUDA.
        assert visible(slurm.hold("--gres=shard:1")).isdecimal()


@pytest.mark.parametrize(("shards", "expected"), [({"per_gpu": 2}, "0011"), ({"memory_mib": 12288}, "001111")])
def test_shards_fill_each_gpu_and_no_more(shards, expected, release):
    with slurm_on(unequal_memory(), release) as slurm:
        start_rendered(slurm, {"slurm": {"shards": shards}})
        assert "".join(sorted(visible(slurm.hold("--gres=shard:1")) for _ in expected)) == expected
        assert slurm.hold("--gres=shard:1", wait=1) is None


def test_mps_gives_a_thread_percentage(release):
    with slurm_on(unequal_memory(), release) as slurm:
        start_rendered(slurm, {"slurm": {"mps": {"per_gpu": 100}}})
        assert slurm.hold("--gres=mps:25").environment["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "25"


@pytest.mark.parametrize("partitions", [1, 4])
def test_amd_gpus_bind_in_rocm_order(partitions, release):
    with slurm_on(catalog.amd_four(partitions=partitions), release) as slurm:
        start_rendered(slurm, {"nvlink": "disabled", "compute_mode": "exclusive_process"})
        assert wrong_bindings(slurm, variable="ROCR_VISIBLE_DEVICES") == []


def test_amd_jobs_get_only_rocms_variable(release):
    with slurm_on(catalog.amd_four(), release) as slurm:
        start_rendered(slurm)
        variables = slurm.hold("--gres=gpu:1").environment.keys()
    assert {"ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"} & variables == {
        "ROCR_VISIBLE_DEVICES"
    }


@pytest.mark.parametrize("cores", [True, False])
@pytest.mark.parametrize("withheld", [0, 1])
def test_a_withheld_card_keeps_its_place_and_is_never_given(withheld, cores, release):
    machine = catalog.four_v100()
    with slurm_on(machine, release) as slurm:
        start_rendered(slurm, {"withhold": [machine.gpus[withheld].pci], "slurm": {"cores": cores}})
        assert slurm.devices() == [(195, minor) for minor in range(4)]
        assert slurm.hold("--gpus=4", wait=1) is None
        assert slurm.hold("--gres=gpu:withheld:1", wait=1) is None
        assert {int(visible(slurm.hold("--gres=gpu:1"))) for _ in range(3)} == {0, 1, 2, 3} - {withheld}
        assert slurm.hold("--gres=gpu:1", wait=1) is None
