"""A busy cluster whose hand-written gres.conf lists each node's GPUs against their PCI order."""

import contextlib
import json
import time

from examples.hand_written_cluster import gpu_node
from tests.rig.cluster import slurm_cluster
from tests.sim.catalog import no_gpus

NODE_LINE = "NodeName=g[1-{}] Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=gpu:a100:2\n"
GRES_LINE = "NodeName=g[1-{}] Name=gpu Type=a100 File=/dev/nvidia{} Cores={}\n"
SETTINGS = {"types": {"*A100*": "a100"}, "node_programs": False, "slurm": {"node_lines": "site"}}
# The minors in PCI order, which is the order that a rollout gives them.
RIGHT, WRONG = [1, 0], [0, 1]


@contextlib.contextmanager
def misbound_cluster(folder, count, controllers=("head",), lines=((0, "4-7"), (1, "0-3")), **options):
    machines = [gpu_node(f"g{number}", RIGHT) for number in range(1, count + 1)]
    with slurm_cluster(folder, [no_gpus(name) for name in controllers], machines, **options) as cluster:
        cluster.start(NODE_LINE.format(count), "".join(GRES_LINE.format(count, *line) for line in lines))
        yield cluster


def play(cluster, *arguments, playbook="rollout", **variables):
    variables = {"settings": SETTINGS, "replace_foreign": True} | variables
    return cluster.ansible.play(*arguments, playbook=f"gresgen.gpu.{playbook}", **variables)


def restarted(cluster):
    return sorted(host for host, _ in cluster.restarts("slurmd"))


def upgrade_tasks(cluster):
    """A file of tasks that asks the test to give the node its new hardware, and waits for that."""
    mark = f"{cluster.logs}/{{{{ inventory_hostname }}}}"
    script = f"touch {mark}.asks; until [ -e {mark}.upgraded ]; do sleep 0.1; done; test ! -e {mark}.fails"
    path = cluster.ansible.folder / "upgrade.yml"
    path.write_text(json.dumps([{"name": "Upgrade the driver", "ansible.builtin.raw": script}]))
    return path


def upgrade_on_request(cluster, machines, running, at_third=lambda: None):
    """Answer upgrade_tasks() until the play ends. Returns the nodes in the order in which they asked."""
    upgraded = []
    while not running.done():
        for path in sorted(cluster.logs.glob("*.asks")):
            path.unlink()
            if path.stem in machines:
                cluster.nodes[path.stem].reboot_as(machines[path.stem])
            path.with_suffix(".upgraded").touch()
            upgraded.append(path.stem)
            if len(upgraded) == 3:
                at_third()
        time.sleep(0.1)
    return upgraded
