"""gresgen.gpu.site against one ping task: local connection, pipelining, 8 forks, every target on."""

import dataclasses
import json
import shutil

from benchmarks.timing import in_turns, once, report
from tests.plays.harness import Cluster
from tests.sim import catalog
from tests.support import BIN

SETTINGS = {
    "targets": ["slurm", "torque", "lsf", "openpbs"],
    # This release counts by NVML index. The others cannot take the machines that have a gap in their minors.
    "torque": {"version": "6.1.0"},
    "compute_mode": "exclusive_process",
    "profiling": "everyone",
}
# As large as a site's with 2,000 lines of its own.
SLURM_CONF = "ClusterName=bench\nSlurmctldHost=gpu000\nSelectType=select/cons_tres\nInclude nodes.conf\n" + "".join(
    f"NodeName=cpu{number:04} CPUs=64 RealMemory=250000 Features=rack{number // 40}\n" for number in range(2000)
)
SITE_FILES = {
    "/etc/slurm/slurm.conf": f"{SLURM_CONF}PartitionName=all Nodes=ALL\n",
    "/var/spool/torque/server_priv/nodes": "",
    "/var/spool/torque/mom_priv/config": "$logevent 255\n",
    "/usr/share/lsf/conf/lsf.conf": "LSF_TOP=/usr/share/lsf\n",
    "/usr/share/lsf/conf/lsf.shared": "",
    "/usr/share/lsf/conf/lsf.cluster.one": "",
    "/var/spool/pbs/sched_priv/sched_config": 'resources: "ncpus"\n',
}


class Bench:
    def __init__(self, folder, count, seed):
        machines = [*(make() for make in catalog.FIELD_MACHINES), *(catalog.random_machine(seed + n) for n in range(5))]
        self.cluster = cluster = Cluster(
            folder, *(dataclasses.replace(m, name=f"kind{n}") for n, m in enumerate(machines))
        )
        kinds = list(cluster.hosts.values())
        names = [f"gpu{number:03}" for number in range(count)]
        cluster.hosts = {
            name: kinds[number * len(kinds) // count] | {"gresgen_root": str(cluster.root(name))}
            for number, name in enumerate(names)
        }
        (folder / "ping.yml").write_text("- {hosts: all, gather_facts: false, tasks: [ansible.builtin.ping: ]}\n")

    def _play(self, playbook):
        variables = json.dumps({"gresgen_settings": SETTINGS})
        command = [BIN / "ansible-playbook", "-i", self.cluster.inventory(), "-f", 8, playbook, "-e", variables]
        return once(command, cwd=self.cluster.folder, env=self.cluster.environment)

    def ping(self):
        return self._play("ping.yml")

    def converged(self):
        return self._play("gresgen.gpu.site")

    def first_install(self):
        for folder in (self.cluster.folder / "roots", self.cluster.facts):
            shutil.rmtree(folder, ignore_errors=True)
        for name in self.cluster.hosts:
            for path, text in SITE_FILES.items():
                self.cluster.seed(name, path, text)
        return self.converged()


def plays(scratch, seed):
    bench = Bench(scratch / "50", 50, seed)
    taken = in_turns(5, ping=bench.ping, first=bench.first_install, converged=bench.converged)
    report("converged play, 50 hosts, against ping", taken["converged"], taken["ping"], 0.6)
    report("first install, 50 hosts, against ping", taken["first"], taken["ping"], 3)
    large = Bench(scratch / "500", 500, seed)
    large.first_install()
    report("converged play for each host, 500 against 50", large.converged(), taken["converged"], 1.2, scale=10)
