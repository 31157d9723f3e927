"""The playbooks against one ping task: local connection, pipelining, 8 forks, every target on."""

import json
import shutil

from benchmarks import fleets
from benchmarks.timing import Measure, in_turns, once, parse, report
from gresgen.common.order_scripts import PROLOG
from tests.plays.harness import Cluster
from tests.sim import catalog
from tests.sim.machine import another
from tests.support import BIN

SETTINGS = {
    "targets": ["slurm", "torque", "lsf", "openpbs"],
    # This release counts by NVML index. The others cannot take the machines that have a gap in their minors.
    "torque": {"version": "6.1.0", "translate": True},
    "compute_mode": "exclusive_process",
    "profiling": "everyone",
}
# As large as a site's with 2,000 lines of its own.
SLURM_CONF = "ClusterName=bench\nSlurmctldHost=gpu000\nSelectType=select/cons_tres\nInclude nodes.conf\n" + "".join(
    f"NodeName=cpu{number:04} CPUs=64 RealMemory=250000 Features=rack{number // 40}\n" for number in range(2000)
)
SITE_FILES = {
    # Without the prolog, a play would hold back the machines that mix GPU models.
    "/etc/slurm/slurm.conf": f"{SLURM_CONF}TaskProlog={PROLOG}\nPartitionName=all Nodes=ALL\n",
    "/var/spool/torque/server_priv/nodes": "",
    "/var/spool/torque/mom_priv/config": "$logevent 255\n",
    "/usr/share/lsf/conf/lsf.conf": "LSF_TOP=/usr/share/lsf\n",
    "/usr/share/lsf/conf/lsf.shared": "",
    "/usr/share/lsf/conf/lsf.cluster.one": "",
    "/var/spool/pbs/sched_priv/sched_config": 'resources: "ncpus"\n',
}


class Bench:
    def __init__(self, folder, count, seed):
        kinds = [*(make() for make in catalog.FIELD_MACHINES), *(catalog.random_machine(seed + n) for n in range(5))]
        self.cluster = Cluster(folder, *(another(kinds[n * len(kinds) // count], f"gpu{n:03}") for n in range(count)))
        self.settings, self.site_files = SETTINGS, SITE_FILES
        for name, task in (("ping", "ansible.builtin.ping: "), ("raw", "ansible.builtin.raw: ':'")):
            (folder / f"{name}.yml").write_text(f"- {{hosts: all, gather_facts: false, tasks: [{task}]}}\n")

    def _play(self, playbook):
        variables = json.dumps({"gresgen_settings": self.settings})
        command = [BIN / "ansible-playbook", "-i", self.cluster.inventory(), "-f", 8, playbook, "-e", variables]
        return once(command, cwd=self.cluster.folder, env=self.cluster.environment)

    def ping(self):
        return self._play("ping.yml")

    def raw(self):
        return self._play("raw.yml")

    def audit(self):
        return self._play("gresgen.gpu.audit")

    def drift(self):
        return self._play("gresgen.gpu.drift")

    def converged(self):
        return self._play("gresgen.gpu.site")

    def first_install(self):
        self.reset()
        return self.converged()

    def reset(self):
        for folder in (self.cluster.folder / "roots", self.cluster.facts):
            shutil.rmtree(folder, ignore_errors=True)
        for name in self.cluster.hosts:
            for path, text in self.site_files.items():
                self.cluster.seed(name, path, text)


def plays(scratch, seed):
    bench = Bench(scratch / "50", 50, seed)
    runs = {"first": bench.first_install, "converged": bench.converged, "audit": bench.audit, "drift": bench.drift}
    taken = in_turns(3, ping=bench.ping, raw=bench.raw, **runs)
    report("converged play, 50 hosts, against ping", taken["converged"], taken["ping"], 0.5)
    report("audit, 50 hosts, against ping", taken["audit"], taken["ping"], 0.6)
    report("drift, 50 hosts, against ping", taken["drift"], taken["ping"])
    report("one raw task, 50 hosts, against ping", taken["raw"], taken["ping"])
    report("first install, 50 hosts, against ping", taken["first"], taken["ping"], 3)


def many_hosts(scratch, seed):
    small, large = (Bench(scratch / str(count), count, seed) for count in (50, 500))
    small.first_install()
    large.first_install()
    taken = in_turns(3, small=small.converged)
    report("converged play for each host, 500 against 50", large.converged(), taken["small"], 1.2, scale=10)


def one_node(scratch, seed):
    """A converged play on one host of a Slurm site: alone, and with 10,000 other nodes in its facts and its files."""
    alone, among_many = (Bench(scratch / name, 1, seed) for name in ("alone", "among-many"))
    for bench in (alone, among_many):
        bench.settings, bench.site_files = {}, {"/etc/slurm/slurm.conf": f"{fleets.SLURM_CONF}Include nodes.conf\n"}
        bench.reset()
    facts = fleets.write_fleet(among_many.cluster.facts, fleets.kinds(seed), 10_000, seed)
    alone.converged()
    among_many.converged()
    taken = in_turns(5, parse=lambda: parse(facts), alone=alone.converged, among_many=among_many.converged)
    extra = Measure(taken["among_many"].seconds - taken["alone"].seconds, taken["among_many"].megabytes)
    report("a play on one node of 10,000: its extra time", extra, taken["parse"], 4)
