"""How the programs on a node find slurmd, its options and its files."""

import subprocess
import sys

import pytest

from gresgen.node.boot.slurm_files import read_config
from gresgen.node.shared import slurm_host, slurmd
from gresgen.node.shared.sysroot import Sysroot
from tests.collector.trees import change
from tests.rig.node import SimulatedNode
from tests.sim import catalog
from tests.support import require_root

ENVIRONMENT_FILE = "EnvironmentFile=-/etc/default/slurmd\nExecStart=/usr/sbin/slurmd $SLURMD_OPTIONS"
ASK_JOB_AND_BOOT = (
    "from gresgen.node.boot.configless import current_conf; from gresgen.node.job.slurm_files import find_slurm_conf;"
    "from gresgen.node.shared.slurmd import find_slurmd; print(find_slurm_conf(), current_conf(find_slurmd()))"
)


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("-Df /a", {"-D": "", "-f": "/a"}),
        ("-vvDf/a -sNn1", {"-v": "", "-D": "", "-f": "/a", "-s": "", "-N": "n1"}),
        ("-f /a -f /b", {"-f": "/b"}),
        ("-L/var/log/fN -n -5 -d /f", {"-L": "/var/log/fN", "-n": "-5", "-d": "/f"}),
        ("-Ffast -F -N n1", {"-F": "", "-N": "n1"}),
        ("--extra -f --systemd -D", {"--extra": "-f", "--systemd": "", "-D": ""}),
        ("--conf Gres=gpu:1 --conf-server=a:1", {"--conf": "Gres=gpu:1", "--conf-server": "a:1"}),
        ("--conf-s a --extra= -Z", {"--conf-server": "a", "--extra": "", "-Z": ""}),
        ("--conf=Feature= -f", {"--conf": "Feature=", "-f": ""}),
    ],
)
def test_options_are_read_as_getopt_does(words, options):
    assert slurmd.parse_options(words.split()) == options


@pytest.mark.parametrize(
    ("service", "defaults", "words"),
    [
        (ENVIRONMENT_FILE, "SLURMD_OPTIONS=-f /a # it's ours\n", ["-f", "/a", "#", "its ours"]),
        (ENVIRONMENT_FILE, 'SLURMD_OPTIONS="-f /a --extra Bob\'s"\n', ["-f", "/a", "--extra", "Bobs"]),
        (ENVIRONMENT_FILE, "# Don't edit\nNOTE=Bob's\nSLURMD_OPTIONS='-f /a'\n", ["-f", "/a"]),
        (ENVIRONMENT_FILE, "SLURMD_OPTIONS='-f /a\n", ["-f", "/a"]),
        (ENVIRONMENT_FILE, "SLURMD_OPTIONS=-f \\\n/a\r\n#SLURMD_OPTIONS=-f /b\n", ["-f", "/a"]),
        (ENVIRONMENT_FILE, 'SLURMD_OPTIONS="-Z\n  --conf \\"A=b C=d\\""\n', ["-Z", "--conf", "A=b C=d"]),
        ("Environment=CONF=/a NOTE=Bob's\nExecStart=/usr/sbin/slurmd -f ${CONF}", "", ["-f", "/a"]),
        ("ExecStart=/usr/sbin/slurmd \\\n# -f /b \\\n  -f /a", "", ["-f", "/a"]),
        ("ExecStart=/bin/sh -c 'exec /usr/sbin/slurmd'", "", []),
        ("ExecStart=/bin/bash -lc '. /etc/default/slurmd && /usr/sbin/slurmd -Df /a; true'", "", ["-Df", "/a"]),
        ("ExecStart=/usr/bin/taskset -c 0 /usr/sbin/slurmd -c -L /var/slurmd", "", ["-c", "-L", "/var/slurmd"]),
    ],
)
def test_the_units_command_is_read_as_systemd_does(service, defaults, words, tmp_path):
    change(tmp_path, {"etc/systemd/system/slurmd.service": f"[Service]\n{service}\n", "etc/default/slurmd": defaults})
    command, _ = slurm_host.unit_command(Sysroot(tmp_path), "slurmd")
    assert command == ["/usr/sbin/slurmd", *words]


@pytest.mark.parametrize(
    ("command", "user", "counts"),
    [("-D", 0, True), ("-D", 1234, False), ("-vG", 0, False), ("-N\0-C", 0, True)],
)
def test_only_a_daemon_of_roots_counts_as_running(command, user, counts, tmp_path):
    process = {"comm": "slurmd\n", "cmdline": f"slurmd\0{command}\0", "stat": "7 (slurmd) S" + " 0" * 30}
    process["status"] = f"Name:\tslurmd\nUid:\t{user}\t0\t0\t0\n"
    change(tmp_path / "proc/7", process)
    assert (slurmd.last_reading(Sysroot(tmp_path)) is not None) == counts


@pytest.mark.parametrize("options", ["-Df /etc/other.conf", "-f/etc/first.conf -sf/etc/other.conf"])
def test_a_job_and_the_boot_check_find_the_same_file_of_a_running_slurmd(options):
    require_root()
    with SimulatedNode(catalog.no_gpus()) as node:
        node.path("/etc/slurm/slurm.conf").touch()
        # The kernel names a process after its script.
        script = change(node.work, {"bin/slurmd": "#!/bin/sh\necho started\nread never\n"}) / "bin/slurmd"
        script.chmod(0o755)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([*node.enter(), script, *options.split()], **pipes) as daemon:
            assert daemon.stdout.readline() == b"started\n"
            assert node.run(sys.executable, "-c", ASK_JOB_AND_BOOT).stdout.split() == ["/etc/other.conf"] * 2


def test_the_nodes_own_lines_are_read_through_includes_and_continued_lines(tmp_path):
    files = {
        "real/slurm/slurm.conf": "TaskProlog=/old\nTaskPlugin=task/cgroup TaskProlog=\\\n/Prolog\nInclude ../nodes\n",
        "real/nodes": "NodeName=DEFAULT ThreadsPerCore=2\nNodeName=n[1-2] \\\n Gres=gpu:b:1,gpu:a:1\n",
        "real/slurm/cgroup.conf": "ConstrainDevices=yes\n",
        "real/slurm/gres.conf": "Name=gpu Type=A File=/a Flags=Explicit\nNodeName=n1 Name=gpu Type=b File=/b Cores=1\n",
    }
    (change(tmp_path, files) / "slurm").symlink_to("real/slurm")
    config = read_config(slurmd.Slurmd(["slurmd", "-DNn1"], {}), f"{tmp_path}/slurm/slurm.conf", {})
    assert (config.name, config.confined, config.task_prolog) == ("n1", True, "/Prolog")
    assert config.node_line == {"nodename": "n[1-2]", "threadspercore": "2", "gres": "gpu:b:1,gpu:a:1"}
    records = config.gpu_lines.records("24.11")
    assert [(each.files, each.type, each.cores) for each in records] == [(("/a",), "A", None), (("/b",), "b", 0b10)]
