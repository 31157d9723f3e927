"""The playbooks against one ping task: local connection, pipelining, 8 forks, every target on."""

import json
import shutil
import sys

from benchmarks import fleets, slow_link
from benchmarks.timing import Measure, in_turns, once, parse, report
from gresgen.common.order_scripts import PROLOG
from tests.plays.harness import Cluster
from tests.rig import ssh
from tests.rig.node import SimulatedNode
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

    def collect(self):
        return self._play("gresgen.gpu.collect")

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
    bench, bare = (Bench(scratch / name, 50, seed) for name in ("all", "no-programs"))
    bare.settings = SETTINGS | {"node_programs": False}
    del bare.settings["compute_mode"]
    bare.first_install()
    rows = {
        "first install": (bench.first_install, 1),
        "converged play": (bench.converged, 0.4),
        "converged, no node programs": (bare.converged, 0.35),
        "audit": (bench.audit, 0.35),
        "collect": (bench.collect, 0.35),
        "drift": (bench.drift, None),
        "one raw task": (bench.raw, None),
    }
    taken = in_turns(3, ping=bench.ping, **{name: run for name, (run, _) in rows.items()})
    for name, (_, target) in rows.items():
        report(f"{name}, 50 hosts, against ping", taken[name], taken["ping"], target)


def over_ssh(scratch, seed):
    """Each host has a lasting connection of its own to one real sshd, on a private network. Both plays use sudo."""
    bench = Bench(scratch / "ssh", 50, seed)
    bench.first_install()
    with SimulatedNode(catalog.no_gpus()) as server:
        reached = ssh.serve(server, sys.executable) | {"ansible_connection": "ssh", "ansible_become": True}
        options = (
            "-C -o ControlMaster=auto -o ControlPersist=60s -o UserKnownHostsFile=/dev/null "
            f"-o StrictHostKeyChecking=no -o 'ProxyCommand={sys.executable} -I -S {slow_link.__file__} 20'"
        )
        for name, host in bench.cluster.hosts.items():
            host |= reached | {"ansible_ssh_args": options, "ansible_control_path": str(scratch / name)}
        bench.raw()
        taken = in_turns(3, ping=bench.ping, converged=bench.converged)
    report("converged play over ssh with 20 ms, against ping", taken["converged"], taken["ping"], 0.6)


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
