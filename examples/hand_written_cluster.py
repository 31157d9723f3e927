"""The small cluster of the demo and the walk-throughs. Its hand-written files bind jobs wrongly on gpu02."""

from tests.sim.catalog import at, no_gpus
from tests.sim.machine import Cpus, Gpu, Machine

SLURM_CONF = """\
ClusterName=demo
SlurmctldHost=head
SelectType=select/cons_tres
GresTypes=gpu
NodeName=gpu[01-02] Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=250000 Gres=gpu:a100:2
PartitionName=gpu Nodes=ALL Default=YES
"""
GRES_CONF = """\
NodeName=gpu01 Name=gpu Type=a100 File=/dev/nvidia0 Cores=0-3
NodeName=gpu01 Name=gpu Type=a100 File=/dev/nvidia1 Cores=4-7
NodeName=gpu02 Name=gpu Type=a100 File=/dev/nvidia0 Cores=4-7
NodeName=gpu02 Name=gpu Type=a100 File=/dev/nvidia1 Cores=0-3
"""
FILES = {"slurm.conf": SLURM_CONF, "gres.conf": GRES_CONF}


def gpu_node(name, minors):
    """Two sockets, each with one A100."""
    return Machine(name, Cpus(), [Gpu(at(bus), minors[socket], socket) for socket, bus in enumerate((0x03, 0xC1))])


def machines():
    return [no_gpus("head"), gpu_node("gpu01", minors=(0, 1)), gpu_node("gpu02", minors=(1, 0))]
