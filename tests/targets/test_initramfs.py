"""The handler's script, with stand-ins for the distribution's tools and none of this machine's on the path."""

import os
import shutil
import subprocess

import pytest

from gresgen.common.unfinished import INITRAMFS_MARK
from tests.support import REPOSITORY

OPTIONS = "etc/modprobe.d/gresgen-nvidia.conf"
TOOLS = [("update-initramfs", "lsinitramfs"), ("update-initramfs", "lsinitrd"), ("dracut", "lsinitrd")]


def rebuild(folder, tools, modules=("nvidia",)):
    """`modules` are those in the file of options. Without any, the file has been removed."""
    script = (REPOSITORY / "ansible/roles/configure/files/rebuild-initramfs.sh").read_text()
    for path in ("/lib/modules", "/boot/", f"/{OPTIONS}", INITRAMFS_MARK):
        script = script.replace(path, f"{folder}{path}")
    for path in ("lib/modules/6.1.0/modules.dep", "boot/initrd.img-6.1.0", OPTIONS, INITRAMFS_MARK[1:]):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    (folder / OPTIONS).write_text(
        "".join(["# Ours\n", *(f"options {name} NVreg_NvLinkDisable=1\n" for name in modules)])
    )
    if not modules:
        (folder / OPTIONS).unlink()
    for name, body in tools.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    for name in ("grep", "sed", "rm"):
        os.symlink(shutil.which(name), folder / name)
    command = ["/bin/sh", "-c", script.replace(":/usr/sbin:/sbin", "")]
    return subprocess.run(command, cwd=folder, env={"PATH": str(folder)}, capture_output=True, text=True)


@pytest.mark.parametrize(("builder", "lister"), TOOLS)
@pytest.mark.parametrize("copied", [OPTIONS, "etc/other"])
def test_rebuilt_is_said_only_of_an_image_that_has_the_options(builder, lister, copied, tmp_path):
    image = "boot/initrd.img-6.1.0"
    done = rebuild(tmp_path, {builder: f"echo {copied} >{image}", lister: f"grep . {image}; echo lib/nvidia.ko"})
    expected = (0, True, False) if copied == OPTIONS else (1, False, True)
    assert (done.returncode, "gresgen: rebuilt" in done.stdout, "lacks" in done.stderr) == expected
    assert (tmp_path / INITRAMFS_MARK[1:]).exists() == (copied != OPTIONS)


def test_an_image_that_cannot_be_listed_is_a_failure(tmp_path):
    done = rebuild(tmp_path, {"update-initramfs": "true"})
    assert done.returncode == 1 and "cannot be listed" in done.stderr


@pytest.mark.parametrize(("builder", "lister"), TOOLS)
@pytest.mark.parametrize(
    ("modules", "content", "is_rebuilt"),
    [
        (["nvidia", "nvidia-current"], "lib/nvidia-current.ko.xz", True),
        (["nvidia", "nvidia-open"], "lib/nvidia-open.ko", True),
        (["nvidia_open"], "lib/nvidia-open.ko", True),
        (["nvidia"], "lib/nvidiafb.ko", False),
        ([], OPTIONS, True),
        ([], "lib/nvidia.ko", False),
    ],
)
def test_only_an_image_that_the_options_bear_on_is_rebuilt(builder, lister, modules, content, is_rebuilt, tmp_path):
    after = OPTIONS if modules else "etc/other"
    done = rebuild(tmp_path, {builder: f"echo {after} >new", lister: f"grep -s . new || echo {content}"}, modules)
    assert (done.returncode, "gresgen: rebuilt" in done.stdout) == (0, is_rebuilt)
