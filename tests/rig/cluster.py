"""A Slurm cluster of several simulated hosts on one private network, each with its own files and real daemons."""

import contextlib
import os
import re
import shlex
import subprocess
import time

from tests.plays.harness import Cluster
from tests.rig import slurm
from tests.rig.node import SimulatedNode
from tests.support import slurm_chroot

# A job writes where it ran, with which GPU and when, into a folder that all hosts share.
JOB = 'echo "$SLURM_JOB_ID $(hostname) $CUDA_VISIBLE_DEVICES $(date +%s.%N)" >> /srv/{}'
OWN_ADDRESSES = "CommunicationParameters=NoInAddrAny,NoCtldInAddrAny"
SETTINGS = f"""\
{OWN_ADDRESSES}
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
JobRequeue=0
GresTypes=gpu
"""
# A test can mount a Python at /opt, for its jobs.
CLIENTS_PATH = "PATH=/usr/bin:/opt/bin"
RESTART = """\
#!/bin/sh
echo "{daemon} $(hostname) $(date +%s.%N)" >> {log}
[ ! -e {work}/restart-fails ] || {{ echo 'it does not work' >&2; exit 1; }}
exec 9> {work}/restart.lock
flock 9
# A daemon that is reconfiguring can miss the signal.
pid=$(cat /run/{daemon}.pid 2> /dev/null)
while kill "$pid" 2> /dev/null; do
    for turn in $(seq 100); do kill -0 "$pid" 2> /dev/null || break; sleep 0.02; done
done
[ ! -e {work}/before-start ] || sh -e {work}/before-start
setsid {command} -D {options} < /dev/null >> {work}/{daemon}.out 2>&1 9>&- &
"""


def wait_until(condition, seconds=90):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.1)
    return found


@contextlib.contextmanager
def slurm_cluster(folder, controllers, machines, release="24.11", files="own"):
    """`files` is own, shared or configless."""
    chroot = slurm_chroot(release)
    with contextlib.ExitStack() as stack:
        nodes = {}
        for machine in (*controllers, *machines):
            first = next(iter(nodes.values()), None)
            nodes[machine.name] = stack.enter_context(SimulatedNode(machine, chroot, beside=first))
        yield SlurmCluster(folder, nodes, [machine.name for machine in controllers], files)


