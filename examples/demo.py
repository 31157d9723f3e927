"""`make demo`: audit a hand-written site that binds wrongly, adopt it, install, and audit again.

The playbooks are the real ones. The machines are simulated, and their files lie under a scratch folder.
"""

import re
import shutil
import textwrap

from tests.plays.harness import Cluster
from tests.sim.catalog import at, no_gpus
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import REPOSITORY

SCRATCH = REPOSITORY / "build/demo"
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
# Ansible's own headings, and its line for each host and task.
PROGRESS = re.compile(r"PLAY|TASK|RUNNING HANDLER|NO MORE HOSTS|(ok|changed|skipping|fatal): \[|\S+ +: ok=")


def machine(name, minors):
    return Machine(name, Cpus(), [Gpu(at(bus), minors[socket], socket) for socket, bus in enumerate((0x03, 0xC1))])


def show(title, text):
    print(f"\n{title}\n{textwrap.indent(text.strip(), '    ')}", flush=True)


def run(playbook, status=0):
    output = cluster.play(playbook=f"gresgen.gpu.{playbook}", status=status).raw
    # From the start of the play, up to where Ansible quotes a failing task.
    said = output[output.index("PLAY [") :].partition("[ERROR]")[0]
    lines = [line for line in said.splitlines() if line and not PROGRESS.match(line)]
    show(f"$ ansible-playbook -i inventory gresgen.gpu.{playbook}", "\n".join([*lines, f"(exit status {status})"]))


shutil.rmtree(SCRATCH, ignore_errors=True)
cluster = Cluster(SCRATCH, no_gpus(), machine("gpu01", (0, 1)), machine("gpu02", (1, 0)))
for host in cluster.hosts:
    cluster.seed(host, "/etc/slurm/slurm.conf", SLURM_CONF)
    cluster.seed(host, "/etc/slurm/gres.conf", GRES_CONF)

show("This gres.conf gives each device file its own cores. On gpu02, /dev/nvidia0 is the second card.", GRES_CONF)
run("audit", status=2)
run("adopt")
run("site")
show("$ cat /etc/slurm/gres.conf", cluster.file("head", "/etc/slurm/gres.conf").read_text())
run("audit")
print(f"\nEach host's files are under {SCRATCH.relative_to(REPOSITORY)}/roots.")
