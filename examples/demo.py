"""`make demo`: run the real role over simulated machines into a scratch root, and show what it wrote."""

import shutil

from tests.plays.harness import Cluster
from tests.sim import catalog
from tests.support import REPOSITORY, gresgen

SCRATCH = REPOSITORY / "build/demo"

shutil.rmtree(SCRATCH, ignore_errors=True)
cluster = Cluster(SCRATCH, catalog.no_gpus(), *(machine() for machine in catalog.FIELD_MACHINES))
print("$ ansible-playbook -i inventory.json gresgen.gpu.site -e gresgen_settings=examples/gresgen.yml")
print(cluster.play(settings=REPOSITORY / "examples/gresgen.yml", output_dir="out").raw)
for host, path in [
    ("head", "/etc/slurm/gres.conf"),
    ("head", "/etc/slurm/nodes.conf"),
    ("torque01", "/etc/gresgen/gpu.map"),
]:
    print(f"$ cat {cluster.file(host, path).relative_to(REPOSITORY)}\n{cluster.file(host, path).read_text()}")
print(f"$ gresgen show {cluster.facts.relative_to(REPOSITORY)} reversed01")
print(gresgen("show", cluster.facts, "reversed01").stdout)
print(f"Each host's files are under {SCRATCH.relative_to(REPOSITORY)}/roots.")
