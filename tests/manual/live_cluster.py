"""The walk-throughs' cluster: three simulated hosts in private namespaces, and real Slurm 24.11 on one of them.

Hosts cannot reach each other, so only gpu02 has a slurmd, and the controller runs beside it on head's files.
"""

import contextlib
import json
import os
import shlex
import shutil
import subprocess
import time
from importlib.metadata import version

from packaging.version import Version

from examples.hand_written_cluster import machines
from tests.manual.transcript import with_status, without_ansibles_progress
from tests.plays.harness import Cluster
from tests.rig import slurm
from tests.rig.node import SimulatedNode
from tests.sim import tree
from tests.support import BIN, python36, require, require_program, slurm_chroot

SLURM_NODE = "gpu02"
SHOWN_FOLDER = "/root/cluster"
# Any other program must be played by the test, so that no page can make it run something on this machine.
PROGRAMS_ON_HEAD = ("cat", "cp", "git", "grep", "gresgen")
# The simulation has no cgroups and only loopback. These lines replace the site's lines of the same keys.
RIG_LINES = [line for line in slurm.BASE_CONF.format(name="head").splitlines() if not line.startswith("Select")]
GIT_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_SYSTEM": os.devnull,
    **{f"GIT_{who}_NAME": "admin" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "admin@example.org" for who in ("AUTHOR", "COMMITTER")},
}


@contextlib.contextmanager
def live_cluster(folder):
    chroot = slurm_chroot("24.11")
    require_program("git")
    require(Version(version("ansible-core")) >= Version("2.19"), "ansible-core 2.19, which does not wrap its warnings")
    with contextlib.ExitStack() as stack:
        nodes = {machine.name: stack.enter_context(SimulatedNode(machine, chroot)) for machine in machines()}
        yield LiveCluster(folder, nodes)


class LiveCluster:
    """The admin works in `folder`, on head."""

    def __init__(self, folder, nodes):
        self.folder, self.nodes = folder, nodes
        self.ansible = Cluster(folder)
        (folder / "host_vars").mkdir()
        for name, node in nodes.items():
            self.ansible.put_live(node)
            variables = self.ansible.hosts[name] | {"ansible_become": False}
            (folder / f"host_vars/{name}.json").write_text(json.dumps(variables))
        (folder / "inventory").write_text("head\ngpu[01:02]\n")
        self._prepare_slurm(nodes[SLURM_NODE])

    def _prepare_slurm(self, node):
        self.slurm = slurm.Slurm(node)
        # Each daemon gets a copy of its host's files when it starts.
        self.daemon_files = {"slurmctld": self.slurm.separate_controller("head"), "slurmd": node.work / "slurmd"}
        self.daemon_files["slurmd"].mkdir()
        with open(node.work / "hosts", "a") as hosts:
            # The controller hides a node whose name has no address.
            hosts.write("127.0.0.3 gpu01\n")
        node.run("mount", "--bind", self.daemon_files["slurmd"], node.chroot / "etc/slurm")
        node.run("mount", "--bind", "-o", "ro", python36().resolve().parents[1], node.chroot / "opt")
        shutil.copy(tree.build_library(tree.HERE / "cuda.c", "libcuda.so.1"), node.work / "lib")
        variables = [f"{key}={value}" for key, value in (slurm.ENVIRONMENT | {"PATH": "/usr/bin:/opt/bin"}).items()]
        for client in ("srun", "scontrol", "squeue", "scancel"):
            # Less nsenter, since the script is called on the node.
            command = self.slurm.command("env", *variables, client)[len(node.enter()) :]
            (node.work / "bin" / client).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            (node.work / "bin" / client).chmod(0o755)

    def slurm_folder(self, host):
        return self.nodes[host].work / "etc/slurm"

    def put_on_every_host(self, files):
        for host in self.nodes:
            for name, text in files.items():
                (self.slurm_folder(host) / name).write_text(text)

    def copy_from_head(self, *names):
        self.put_on_every_host({name: (self.slurm_folder("head") / name).read_text() for name in names})

    def run(self, command):
        """Run a command of the manual as it is written. Returns what the manual shows under it."""
        program = command.split()[0]
        if program == "ansible-playbook":
            output, status = self._in_shell(command, self.ansible.environment)
            return with_status(without_ansibles_progress(output).replace(str(self.folder), SHOWN_FOLDER), status)
        needs_slurm = command.startswith(("scontrol ", "squeue ", "gresgen verify"))
        assert needs_slurm or program in PROGRAMS_ON_HEAD, f"the test neither runs nor plays: {command}"
        node = self.nodes[SLURM_NODE if needs_slurm else "head"]
        environment = node.environment() | GIT_ENVIRONMENT
        environment["PATH"] = f"{BIN}:{environment['PATH']}"
        shown = with_status(*self._in_shell(command, environment, node.enter()))
        if "State=RESUME" in command:
            self._wait_until_idle()
        return shown

    def _in_shell(self, command, environment, enter=()):
        script = f"cd {shlex.quote(str(self.folder))} || exit\n{command}"
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run([*enter, "bash", "-c", script], env=environment, text=True, timeout=600, **streams)
        return done.stdout, done.returncode

    def _wait_until_idle(self):
        end = time.monotonic() + 120
        while (state := self.slurm.run("sinfo", "-h", "-n", SLURM_NODE, "-o", "%T").stdout) != "idle\n":
            assert time.monotonic() < end, state + self.slurm.log("slurmctld")[-2000:]
            time.sleep(0.1)

    def restart_slurmctld(self):
        self._stop_and_read_files("slurmctld", "head")
        assert self.slurm.start_slurmctld(), self.slurm.reason

    def restart_slurmd(self):
        self._stop_and_read_files("slurmd", SLURM_NODE)
        assert self.slurm.start_slurmd() != "fatal", self.slurm.reason
        # gpu01 has no slurmd to register it, and a node whose state is unknown cannot be resumed.
        assert self.slurm.run("scontrol", "update", "NodeName=gpu01", "State=DOWN", "Reason=no slurmd").returncode == 0

    def _stop_and_read_files(self, daemon, host):
        if daemon in self.slurm.daemons:
            self.slurm.stop(daemon)
        copy = shutil.copytree(self.slurm_folder(host), self.daemon_files[daemon], dirs_exist_ok=True)
        replaced = tuple(line.partition("=")[0] + "=" for line in RIG_LINES)
        kept = [line for line in (copy / "slurm.conf").read_text().splitlines() if not line.startswith(replaced)]
        (copy / "slurm.conf").write_text("\n".join([*RIG_LINES, *kept, ""]))
        (copy / "cgroup.conf").write_text(slurm.cgroup_conf(self.slurm.version))
