"""The walk-throughs' cluster: simulated hosts in private namespaces, with real Slurm."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
from importlib.metadata import version

from packaging.version import Version

from examples.hand_written_cluster import machines
from gresgen.util.hostlist import expand
from tests.manual.transcript import with_status, without_ansibles_progress
from tests.rig import slurm
from tests.rig.cluster import OWN_ADDRESSES, slurm_cluster, wait_until
from tests.sim import tree
from tests.support import BIN, python36, require, require_program

SHOWN_FOLDER = "/root/cluster"
# Any other program must be played by the test, so that no page can make it run something on this machine.
PROGRAMS_ON_HEAD = ("cat", "cp", "git", "grep", "gresgen", "scontrol", "sed", "srun")
# The simulation has no cgroups and only loopback. These lines replace the site's lines of the same keys.
RIG_LINES = [line for line in slurm.BASE_CONF.splitlines() if not line.startswith(("Select", "SlurmctldHost"))]
RIG_LINES.append(OWN_ADDRESSES)
# Each daemon gets such a copy of its host's files when it starts.
COPY_FILES = """\
cp /etc/slurm/*.conf {copy}
grep -Ev '^({keys})=' /etc/slurm/slurm.conf | cat {work}/rig.conf - > {copy}/slurm.conf
echo '{cgroup}' > {copy}/cgroup.conf
"""
GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_SYSTEM": os.devnull,
    **{f"GIT_{who}_NAME": "admin" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "admin@example.org" for who in ("AUTHOR", "COMMITTER")},
}


@contextlib.contextmanager
def live_cluster(folder, gpu_nodes=None, release="24.11"):
    require_program("git")
    require(Version(version("ansible-core")) >= Version("2.19"), "ansible-core 2.19, which does not wrap its warnings")
    head, *others = machines()
    rig = folder / f"rig-{release}"
    rig.mkdir()
    with slurm_cluster(rig, [head], gpu_nodes or others, release) as cluster:
        yield LiveCluster(folder, cluster)


class LiveCluster:
    """The admin works in `folder`, on head."""

    def __init__(self, folder, cluster):
        self.folder, self.slurm, self.nodes, self.ansible = folder, cluster, cluster.nodes, cluster.ansible
        for node in self.nodes.values():
            self._prepare(node)
        self.write_inventory("head", "gpu[01:02]")

    def write_inventory(self, *lines):
        (self.folder / "host_vars").mkdir(exist_ok=True)
        for name in self.nodes:
            (self.folder / f"host_vars/{name}.json").write_text(json.dumps(self.ansible.hosts[name]))
        (self.folder / "inventory").write_text("\n".join([*lines, ""]))

    def _prepare(self, node):
        copy, version = node.work / "daemon-files", slurm.version_of(node.chroot.name)
        copy.mkdir()
        (node.work / "slurmd.log").touch()
        keys = "|".join(line.partition("=")[0] for line in RIG_LINES)
        (node.work / "rig.conf").write_text("\n".join([*RIG_LINES, ""]))
        script = COPY_FILES.format(work=node.work, copy=copy, keys=keys, cgroup=slurm.cgroup_conf(version))
        (node.work / "before-start").write_text(script)
        node.run("mount", "--bind", copy, node.chroot / "etc/slurm")
        node.run("mount", "--bind", "-o", "ro", python36().resolve().parents[1], node.chroot / "opt")
        shutil.copy(tree.build_library(tree.HERE / "cuda.c", "libcuda.so.1"), node.work / "lib")

    def slurm_folder(self, host):
        return self.nodes[host].work / "etc/slurm"

    def put_on_every_host(self, files):
        for host in self.nodes:
            for name, text in files.items():
                (self.slurm_folder(host) / name).write_text(text)

    def _play(self, command):
        """Do what this command of pdcp, pdsh or systemctl would do. Returns whether it is one that is known here."""
        if found := re.fullmatch(r"pdcp -w '(\S+)' ((?:/etc/slurm/\S+ )+)/etc/slurm/", command):
            for host in expand(found[1]):
                for path in found[2].split():
                    shutil.copy(self.slurm_folder("head") / os.path.basename(path), self.slurm_folder(host))
        elif found := re.fullmatch(r"pdsh -w '(\S+)' systemctl (?:re)?start slurmd", command):
            for host in expand(found[1]):
                self.slurm.restart_slurmd(host)
        elif found := re.fullmatch(r"systemctl stop (slurmctld)|ssh (\S+) systemctl disable --now (slurmd)", command):
            self._stop(found[1] or found[3], found[2] or "head")
        elif found := re.fullmatch("systemctl start slurmctld", command):
            self.slurm.start_slurmctlds()
        return bool(found)

    def _stop(self, daemon, host):
        node = self.nodes[host]
        pid = node.path(f"/run/{daemon}.pid").read_text().strip()
        wait_until(lambda: node.run("sh", "-c", f"kill {pid}", check=False).returncode)

    def run(self, command):
        """Run a command of the manual as it is written. Returns what the manual shows under it."""
        if self._play(command):
            return ""
        program = command.split()[0]
        if program == "ansible-playbook":
            output, status = self._in_shell(command, self.ansible.environment)
            return with_status(without_ansibles_progress(output).replace(str(self.folder), SHOWN_FOLDER), status)
        assert program in PROGRAMS_ON_HEAD, f"the test neither runs nor plays: {command}"
        head = self.nodes["head"]
        environment = head.environment() | GIT_ENVIRONMENT
        environment["PATH"] = f"{BIN}:{environment['PATH']}"
        return with_status(*self._in_shell(command, environment, head.enter()))

    def _in_shell(self, command, environment, enter=()):
        script = f"cd {shlex.quote(str(self.folder))} || exit\n{command}"
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run([*enter, "bash", "-c", script], env=environment, text=True, timeout=600, **streams)
        return done.stdout, done.returncode
