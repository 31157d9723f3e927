"""A simulated node in private namespaces, where the unmodified product sees it as /sys, /proc and /dev."""

import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

from tests.sim import tree

HERE = Path(__file__).parent
NAMESPACES = ["--mount", "--net", "--uts", "--ipc", "--pid"]
NVIDIA_MAJOR, DRM_MAJOR, CAPS_MAJOR = 195, 226, 237


def device_files(gpu):
    """{path: (major, minor)} of what the driver would make for a GPU."""
    if gpu.vendor == "amd":
        minors = range(gpu.minor, gpu.minor + gpu.partitions)
        return {f"/dev/dri/renderD{minor}": (DRM_MAJOR, minor) for minor in minors}
    files = {f"/dev/nvidia{gpu.minor}": (NVIDIA_MAJOR, gpu.minor)}
    for _, instance in gpu.mig or []:
        files |= {f"/dev/nvidia-caps/nvidia-cap{n}": (CAPS_MAJOR, n) for n in gpu.capability_minors(instance)}
    return files


class SimulatedNode:
    """A context manager. Everything started on the node ends with it."""

    def __init__(self, machine, slurm_chroot=None, make_devices=True, beside=None):
        """A node `beside` another shares that node's private network."""
        self.machine, self.chroot, self.make_devices, self.beside = machine, slurm_chroot, make_devices, beside

    def __enter__(self):
        self.work = Path(tempfile.mkdtemp(prefix="gresgen-node-"))
        self.work.chmod(0o755)
        tree.write_tree(self.machine, self.work)
        for folder in ("dev", "etc/slurm", "bin", "layers"):
            (self.work / folder).mkdir(parents=True)
        (self.work / "hosts").write_text(f"127.0.0.1 localhost {self.machine.name}\n")
        shutil.copytree(tree.nvml_library_folder(), self.work / "lib")
        # Slurm 22.05 looks for the library under this name.
        (self.work / "lib/libnvidia-ml.so").symlink_to("libnvidia-ml.so.1")
        if self.chroot:
            # So that the collector finds the installed Slurm.
            (self.work / "bin/slurmd").write_text(f'#!/bin/sh\nexec chroot {self.chroot} /usr/sbin/slurmd "$@"\n')
            (self.work / "bin/slurmd").chmod(0o755)
            (self.work / "lib/slurm").symlink_to(next(self.chroot.glob("usr/lib/*/slurm-wlm")))
            shutil.copy(tree.build_library(HERE / "memory.c", "memory.so"), self.work / "lib")
        hostname = self.machine.hostname or self.machine.name
        script = [HERE / "enter-node.sh", self.work, hostname, self.chroot or ""]
        unshare = ["unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
        if self.beside:
            unshare = ["nsenter", "--target", self.beside.pid, "--net", *(word for word in unshare if word != "--net")]
        self.holder = subprocess.Popen([*unshare, *script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.holder.stdout.readline() == "ready\n"
        self.pid = Path(f"/proc/{self.holder.pid}/task/{self.holder.pid}/children").read_text().split()[0]
        self._make_devices()
        return self

    def _make_devices(self):
        for gpu in self.machine.gpus if self.make_devices else ():
            for path, numbers in device_files(gpu).items() if gpu.is_probed else ():
                self.make_device(path, *numbers)

    def reboot_as(self, machine):
        """Change the hardware, and empty /dev of GPUs. Installed files stay."""
        self.machine = machine
        # Nothing can be mounted over a folder that was deleted.
        past = Path(tempfile.mkdtemp(dir=self.work))
        for folder in ("sys", "proc"):
            (self.work / folder).rename(past / folder)
        tree.write_tree(machine, self.work)
        self.run("sh", "-c", "rm -rf /dev/nvidia* /dev/dri /dev/gresgen")
        for root in ["", self.chroot] if self.chroot else [""]:
            for folder in ("sys", "proc/driver", "proc/meminfo"):
                self.run("mount", "--bind", self.work / folder, f"{root}/{folder}")
        self._make_devices()

    def __exit__(self, *error):
        self.holder.communicate()
        shutil.rmtree(self.work)

    def path(self, inside):
        """How this process reaches a path on the node. Links with absolute targets do not resolve through it."""
        return Path(f"/proc/{self.pid}/root{inside}")

    def make_device(self, path, major, minor):
        self.path(path).parent.mkdir(exist_ok=True)
        os.mknod(self.path(path), stat.S_IFCHR, os.makedev(major, minor))
        self.path(path).chmod(0o666)

    def enter(self):
        return ["nsenter", "--target", self.pid, *NAMESPACES]

    def environment(self):
        path = f"{self.work}/bin:{os.environ['PATH']}"
        return {**os.environ, **tree.environment(self.machine, self.work), "PATH": path}

    def run(self, *command, check=True, **options):
        """Run one of this machine's programs on the node."""
        options.setdefault("env", self.environment())
        command = [*self.enter(), *map(str, command)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done
