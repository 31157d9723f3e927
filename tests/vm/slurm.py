"""Slurm 24.11 in the virtual machine, under Debian's own units, with cgroup v2 and pinned tasks."""

import json
from types import SimpleNamespace

from gresgen.facts import codec
from tests.deploy import runs
from tests.rig.slurm import PARTITION
from tests.support import rendered
from tests.vm.machine import USER

BASE_CONF = """\
ClusterName=rig
SlurmctldHost={name}(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld/slurmctld.pid
SlurmdPidFile=/run/slurm/slurmd.pid
MailProg=/bin/true
MpiDefault=none
MessageTimeout=60
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup,task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
"""
ENABLED = {"/etc/systemd/system/multi-user.target.d/slurm.conf": "[Unit]\nWants=slurmd.service slurmctld.service\n"}
STOP = """
[ ! -e /run/slurmctld ] || scancel --full --signal=KILL --partition=all || true
systemctl stop slurmd slurmctld
# Steps outlive a slurmd that was down, and the next test's first job would have the same cgroup.
systemctl kill --signal=KILL '*slurmstepd.scope' || true
systemctl stop '*slurmstepd.scope'
rm -rf /var/lib/slurm/slurmctld/* /var/lib/slurm/slurmd/*
systemctl reset-failed
"""


def slurm_files(files, name, extra="", confine=True):
    """{path in the guest: text} of a whole configuration. `files` has gres.conf and nodes.conf, by name."""
    defaults = {
        "slurm.conf": BASE_CONF.format(name=name) + f"{extra}\nInclude nodes.conf\n{PARTITION}",
        "cgroup.conf": f"ConstrainCores=yes\nConstrainDevices={'yes' if confine else 'no'}\n",
    }
    return {f"/etc/slurm/{name}": text for name, text in (defaults | files).items()}


def rendered_in(vm, settings=None):
    """Run `gresgen collect` in the guest and render out here, which is quicker. Gives {path under OUT: text}."""
    facts = codec.decode(vm.run("gresgen", "collect").stdout, vm.machine.name)
    return rendered([facts], settings)


def as_cluster(vm, facts_folder, monkeypatch):
    """What tests.deploy.runs needs to run the plays' steps with the real agent in the guest."""

    def call_in_guest(program):
        done = vm.run("python3", "-I", "-S", "-", input=program, check=False)
        return done.stdout, done.stderr

    monkeypatch.setattr(runs, "transport", lambda *_: call_in_guest)
    return SimpleNamespace(hosts={vm.machine.name: {"gresgen_root": "", "gresgen_sysroot": "/"}}, facts=facts_folder)


def start_slurm(vm, files, extra="", confine=True):
    """Start both daemons afresh on these files, without jobs or drains. Gives the node's state and reason."""
    vm.put(slurm_files(files, vm.machine.name, extra, confine))
    vm.sh(f"{STOP}systemctl start slurmctld slurmd")
    return registered_state(vm)


def registered_state(vm):
    """Wait until the controller has heard from slurmd. Then as `node_state`."""
    vm.wait_for("sinfo --noheader --format=%t | grep -v -e unk -e '[*]'")
    return node_state(vm)


def node_state(vm):
    """Such as ('idle', 'none') or ('drain', REASON), as sinfo has them."""
    shown = vm.run("sinfo", "--noheader", f"--nodes={vm.machine.name}", "--format=%t %E").stdout
    state, _, reason = shown.strip().partition(" ")
    return state, reason


def srun(vm, *arguments, **options):
    """Run a job as the ordinary user."""
    return vm.run("srun", *arguments, user=USER, **options)


# Prints the PCI address of each CUDA device, and the CPUs that the task may use.
REPORT = """
import ctypes, os
cuda, address, cards = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(32), []
cuda.cuInit(0)
while cuda.cuDeviceGetPCIBusId(address, 32, len(cards)) == 0:
    cards.append(address.value.decode().lower())
print(str([cards, sorted(os.sched_getaffinity(0))]).replace("'", '"'))
"""


def what_tasks_get(vm, *options, env=None):
    """[the addresses of its CUDA devices, its CPUs] for each task of a job."""
    return sorted(map(json.loads, srun(vm, *options, "python3", "-ISc", REPORT, env=env).stdout.splitlines()))


def cuda_devices(vm, user="root", **env):
    """The addresses of CUDA's devices outside any job."""
    return json.loads(vm.run("python3", "-ISc", REPORT, user=user, env=env).stdout)[0]
