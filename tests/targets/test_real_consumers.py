"""modprobe, systemd and shellcheck read what we write."""

import shutil
import subprocess

import pytest

from gresgen.targets import torque
from gresgen.targets.slurm.task_prolog import PROFILE, PROLOG
from tests.sim import catalog
from tests.support import REPOSITORY, facts_of, gresgen, require_program, write_facts

SETTINGS = """\
targets: [slurm, torque, openpbs]
torque: {translate: true}
compute_mode: exclusive_process
mps_daemon: true
nvlink: disabled
driver_options:
  NVreg_RegistryDwords: A=1;B=0x2
  NVreg_DeviceFileMode: 0660
"""
OPTIONS = ["NVreg_DeviceFileMode=0660", "NVreg_NvLinkDisable=1", "NVreg_RegistryDwords=A=1;B=0x2"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    (folder / "settings.yml").write_text(SETTINGS)
    write_facts(folder / "facts", [facts_of(catalog.reversed_minors())])
    gresgen("render", folder / "facts", "-o", folder / "out", "-c", folder / "settings.yml")
    return folder / "out/nodes/reversed01"


def output(*command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert done.returncode == 0, done.stdout
    return done.stdout


@pytest.mark.parametrize("module", ["nvidia", "nvidia-current", "nvidia-current-open"])
def test_modprobe_would_pass_our_options_under_each_name(root, module, tmp_path):
    modprobe, depmod, compiler = map(require_program, ["modprobe", "depmod", "cc"])
    modules = tmp_path / "lib/modules/1.0"
    modules.mkdir(parents=True)
    source = '__attribute__((section(".modinfo"))) char alias[] = "alias=pci:v000010DEd*";'
    output(compiler, "-xc", "-c", "-o", modules / f"{module}.ko", "-", input=source)
    output(depmod, "-b", tmp_path, "1.0")
    for name in (module, "pci:v000010DEd000020B0"):
        # --show-depends only prints what it would load.
        shown = output(modprobe, "-d", tmp_path, "-S", "1.0", "-C", root / "etc/modprobe.d", "--show-depends", name)
        assert shown.split()[2:] == OPTIONS


def test_systemd_accepts_the_units_and_no_daemon_needs_our_program(root, tmp_path):
    analyze = require_program("systemd-analyze")
    image = shutil.copytree(root, tmp_path / "image")
    units = image / "etc/systemd/system"
    for program in ("usr/bin/nvidia-cuda-mps-control", "bin/sh", "bin/daemon"):
        (image / program).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("/bin/true", image / program)
    daemons = ["slurmd.service", "pbs_mom.service", "pbs.service"]
    for daemon in daemons:
        (units / daemon).write_text("[Service]\nExecStart=/bin/daemon\n")
    for target in ("sysinit.target", "multi-user.target"):
        (units / target).write_text("[Unit]\nDescription=A target\n")
    verify = [analyze, "verify", "--man=no", f"--root={image}"]
    ours = [f"gresgen-{name}.service" for name in ("boot", "recheck", "mps")]
    assert output(*verify, *ours, "multi-user.target", *daemons) == ""
    (image / "usr/local/sbin/gresgen-boot").unlink()
    assert output(*verify, "--recursive-errors=no", *daemons) == ""
    # This shows that each daemon reads its drop-in.
    (image / "bin/sh").unlink()
    for daemon in daemons:
        refused = subprocess.run([*verify, daemon], capture_output=True, text=True)
        assert f"{daemon}: Command /bin/sh is not executable" in refused.stderr


def test_shellcheck_passes_the_scripts(root):
    scripts = [*REPOSITORY.glob("tests/*/*.sh"), *REPOSITORY.glob("ansible/**/*.sh"), REPOSITORY / ".ci/run"]
    installed = [path[1:] for path in (torque.HOOK, torque.STARTER, PROFILE, PROLOG)]
    assert output(require_program("shellcheck"), *(root / path for path in installed), *scripts) == ""
