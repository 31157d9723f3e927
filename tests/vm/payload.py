"""The files that a virtual machine is given: this checkout, the stand-in libraries and the simulated hardware."""

import functools
import io
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.rig.node import device_files
from tests.sim import tree
from tests.support import REPOSITORY

GUEST = Path(__file__).parent / "guest"
LIBRARIES = "/usr/lib/x86_64-linux-gnu"
COMMAND = """\
#!/usr/bin/python3 -I
import sys
sys.path[:0] = ["/opt/gresgen", "/opt/python"]
from gresgen.cli import main
sys.exit(main())
"""


class Archive:
    """A tar file, owned by root, for unpacking at the guest's /."""

    def __init__(self):
        self.buffer = io.BytesIO()
        self.tar = tarfile.TarFile(fileobj=self.buffer, mode="w", format=tarfile.GNU_FORMAT)

    def add(self, files):
        """`files` maps paths to text, bytes, or a Path to copy. Text that starts with #! is executable."""
        for path, content in files.items():
            if isinstance(content, Path):
                self.tar.add(content, path.lstrip("/"), filter=_as_root)
            else:
                data, entry = (
                    content.encode() if isinstance(content, str) else content,
                    tarfile.TarInfo(path.lstrip("/")),
                )
                entry.size, entry.mode = len(data), 0o755 if data.startswith(b"#!") else 0o644
                self.tar.addfile(entry, io.BytesIO(data))
        return self

    def add_hardware(self, machine, make_devices):
        """What guest/show-hardware.sh reads. The CPUs and the memory are QEMU's, so their trees are left out."""
        gpus = [gpu for gpu in machine.gpus if gpu.is_probed and make_devices]
        devices = [f"{path} {major} {minor}\n" for gpu in gpus for path, (major, minor) in device_files(gpu).items()]
        cpus = range(1, machine.cpus.numa_count * machine.cpus.cores_per_numa * machine.cpus.threads)
        states = [f"{cpu} {int(cpu not in machine.cpus.offline)}\n" for cpu in cpus]
        with tempfile.TemporaryDirectory() as folder:
            root = tree.write_tree(machine, folder)
            self.add({f"/sim/{part}": root / part for part in ("sys/bus/pci", "proc/driver", "nvml")})
        return self.add({"/sim/devices": "".join(devices), "/sim/cpus": "".join(states)})

    def finish(self):
        self.tar.close()
        return self.buffer.getvalue()


def _as_root(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "root", "root"
    return entry


def first_boot_files(machine, image):
    """What is put into a fresh copy of the image."""
    stand_in = functools.partial(_stand_in, '-DVM_ANSWERS="/sim/nvml"')
    return {
        "/etc/hostname": f"{machine.hostname or machine.name}\n",
        "/etc/hosts": f"127.0.0.1 localhost {machine.name} {machine.hostname or ''}\n",
        "/etc/fstab": "",
        "/rig": GUEST,
        "/etc/systemd/system/rig.service": GUEST / "rig.service",
        "/etc/systemd/system/sysinit.target.d/rig.conf": "[Unit]\nWants=rig.service\n",
        f"{LIBRARIES}/libnvidia-ml.so.1": stand_in("nvml.c", "libnvidia-ml.so.1"),
        f"{LIBRARIES}/libcuda.so.1": stand_in("cuda.c", "libcuda.so.1"),
        "/opt/gresgen": Path(_compiled_checkout(image).name),
        "/usr/local/bin/gresgen": COMMAND,
    }


def _stand_in(option, source, name):
    return tree.build_library(tree.HERE / source, name, option)


@functools.cache
def _compiled_checkout(image):
    """A copy of the package with byte code. The guest's Python compiles it out here, where it is not emulated."""
    folder = tempfile.TemporaryDirectory(prefix="gresgen-vm-")
    copy, root = Path(folder.name), image / "root"
    copy.chmod(0o755)
    shutil.copytree(REPOSITORY / "gresgen", copy / "gresgen", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(REPOSITORY / "schemas", copy / "gresgen/schemas", dirs_exist_ok=True)
    libraries = f"{root}{LIBRARIES}"
    python = [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", libraries, root / "usr/bin/python3"]
    options = ["-q", "--invalidation-mode=unchecked-hash", "-s", copy, "-p", "/opt/gresgen", copy]
    subprocess.run([*python, "-m", "compileall", *options], env={"PYTHONHOME": f"{root}/usr"}, check=True)
    return folder
