"""A simulated machine that really boots, under QEMU's software emulation and without a network.

The kernel, systemd, cgroups, CPUs and NUMA nodes are real. The GPUs are the trees and stand-in libraries of tests/sim.
A command takes some twenty times as long as outside, so let one boot serve many tests.
"""

import base64
import json
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.rig.slurm import RIG_DIR
from tests.sim.catalog import at
from tests.sim.machine import Cpus, Gpu, Machine
from tests.support import require, require_program, require_root
from tests.vm.payload import Archive, first_boot_files

# An account without privileges.
USER = "user"
MEMORY_MIB = 1024
KERNEL_OPTIONS = "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 mitigations=off nokaslr no_timer_check"
KERNEL_OPTIONS += " tsc=reliable nowatchdog cryptomgr.notests init_on_alloc=0 audit=0"
# With fixed addresses, QEMU need not translate the same libraries anew for each process.
KERNEL_OPTIONS += " norandmaps"
# A tar file follows the file system on the disk, since two disks would get their names in any order.
PAYLOAD_MIB = 4096
# It is unpacked before systemd starts, so that units in it take part in the boot.
INIT = f"mount -t devtmpfs dev /dev && rm -rf /sim && dd if=/dev/nvme0n1 bs=1M skip={PAYLOAD_MIB} | tar -xmC /"
INIT += " && exec /sbin/init"


def small_machine(name="gpu01", **cpus):
    """Four GPUs with reversed minors, two on each socket, and a core for each. More CPUs slow the emulation."""
    gpus = [Gpu(at(0x10 * (rank + 1)), minor=3 - rank, numa=rank // 2) for rank in range(4)]
    layout = Cpus(**{"cores_per_numa": 2, "threads": 1, "numbering": "adjacent", **cpus})
    return Machine(name, layout, gpus, memory_mib=900)


def _topology_options(cpus):
    assert cpus.numbering == "adjacent", "QEMU numbers the threads of a core side by side"
    per_node, cores = cpus.cores_per_numa * cpus.threads, cpus.numa_per_socket * cpus.cores_per_numa
    options = ["-smp", f"sockets={cpus.sockets},cores={cores},threads={cpus.threads}", "-m", str(MEMORY_MIB)]
    for node in range(cpus.numa_count):
        options += ["-object", f"memory-backend-ram,id=m{node},size={MEMORY_MIB // cpus.numa_count}M"]
        options += ["-numa", f"node,memdev=m{node},cpus={node * per_node}-{(node + 1) * per_node - 1}"]
    return options


class VirtualMachine:
    """A context manager, entered while units still start. `files` take part in the first boot; see `put`.

    Slurm is installed and not enabled. The image 'vm-mpi' also has Open MPI.
    """

    def __init__(self, machine, files=None, make_devices=True, image="vm"):
        require_root()
        self.qemu, self.image = require_program("qemu-system-x86_64"), RIG_DIR / image
        require((self.image / ".ready").exists(), f"the image {image}, which root builds with `make rig`")
        self.machine, self.files, self.make_devices = machine, files or {}, make_devices
        self.process = None

    def __enter__(self):
        self.work = Path(tempfile.mkdtemp(prefix="gresgen-vm-"))
        try:
            subprocess.run(["cp", "--sparse=always", self.image / "disk", self.work], check=True)
            self._boot(first_boot_files(self.machine, self.image) | self.files)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self._power_off()
        shutil.rmtree(self.work)

    def _boot(self, files):
        archive = Archive().add(files).add_hardware(self.machine, self.make_devices)
        with open(self.work / "disk", "r+b") as disk:
            disk.seek(PAYLOAD_MIB << 20)
            disk.write(archive.finish())
            disk.truncate()
        self.socket, theirs = socket.socketpair()
        # setpriv ends QEMU if the tests are killed.
        command = ["setpriv", "--pdeathsig=KILL", self.qemu, "-nodefaults", "-no-reboot", "-display", "none"]
        # Not KVM: inside another virtual machine it can open and then stop the guest, and QEMU does not fall back.
        command += ["-accel", "tcg,thread=single", "-machine", "q35", "-cpu", "Nehalem"]
        command += [*_topology_options(self.machine.cpus), "-serial", "file:console"]
        command += ["-drive", "file=disk,id=disk,format=raw,if=none,cache=unsafe"]
        command += ["-device", "nvme,serial=rig,drive=disk"]
        command += ["-chardev", f"socket,id=rig,fd={theirs.fileno()}", "-device", "virtio-serial-pci"]
        command += ["-device", "virtserialport,chardev=rig", "-device", "virtio-rng-pci"]
        command += ["-kernel", self.image / "kernel", "-append", f'{KERNEL_OPTIONS} init=/bin/sh -- -c "{INIT}"']
        with theirs:
            self.process = subprocess.Popen(
                command, cwd=self.work, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
        self.answers = self.socket.makefile()
        assert self._answer(600) == "ready"

    def _power_off(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.answers.close()
            self.socket.close()

    def _answer(self, timeout):
        self.socket.settimeout(timeout)
        try:
            return json.loads(self.answers.readline())
        except (OSError, ValueError) as error:
            console = (self.work / "console").read_text(errors="replace")
            raise AssertionError(f"the virtual machine does not answer:\n{console[-3000:]}") from error

    def run(self, *command, user="root", check=True, input=b"", env=None, timeout=300):
        """Run a program in the guest, in the user's home, and give a CompletedProcess with text."""
        stdin = base64.b64encode(input.encode() if isinstance(input, str) else input).decode()
        request = {"command": list(map(str, command)), "user": user, "stdin": stdin, "env": env or {}}
        self.socket.sendall(json.dumps({**request, "timeout": timeout}).encode() + b"\n")
        done = subprocess.CompletedProcess(command, *self._answer(timeout + 60))
        assert done.returncode is not None, f"{command} did not end:\n{done.stdout}{done.stderr}"
        assert not check or done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
        return done

    def sh(self, script, **options):
        """Run a shell script that stops at an error, and give its output. What it starts with & lives on."""
        return self.run("sh", "-ec", script, **options).stdout

    def put(self, files):
        """`files` maps paths in the guest to text, bytes, or a Path to copy. Text that starts with #! is executable."""
        self.run("tar", "-xmC", "/", input=Archive().add(files).finish())

    def wait_for(self, condition, timeout=300):
        """Wait until a shell command succeeds."""
        end = time.monotonic() + timeout
        while (done := self.run("sh", "-c", condition, check=False)).returncode:
            assert time.monotonic() < end, f"{condition}\n{done.stdout}{done.stderr}{self.journal()}"
            # Asking takes the time of the guest, which has other things to do.
            time.sleep(3)

    def journal(self, lines=60):
        return self.run("journalctl", "--boot", "--output=short-monotonic", f"--lines={lines}").stdout

    def change_hardware(self, machine, make_devices=True):
        """Change the GPUs, and which CPUs are online, under the running system. Other CPU changes need `reboot`."""
        assert _topology_options(machine.cpus) == _topology_options(self.machine.cpus)
        self.machine, self.make_devices = machine, make_devices
        archive = Archive().add_hardware(machine, make_devices).finish()
        # Nothing can be mounted over a folder that was deleted.
        self.sh("mv /sim $(mktemp -d); tar -xmC /; /rig/show-hardware.sh", input=archive)

    def reboot(self, machine=None, make_devices=True):
        """Cut the power, and boot the same disk, perhaps on other hardware. Returns while units still start."""
        self.run("sync")
        self._power_off()
        self.machine, self.make_devices = machine or self.machine, make_devices
        self._boot({})
