"""gresgen-bind under real srun, among rank variables that srun's tasks only inherit or imitate."""

import re

import pytest

from tests.bind.nodes import node_files
from tests.rig.scenario import slurm_on, start_rendered
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import facts_of, python36

# The simulated CPUs cannot be pinned to.
BIND = "gresgen-bind --keep-cpus --print"
ONE_EACH = [[at(1)], [at(2)], [at(3)], [at(4)]]
TWO_EACH = [[at(1), at(2)], [at(3), at(4)]]


@pytest.fixture(scope="module")
def slurm():
    machine = Machine("n1", Cpus(), [Gpu(at(1 + minor), minor, minor // 2) for minor in range(4)])
    with slurm_on(machine, "24.11") as slurm:
        node, files = slurm.node, node_files(facts_of(machine))
        node.run("mount", "--bind", "-o", "ro", python36().resolve().parents[1], node.chroot / "opt")
        (node.work / "bin/gresgen-bind").write_text(files["/usr/local/bin/gresgen-bind"])
        (node.work / "bin/gresgen-bind").chmod(0o755)
        for folder in ("sys", "dev", "proc"):
            (node.work / "root").mkdir(exist_ok=True)
            (node.work / "root" / folder).symlink_to(f"/{folder}")
        (node.work / "root/etc/gresgen").mkdir(parents=True)
        (node.work / "root/etc/gresgen/gpu.map").write_text(files["/etc/gresgen/gpu.map"])
        start_rendered(slurm, extra="SchedulerParameters=batch_sched_delay=0")
        yield slurm


def run(slurm, script):
    script = script.replace(BIND, f"{BIND} --sysroot=/mnt/root")
    done = slurm.run("sh", "-c", f"PATH=$PATH:/opt/bin:/mnt/bin; {script}")
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"LOCAL_RANK=0 srun -n4 --gres=gpu:4 {BIND}", ONE_EACH),
        (
            f"OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=4 srun -n4 --gres=gpu:4 timeout 60 {BIND}",
            ONE_EACH,
        ),
        (f"srun -n2 --gpus-per-task=2 --mpi=cray_shasta {BIND}", TWO_EACH),
        (f"srun -n2 --gpus-per-task=2 bash -c 'export LOCAL_RANK=$SLURM_LOCALID; {BIND}; :'", TWO_EACH),
        (f"srun -n1 --gres=gpu:4 sh -c 'for i in 0 1 2 3; do LOCAL_RANK=$i LOCAL_WORLD_SIZE=4 {BIND}; done'", ONE_EACH),
    ],
    ids=["inherited", "inherited from mpirun", "cray_shasta", "copied by a script", "a script that is a launcher"],
)
def test_the_launcher_that_started_the_task_counts(slurm, script, expected):
    said = run(slurm, script)
    assert sorted(gpus.split(",") for gpus in re.findall(r" gpu=(\S+)", said)) == expected, said


def test_a_batch_script_has_no_rank_whatever_it_exports_or_inherits(slurm):
    script = f"export LOCAL_RANK=$SLURM_LOCALID; {BIND}; echo end"
    submit = f"SLURM_STEP_TASKS_PER_NODE=1 sbatch --gres=gpu:4 -o /tmp/out --wrap '{script}'"
    assert "no launcher gave" in run(slurm, f"{submit}; until grep -qs end /tmp/out; do sleep .1; done; cat /tmp/out")