class SlurmCluster:
    def __init__(self, folder, nodes, controllers, files):
        self.nodes, self.controllers, self.files = nodes, controllers, files
        self.compute = [name for name in nodes if name not in controllers]
        self.head, self.logs = nodes[controllers[0]], folder / "logs"
        self.ansible = Cluster(folder)
        self.logs.mkdir()
        # Every connection comes from 127.0.0.1, and slurmd answers srun there. So that is the first host's address.
        hosts = "".join(f"127.0.0.{number} {name}\n" for number, name in enumerate(nodes, 1))
        key = os.urandom(128)
        for name, node in nodes.items():
            (node.work / "hosts").write_text(f"{hosts}127.0.0.1 localhost\n")
            (node.work / "munge.key").write_bytes(key)
            self._prepare(node)
            self.ansible.put_live(node)
            self.ansible.hosts[name] |= {
                "ansible_become": False,
                "gresgen_restart_slurmd": "restart-slurmd",
                "gresgen_restart_slurmctld": "restart-slurmctld",
            }

    def _prepare(self, node):
        """The agent runs outside Slurm's chroot, and must see the daemons' pid files and what they were sent."""
        root, shared = node.chroot, self.head.work / "etc/slurm"
        steps = ["mkdir -p /run/munge /var/spool/slurmd", f"mount --bind {self.logs} {root}/srv"]
        steps += [f"mount --bind {folder} {root}{folder}" for folder in ("/run", "/var/spool")]
        steps += [f"mkdir -p {self.logs}/state"]
        if self.files == "shared":
            steps += [f"mount --bind {shared} {prefix}/etc/slurm" for prefix in ("", root)]
        steps += [shlex.join(self._in_chroot(node, "munged", "--force", "--key-file=/mnt/munge.key"))]
        node.run("sh", "-ec", "\n".join(steps))
        scripts = {
            client: f'#!/bin/sh\nexec {shlex.join(self._in_chroot(node, CLIENTS_PATH, client))} "$@"\n'
            for client in ("scontrol", "squeue", "srun", "scancel")
        }
        server = f"--conf-server {self.head.machine.name}" if self.files == "configless" else ""
        for daemon, first, options in (("slurmd", [slurm.PRELOAD], server), ("slurmctld", [], "")):
            command = shlex.join(self._in_chroot(node, *first, f"/usr/sbin/{daemon}"))
            details = {"log": self.logs / "restarts", "work": node.work, "command": command, "options": options}
            scripts[f"restart-{daemon}"] = RESTART.format(daemon=daemon, **details)
        for name, text in scripts.items():
            (node.work / "bin" / name).write_text(text)
            (node.work / "bin" / name).chmod(0o755)

    def _in_chroot(self, node, *command):
        variables = (f"{key}={value}" for key, value in slurm.ENVIRONMENT.items())
        return ["chroot", str(node.chroot), "env", *variables, *command]

    def start(self, node_lines, gres_conf):
        base = re.sub(r"(?m)^(SlurmctldHost|StateSaveLocation)=.*\n", "", slurm.BASE_CONF)
        conf = base + "StateSaveLocation=/srv/state\n" + "".join(f"SlurmctldHost={name}\n" for name in self.controllers)
        conf += SETTINGS + ("SlurmctldParameters=enable_configless\n" if self.files == "configless" else "")
        cgroup_conf = slurm.cgroup_conf(slurm.version_of(self.head.chroot.name))
        texts = {"slurm.conf": conf + node_lines + slurm.PARTITION, "gres.conf": gres_conf, "cgroup.conf": cgroup_conf}
        for host in self.nodes if self.files == "own" else self.controllers:
            for name, text in texts.items():
                self.file(host, name).write_text(text)
        self.start_slurmctlds()
        self.start_slurmds()

    def start_slurmctlds(self):
        for name in self.controllers:
            self.nodes[name].run("restart-slurmctld")
        wait_until(lambda: self.run("sinfo", check=False))

    def start_slurmds(self):
        for name in self.compute:
            self.nodes[name].run("restart-slurmd")
        wait_until(lambda: self.run("scontrol", "show", "node").count("SlurmdStartTime=2") == len(self.compute))
        (self.logs / "restarts").write_text("")

    def restart_slurmd(self, name):
        """Return once the new slurmd has read its files."""
        log = self.nodes[name].work / "slurmd.log"
        starts = log.read_text().count("slurmd started on")
        self.nodes[name].run("restart-slurmd")
        wait_until(lambda: log.read_text().count("slurmd started on") > starts)

    def file(self, host, name):
        """One of the Slurm files that this host's daemons read at their next start."""
        has_own = self.files == "own" or (self.files == "configless" and host in self.controllers)
        return (self.nodes[host] if has_own else self.head).work / "etc/slurm" / name

    def run(self, *command, check=True):
        """The output of one of Slurm's commands on the controller."""
        done = self._call(command)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def attempt(self, *command):
        """The ended process of such a command, or None if it failed."""
        done = self._call(command)
        return None if done.returncode else done

    def _call(self, command):
        command = [*self.head.enter(), *self._in_chroot(self.head, *command)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    def submit(self, script, *options, check=True):
        """Submit a job with one GPU, and return its id."""
        wrapped = f"{JOB.format('started')}; {script}; {JOB.format('ended')}"
        quiet = ["--parsable", "--output=/dev/null", "--chdir=/"]
        return self.run("sbatch", *quiet, "--gres=gpu:1", *options, f"--wrap={wrapped}", check=check).strip()

    def occupy(self, name):
        """Start a job on this node that runs until end() is called with its id."""
        job = self.submit("until [ -e /srv/end-$SLURM_JOB_ID ]; do sleep 0.3; done", f"--nodelist={name}")
        wait_until(lambda: job in self.jobs("started"))
        return job

    def end(self, job):
        (self.logs / f"end-{job}").touch()
        wait_until(lambda: job not in self.run("squeue", "--noheader", "--format=%i").split())

    def _rows(self, name):
        path = self.logs / name
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def jobs(self, event):
        """The node, the GPU's index and the time of each job that has `started` or `ended`."""
        return {job: (node, gpu, float(at)) for job, node, gpu, at in self._rows(event)}

    def restarts(self, daemon):
        """The host and the time of each restart since the cluster started."""
        return [(host, float(at)) for name, host, at in self._rows("restarts") if name == daemon]

    def reasons(self):
        """The reason of each node that is drained or down. A play may be restarting the controller just now."""
        command = "sinfo", "--noheader", "--Node", "--states=drain,down", "--format=%N %E"
        listed = wait_until(lambda: self.attempt(*command)).stdout
        return dict(line.split(" ", 1) for line in listed.splitlines())

    def loaded_minors(self, name):
        """The minors of a node's GPUs in the order of Slurm's indexes, when its slurmd last read its files."""
        log = (self.nodes[name].work / "slurmd.log").read_text()
        found = re.findall(r"gpu device number -?\d+\(.*\):c \d+:(\d+)", log)
        return [int(minor) for minor in found[-len(self.nodes[name].machine.gpus) :]]
