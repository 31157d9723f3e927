"""Real slurmctld, slurmd and srun on a simulated node."""

import os
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

RIG_DIR = Path(os.environ.get("GRESGEN_RIG_DIR", Path.home() / ".cache/gresgen-rig"))
ENVIRONMENT = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "HWLOC_COMPONENTS": "linux,stop",
    "HWLOC_THISSYSTEM": "0",
    "LD_LIBRARY_PATH": "/mnt/lib",
    "SIM_NVML": "/mnt/nvml",
}
PRELOAD = "LD_PRELOAD=/mnt/lib/memory.so"
BASE_CONF = """\
ClusterName=rig
SlurmctldHost={name}(127.0.0.1)
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmctldLogFile=/mnt/slurmctld.log
SlurmdLogFile=/mnt/slurmd.log
SlurmdDebug=debug
DebugFlags=Gres
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
"""
# Arguments: the controller's host name, its /etc/slurm, the chroot, and a command.
ON_CONTROLLER = 'hostname "$1" && mount --bind "$2" "$3/etc/slurm" && shift 2 && exec chroot "$@"'
# Slurm's programs wait up to a minute for an included file or a device file, and then exit.
WAITS_FOR_A_FILE = "retrying in 1sec|Waiting for gres.conf file"
PARTITION = "PartitionName=all Nodes=ALL Default=YES\n"


def installed(release):
    return (RIG_DIR / release / ".ready").exists()


def version_of(release):
    """Such as '26.05' for the release 'newest'."""
    status = (RIG_DIR / release / "var/lib/dpkg/status").read_text()
    return re.search(r"^Package: slurmd\n(?:.+\n)*?Version: (\d+\.\d+)", status, re.MULTILINE)[1]


def cgroup_conf(version):
    plugin = "cgroup/v1" if version < "24.11" else "disabled"
    return f"CgroupPlugin={plugin}\n" if version >= "21.08" else ""


def numbers(ranges):
    pairs = (part.split("-") for part in ranges.split(","))
    return [number for pair in pairs for number in range(int(pair[0]), int(pair[-1]) + 1)]


@dataclass
class Job:
    environment: dict
    # Slurm's abstract CPU numbers.
    cpu_ids: list


