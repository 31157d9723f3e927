"""A stand-in for `nvidia-mig-parted apply`, which changes what the stand-in for NVML answers.

As on real cards, the instances' ids do not follow the order in the file. With a file `needs_reboot` among the
answers, a change of mode stays pending.
"""

import argparse
import os
import stat
import sys
from pathlib import Path

import yaml

from tests.rig.node import device_files
from tests.sim.machine import Gpu
from tests.sim.tree import write_mig

UNIT = "/etc/systemd/system/nvidia-mig-manager.service"


def install_on(node):
    """Give a SimulatedNode the program and its unit."""
    node.path(UNIT).parent.mkdir(parents=True, exist_ok=True)
    node.path(UNIT).touch()
    program = node.work / "bin/nvidia-mig-parted"
    program.write_text(f'#!/bin/sh\ncd {Path(__file__).parents[2]} && exec {sys.executable} -m {__name__} "$@"\n')
    program.chmod(0o755)


def split(folder, counts):
    """`counts` is None for a whole card."""
    pci, minor, model, uuid = ((folder / key).read_text() for key in ("pci", "minor", "name", "uuid"))
    profiles = sorted(name for name, count in (counts or {}).items() for _ in range(count))
    instances = [(profile, number) for number, profile in enumerate(profiles, 3)]
    gpu = Gpu(pci, int(minor), model=model, uuid=uuid, mig=None if counts is None else instances)
    write_mig(gpu, folder)
    for path, numbers in device_files(gpu).items():
        if not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.mknod(path, stat.S_IFCHR | 0o444, os.makedev(*numbers))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["apply"])
    parser.add_argument("--config-file", type=argparse.FileType(), default=os.environ.get("MIG_PARTED_CONFIG_FILE"))
    parser.add_argument("--selected-config", default=os.environ.get("MIG_PARTED_SELECTED_CONFIG"))
    options, answers = parser.parse_args(), Path(os.environ["SIM_NVML"])
    for entry in yaml.safe_load(options.config_file)["mig-configs"][options.selected_config]:
        for folder in (answers / str(index) for index in entry["devices"]):
            mode = str(int(entry["mig-enabled"]))
            (folder / "mig_pending").write_text(mode)
            if (answers / "needs_reboot").exists() and (folder / "mig_mode").read_text() != mode:
                sys.exit("error resetting all GPUs")
            split(folder, entry.get("mig-devices"))


if __name__ == "__main__":
    main()
