"""A Slurm cluster that works before gresgen comes. Hosts each have their own files, unless a test shares a folder."""

import json
import shutil

from tests.plays.harness import Cluster
from tests.rig import slurm
from tests.sim import catalog
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import slurm_chroot

CONTROLLER = "head"
# It holds the shared folders, and is in no inventory.
FILE_SERVER = "file-server"
KINDS = [
    *("types", "gpus", "gres", "cores", "cpus", "memory"),
    *("parameters", "partitions", "accounting", "nodes", "other-lines", "settings"),
]
CPUS = "CPUs=16 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2"
# These suit gpu_node().
NODE_LINES = f"GresTypes=gpu\nNodeName=gpu[01-02] {CPUS} RealMemory=250000 Gres=gpu:a100:4\n"
GRES_CONF = """\
NodeName=gpu[01-02] Name=gpu Type=a100 File=/dev/nvidia[0-1] Cores=0-3
NodeName=gpu[01-02] Name=gpu Type=a100 File=/dev/nvidia[2-3] Cores=4-7
"""
# The settings that keep what those two say.
KEEPING = {"types": {"*A100*": "a100"}, "slurm": {"node_parameters": {"RealMemory": 250000}}}
# Where a configless slurmd puts the files that the controller sent it.
SENT_FILES = "/run/slurm/conf"
OWN_PROLOG = "/etc/slurm/task-prolog"