class Slurm:
    """Give it a SimulatedNode made with RIG_DIR / release."""

    def __init__(self, node):
        self.node = node
        self.etc = node.work / "etc/slurm"
        self.version = version_of(node.chroot.name)
        self.daemons = {}
        self.pin = []
        self.controller = None
        (node.work / "munge.key").write_bytes(os.urandom(128))
        munged = self.run("munged", "--force", "--key-file=/mnt/munge.key", "--seed-file=/tmp/seed")
        assert munged.returncode == 0, munged.stderr

    def configure(self, files, extra=""):
        """`files` maps names in /etc/slurm to their text, and holds gres.conf and nodes.conf."""
        defaults = {
            "slurm.conf": BASE_CONF.format(name=self.node.machine.name) + f"{extra}\nInclude nodes.conf\n{PARTITION}",
            "cgroup.conf": cgroup_conf(self.version),
        }
        for name, text in (defaults | files).items():
            (self.etc / name).write_bytes(text.encode())

    def separate_controller(self, hostname):
        """Give slurmctld and the clients a host name and an /etc/slurm of their own. Returns that empty folder."""
        self.controller = hostname, self.node.work / "controller"
        self.controller[1].mkdir()
        with open(self.node.work / "hosts", "a") as hosts:
            hosts.write(f"127.0.0.1 {hostname}\n")
        return self.controller[1]

    def command(self, program, *arguments):
        enter = ["chroot"]
        if self.controller and program not in ("slurmd", "munged"):
            enter = ["unshare", "--mount", "--uts", "sh", "-c", ON_CONTROLLER, "sh", *map(str, self.controller)]
        preload = ["env", PRELOAD] if program == "slurmd" else []
        return [*self.pin, *self.node.enter(), *enter, str(self.node.chroot), *preload, program, *arguments]

    def run(self, *command, timeout=60):
        return subprocess.run(self.command(*command), env=ENVIRONMENT, capture_output=True, text=True, timeout=timeout)

    def spawn(self, *command, **streams):
        return subprocess.Popen(self.command(*command), env=ENVIRONMENT, text=True, **streams)

    def log(self, daemon):
        logs = (self.node.work / f"{daemon}.{kind}" for kind in ("log", "out"))
        return "".join(path.read_text(errors="replace") for path in logs if path.exists())

    def start(self):
        """'idle', 'busy', 'drained' with the controller's reason in self.reason, or 'fatal' if a daemon exits."""
        return self.start_slurmd() if self.start_slurmctld() else "fatal"

    def start_slurmctld(self):
        return self._start(["slurmctld"], self._controller_listens) != "fatal"

    def start_slurmd(self, *options):
        return self._start(["slurmd", *options], self._state)

    def stop(self, daemon):
        """End one daemon, so that it can start again. Jobs keep running."""
        self.run("sh", "-c", f"kill $(cat /run/{daemon}.pid)")
        self.daemons.pop(daemon).wait(timeout=120)
        (self.node.work / f"{daemon}.log").unlink()

    def _start(self, command, ready, timeout=45):
        daemon, end = command[0], time.monotonic() + timeout
        with open(self.node.work / f"{daemon}.out", "w") as output:
            self.daemons[daemon] = self.spawn(*command, "-D", stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        time.sleep(0.03)
        while not (state := ready()):
            exited = any(process.poll() is not None for process in self.daemons.values())
            if exited or re.search(WAITS_FOR_A_FILE, self.log(daemon)):
                self.reason = self.log(daemon)[-2000:]
                return "fatal"
            assert time.monotonic() < end, self.log("slurmctld")[-2000:] + self.log("slurmd")[-2000:]
            time.sleep(0.03)
        return state

    def _controller_listens(self):
        return "Running as primary controller" in self.log("slurmctld")

    def _state(self):
        shown = self.run("scontrol", "show", "node", self.node.machine.name).stdout
        state, reason = re.search(r"State=(\S+)", shown), re.search(r"Reason=(.*)", shown)
        self.reason = reason[1] if reason else ""
        if state and re.search(r"DRAIN|INVALID|\bDOWN", state[1]):
            return "drained"
        if state and state[1] == "MIXED" and "SlurmdStartTime=None" not in shown:
            return "busy"
        is_idle = state and state[1] in ("IDLE", "IDLE+CLOUD", "IDLE+DYNAMIC_NORM")
        return "idle" if is_idle and "SlurmdStartTime=None" not in shown else None

    def devices(self):
        """(major, minor) of each device that slurmd would confine jobs by, in GRES index order."""
        log = (self.node.work / "slurmd.log").read_text()
        found = re.findall(r"gpu device number -?\d+\(.*\):c (\d+):(\d+)", log)
        return [(int(major), int(minor)) for major, minor in found]

    def records(self):
        """What `slurmd -G` prints for each GRES record, as dictionaries."""
        lines = re.findall(r"Gres (Name=.*)", self.run("slurmd", "-G").stderr)
        return [dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines]

    def hold(self, *options, wait=3):
        """Start a job and keep it running. None if Slurm will not run it now."""
        script = "env; echo started; exec sleep 600"
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        here = [f"--nodelist={self.node.machine.name}"] if self.controller else []
        srun = self.spawn("srun", f"--immediate={wait}", "--ntasks=1", *here, *options, "sh", "-c", script, **pipes)
        lines = []
        with srun.stdout:
            while (line := srun.stdout.readline()) != "started\n":
                if not line:
                    self.reason = "".join(lines)
                    srun.wait()
                    return None
                lines.append(line)
        self.daemons[srun.pid] = srun
        environment = dict(line.rstrip("\n").split("=", 1) for line in lines if re.match(r"\w+=", line))
        shown = self.run("scontrol", "-d", "show", "job", environment["SLURM_JOB_ID"]).stdout
        return Job(environment, numbers(re.search(r"CPU_IDs=(\S+)", shown)[1]))
