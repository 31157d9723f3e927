"""Small hand-written sites. A node has two sockets, with its first GPU on the first and its second on the other."""

from tests.plays.harness import Cluster
from tests.sim.catalog import at, no_gpus
from tests.sim.machine import Cpus, Gpu, Machine

GRES_CONF, NODES_CONF, SLURM_CONF, CGROUP_CONF = (
    f"/etc/slurm/{name}.conf" for name in ("gres", "nodes", "slurm", "cgroup")
)
A100, V100 = "NVIDIA A100-SXM4-40GB", "Tesla V100-SXM2-32GB"
BASE = (
    "ClusterName=c\nSlurmctldHost=head\nSelectType=select/cons_tres\nSelectTypeParameters=CR_Core\n"
    "PartitionName=every Nodes=ALL\n"
)
COUNTS = "CPUs=16 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2"
CONFINING = "TaskPlugin=task/cgroup\n"


def node(name, minors=(1, 0), models=(A100, A100), **more):
    gpus = [Gpu(at(rank + 1), minor, rank % 2, models[rank]) for rank, minor in enumerate(minors)]
    return Machine(name, Cpus(), gpus, **more)


def node_lines(gres="gpu:2", names="n1"):
    return f"GresTypes=gpu\nNodeName={names} {COUNTS} Gres={gres}\n"


def lines(*devices):
    """A gres.conf with a line for each text such as '0 Cores=0-3', which starts with the minor."""
    return "".join(f"Name=gpu File=/dev/nvidia{device}\n" for device in devices)


def site(folder, files, *machines, with_head=True):
    cluster = Cluster(folder, *([no_gpus()] if with_head else []), *(machines or [node("n1")]))
    for host in cluster.hosts:
        for path, text in files.items():
            cluster.seed(host, path, text)
    return cluster


def tree(cluster):
    """Every file and folder on the hosts, with its content, mode and owner."""
    return {
        path: (path.is_file() and path.read_bytes(), path.stat().st_mode, path.stat().st_uid, path.stat().st_gid)
        for path in (cluster.folder / "roots").rglob("*")
    }
