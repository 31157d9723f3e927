"""Where the collector finds Slurm. tests/real_slurm does the same with real Slurm."""

import os
import subprocess
import sys

import pytest

from tests.rig.node import HERE, SimulatedNode
from tests.sim import catalog
from tests.support import require_program, require_root

READ = (
    "from gresgen.node.probe.slurm import read_version; from gresgen.node.shared.sysroot import Sysroot;"
    "print(read_version(Sysroot()))"
)
ROOT, SLURM_USER, OTHER_USER = 0, 64030, 1234
IN_PATH, ELSEWHERE, UPGRADED = "24.11.5", "20.11.9", "22.05.8"
FOLDER = "/usr/local/slurm/sbin"


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    built = tmp_path_factory.mktemp("daemon") / "daemon"
    subprocess.run([require_program("cc"), "-o", built, HERE / "daemon.c"], check=True)
    return built.read_bytes()


class Host:
    def __init__(self, node, stand_in):
        self.node, self.stand_in, self.daemons = node, stand_in, []

    def write(self, path, content, owner=ROOT):
        file = self.node.path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.write_bytes(content)
        os.chown(file, owner, owner)
        file.chmod(0o755)

    def install(self, path, version, owner=ROOT):
        self.write(path, self.stand_in + version.encode(), owner)

    def start(self, path, user=ROOT):
        """Returns the pid that it has on the node."""
        script = f"echo $$; exec setpriv --reuid={user} {path}"
        self.daemons.append(subprocess.Popen([*self.node.enter(), "sh", "-c", script], stdout=subprocess.PIPE))
        pid = self.daemons[-1].stdout.readline()
        assert self.daemons[-1].stdout.readline() == b"started\n"
        return pid

    def version(self):
        return self.node.run(sys.executable, "-c", READ).stdout.strip()


@pytest.fixture
def host(stand_in):
    require_root()
    with SimulatedNode(catalog.lsf_exclusive()) as node:
        host = Host(node, stand_in)
        host.install(f"{node.work}/bin/slurmctld", IN_PATH)
        yield host
    for daemon in host.daemons:
        daemon.communicate()


def test_the_running_daemon_counts_through_an_upgrade(host):
    host.install(f"{FOLDER}/slurmd", ELSEWHERE)
    assert host.version() == IN_PATH
    host.start(f"{FOLDER}/slurmd")
    assert host.version() == ELSEWHERE
    host.install(f"{FOLDER}/slurmd", UPGRADED)
    assert host.version() == UPGRADED
    host.node.path(f"{FOLDER}/slurmd").unlink()
    assert host.version() == ELSEWHERE
    host.install(f"{FOLDER}/slurmd", UPGRADED, OTHER_USER)
    assert host.version() == ELSEWHERE


def test_a_daemon_of_slurms_own_user_counts_once_its_pid_file_names_it(host):
    host.install(f"{FOLDER}/slurmctld", ELSEWHERE)
    pid = host.start(f"{FOLDER}/slurmctld", SLURM_USER)
    assert host.version() == IN_PATH
    host.write("/run/slurm/slurmctld.pid", pid, SLURM_USER)
    assert host.version() == ELSEWHERE


def test_a_users_own_slurmd_is_not_asked_even_under_a_stale_pid_file(host):
    host.install(f"{FOLDER}/slurmd", ELSEWHERE, OTHER_USER)
    host.write("/run/slurmd.pid", host.start(f"{FOLDER}/slurmd", OTHER_USER))
    assert host.version() == IN_PATH


def test_the_unit_counts_with_its_drop_ins(host):
    host.install(f"{FOLDER}/slurmd", ELSEWHERE)
    host.install("/usr/local/new/slurmd", UPGRADED)
    units, drop_in = "/usr/local/lib/systemd/system", "slurmd.service.d/site.conf"
    unit = f"[Service]\nExecStart=-{FOLDER}/slurmd -D\n#ExecStart=/usr/local/new/slurmd\n"
    host.write(f"{units}/slurmd.service", unit.encode())
    assert host.version() == ELSEWHERE
    wrapped = b"[Service]\nExecStart=\nExecStart=/bin/sh -c \\\n  'exec /usr/local/new/slurmd'\n"
    host.write(f"{units}/{drop_in}", wrapped)
    assert host.version() == UPGRADED
    host.write(f"/run/systemd/system/{drop_in}", b"[Service]\nNice=1\n")
    assert host.version() == ELSEWHERE
