"""`make demo`: audit a hand-written site that binds wrongly, adopt it, install, and audit again.

The playbooks are the real ones. The machines are simulated, and their files lie under a scratch folder.
"""

import shutil
import textwrap

from examples.hand_written_cluster import FILES, GRES_CONF, machines
from tests.manual.transcript import with_status, without_ansibles_progress
from tests.plays.harness import Cluster
from tests.support import REPOSITORY

SCRATCH = REPOSITORY / "build/demo"


def show(title, text):
    print(f"\n{title}\n{textwrap.indent(text.strip(), '    ')}", flush=True)


def run(playbook, status=0):
    output = without_ansibles_progress(cluster.play(playbook=f"gresgen.gpu.{playbook}", status=status).raw)
    show(f"$ ansible-playbook -i inventory gresgen.gpu.{playbook}", with_status(output, status))


shutil.rmtree(SCRATCH, ignore_errors=True)
cluster = Cluster(SCRATCH, *machines())
for host in cluster.hosts:
    for name, text in FILES.items():
        cluster.seed(host, f"/etc/slurm/{name}", text)

show("This gres.conf gives each device file its own cores. On gpu02, /dev/nvidia0 is the second card.", GRES_CONF)
run("audit", status=2)
run("adopt")
run("site")
show("$ cat /etc/slurm/gres.conf", cluster.file("head", "/etc/slurm/gres.conf").read_text())
run("audit")
print(f"\nEach host's files are under {SCRATCH.relative_to(REPOSITORY)}/roots.")