def gpu_node(name, minors=(0, 1, 2, 3), **changes):
    """Two A100s on each of two sockets."""
    gpus = [Gpu(catalog.at(0x10 * (rank + 1)), minor, rank // 2) for rank, minor in enumerate(minors)]
    return Machine(name, **{"cpus": Cpus(), "gpus": gpus, "hostname": name, **changes})


def cpu_node(name):
    return Machine(name, Cpus(), [], hostname=name)


class Site(Cluster):
    """Hosts go by Slurm's names for them here. `inventory_names` has those that Ansible knows otherwise."""

    def __init__(self, folder, *nodes, release="24.11", configless=False):
        """`nodes` are the machines that run slurmd; gpu01 and gpu02 by default."""
        super().__init__(folder)
        self.chroot, self.version, self.configless = slurm_chroot(release), slurm.version_of(release), configless
        self.machines, self.inventory_names, self.nodes = {}, {}, []
        # Inventory variables of some hosts.
        self.variables = {}
        # Nodes whose hardware changed since they last got files. Their /run is empty, as slurmd may not have started.
        self.just_booted = set()
        # The folders that every host mounts from the file server, and those that no host can write.
        self.shared, self.read_only = [], []
        self.backups = []
        self.add(cpu_node(CONTROLLER), "slurmctld")
        for machine in nodes or (gpu_node("gpu01"), gpu_node("gpu02")):
            self.add(machine, "slurmd")

    def add(self, machine, daemon=None):
        """A host with Slurm's clients, and with this daemon installed and enabled."""
        self.put(machine)
        self.seed(machine.name, "/usr/bin/sinfo", "")
        if daemon:
            self.seed(machine.name, f"/usr/sbin/{daemon}", "")
            self.seed(machine.name, f"/usr/lib/systemd/system/{daemon}.service", "")
            link = self.file(machine.name, f"/etc/systemd/system/multi-user.target.wants/{daemon}.service")
            link.parent.mkdir(parents=True)
            link.symlink_to(f"../../../../usr/lib/systemd/system/{daemon}.service")
        if daemon == "slurmd":
            self.nodes.append(machine.name)

    def put(self, machine):
        """Add a host, or change its hardware. It is then reachable, and has only the mounts that every host has."""
        super().put(machine)
        for folder in self.shared:
            mount_point = super().file(machine.name, folder)
            mount_point.mkdir(parents=True, exist_ok=True)
            self.mount(machine.name, "--rbind", self.file(FILE_SERVER, folder), mount_point)
        for folder in self.read_only:
            self.file(machine.name, folder).mkdir(parents=True, exist_ok=True)
            self.make_unwritable(machine.name, folder)
        if self.machines.get(machine.name, machine) != machine:
            self.just_booted.add(machine.name)
        self.machines[machine.name] = machine

    def file(self, name, path):
        is_shared = any(f"{path}/".startswith(f"{folder}/") for folder in self.shared)
        return super().file(FILE_SERVER if is_shared else name, path)

    def move_to_file_server(self, folder):
        """From now on all hosts share this folder, which has the files of each."""
        self.file(FILE_SERVER, folder).mkdir(parents=True)
        for name in self.machines:
            if self.file(name, folder).exists():
                shutil.copytree(self.file(name, folder), self.file(FILE_SERVER, folder), dirs_exist_ok=True)
                shutil.rmtree(self.file(name, folder))
        self.shared.append(folder)
        self.mend_hosts()

    def keep_read_only(self, folder):
        self.read_only.append(folder)
        self.mend_hosts()

    def mend_hosts(self):
        for name in self.hosts:
            self.put(self.machines[name])

    def back_up(self):
        backup = self.folder / "backups" / str(len(self.backups))
        self.backups.append(shutil.copytree(self.folder / "roots", backup, symlinks=True))

    def restore(self, name, backup):
        """The host boots with the root that it had in that backup. Shared folders stay as they are."""
        shutil.rmtree(self.root(name))
        shutil.copytree(backup / name, self.root(name), symlinks=True)
        for folder in self.shared:
            shutil.rmtree(super().file(name, folder), ignore_errors=True)
        self.just_booted.add(name)
        self.put(self.machines[name])

    def write_slurm_files(self, node_lines=NODE_LINES, gres_conf=GRES_CONF, included=True, first="", extra=""):
        """Write the site's own files. `node_lines` go into nodes.conf if `included`, or else into slurm.conf.

        In slurm.conf `first` stands before the nodes, and `extra` at the end.
        """
        slurm_conf = slurm.BASE_CONF.format(name=CONTROLLER) + "SchedulerParameters=sched_min_interval=0\n"
        slurm_conf += "SlurmctldParameters=enable_configless\n" if self.configless else ""
        slurm_conf += first + ("Include nodes.conf\n" if included else node_lines) + slurm.PARTITION + extra
        files = {"slurm.conf": slurm_conf, "cgroup.conf": slurm.cgroup_conf(self.version), "gres.conf": gres_conf}
        files["nodes.conf"] = node_lines if included else None
        for host in [CONTROLLER] if self.configless else self.machines:
            for name, text in files.items():
                if text is not None:
                    self.seed(host, f"/etc/slurm/{name}", text)
        return self

    def send_configless_files(self):
        """Leave on each configless node what its slurmd got at the restart that the last play advised."""
        for node in self.nodes if self.configless else ():
            shutil.rmtree(self.file(node, SENT_FILES), ignore_errors=True)
            if node not in self.just_booted:
                shutil.copytree(self.file(CONTROLLER, "/etc/slurm"), self.file(node, SENT_FILES))

    def write_own_prolog(self):
        """Give each node a task prolog of the site's. Returns the line for slurm.conf."""
        for node in self.nodes:
            self.seed(node, OWN_PROLOG, "#!/bin/sh\necho export SITE_PROLOG=ran\n").chmod(0o755)
        return f"TaskProlog={OWN_PROLOG}\n"

    def installed(self, name):
        """{path: content} of a host's files."""
        paths = ((root, path) for root in map(self.root, (name, FILE_SERVER)) for path in sorted(root.rglob("*")))
        files = {f"/{path.relative_to(root)}": path for root, path in paths if path.is_file()}
        return {inside: path.read_bytes() for inside, path in files.items() if not inside.startswith(SENT_FILES)}

    def everything_installed(self):
        return {host: self.installed(host) for host in self.machines}

    def stored_facts(self):
        return {path.name: path.read_bytes() for path in self.facts.glob("*") if path.is_file()}

    def use_facts(self, stored):
        """Go on from another checkout, which has these files in its facts folder, or has no such folder."""
        shutil.rmtree(self.facts, ignore_errors=True)
        for name, content in stored.items():
            self.facts.mkdir(exist_ok=True)
            (self.facts / name).write_bytes(content)

    def inventory(self):
        hosts = {
            self.inventory_names.get(name, name): self.hosts[name] | self.variables.get(name, {}) for name in self.hosts
        }
        (self.folder / "inventory.json").write_text(json.dumps({"all": {"hosts": hosts}}))
        return self.folder / "inventory.json"

    def with_version(self, settings):
        """Under gresgen_sysroot the collector runs no slurmd, so the settings tell its version."""
        return {**settings, "slurm": {"version": self.version, **settings.get("slurm", {})}}

    def run(self, settings, *arguments, limit=(), **variables):
        """Play with these settings and the version, or with None for no settings at all."""
        if settings is not None:
            variables["settings"] = self.with_version(settings)
        if limit:
            arguments = ("--limit", ",".join(self.inventory_names.get(name, name) for name in limit), *arguments)
        self.send_configless_files()
        before = {node: self.installed(node) for node in self.just_booted}
        outcome = self.play(*arguments, **variables)
        self.just_booted = {node for node in before if self.installed(node) == before[node]}
        return outcome
