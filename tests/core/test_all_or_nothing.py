"""A host gets all of its files or none, and a file keeps what the site gave it. These run on a real tmpfs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gresgen.common.content import digest
from tests.support import REPOSITORY, require_program, require_root

APPLY = """
import json, sys
from gresgen.node.agent import file_install
try:
    file_install.apply(sys.argv[1], json.loads(sys.argv[2]), False, lambda staged: print("prepared"))
except file_install.InstallError as error:
    print(error)
"""
LABEL = b"system_u:object_r:slurmd_conf_t:s0\0"


class Host:
    """A small file system that only a private mount namespace has."""

    def __init__(self, root, pid):
        self.root, self.enter = root, ["nsenter", "--mount", f"--target={pid}"]
        self.files = Path(f"/proc/{pid}/root{root}")

    def run(self, *command):
        environment = os.environ | {"PYTHONPATH": str(REPOSITORY)}
        return subprocess.check_output([*self.enter, *command], text=True, env=environment)

    def shell(self, script):
        return self.run("sh", "-ec", f"cd {self.root}; {script}")

    def edit(self, path, text="new", mode=0o644, backup=False):
        file = self.files / path
        expected = digest(file.read_bytes()) if file.exists() else None
        return {"path": f"/{path}", "text": text, "mode": mode, "expected": expected, "backup": backup}

    def apply(self, *edits):
        return self.run(sys.executable, "-c", APPLY, self.root, json.dumps(edits))

    def attributes(self, path):
        file = self.files / path
        status = file.stat()
        extended = {name: os.getxattr(file, name) for name in os.listxattr(file)}
        return status.st_uid, status.st_gid, status.st_mode, extended

    def everything(self):
        return {
            path: (self.attributes(path), path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns))
            for path in self.files.rglob("*")
        }


@pytest.fixture
def host(tmp_path):
    require_root()
    script = f"mount -t tmpfs -o size=128k host {tmp_path} && echo ready && cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--mount", "sh", "-c", script], **pipes) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield Host(tmp_path, holder.pid)


@pytest.mark.parametrize(
    ("obstacle", "cause", "found_early"),
    [
        ("chattr +i last/nodes.conf", "Operation not permitted (is it or its folder immutable?", True),
        ("chattr +a last/nodes.conf", "Operation not permitted", True),
        ("chattr +i last", "Operation not permitted", True),
        ("mount --bind -o ro last last", "Read-only file system", True),
        ("head -c 64k /dev/zero > filler", "No space left on device", True),
        # Nothing can be renamed over a mount point, and only the rename finds that out.
        ("mount --bind last/nodes.conf last/nodes.conf", "Device or resource busy", False),
    ],
)
def test_a_failure_leaves_everything_as_it_was(obstacle, cause, found_early, host):
    require_program("chattr")
    host.shell("mkdir last; for file in gres.conf stale last/nodes.conf; do echo old > $file; done")
    host.shell(f"chown 12:34 gres.conf; chmod 640 gres.conf; {obstacle}")
    before = host.everything()
    said = host.apply(
        host.edit("gres.conf", backup=True),
        host.edit("stale", None),
        host.edit("new/folder/gpu.map"),
        host.edit("last/nodes.conf", "x" * 50_000),
    )
    assert f"cannot write {host.root}/last/nodes.conf: {cause}" in said
    assert said.endswith("No file on this host was changed.\n")
    assert ("prepared" not in said) == found_early
    assert host.everything() == before


@pytest.mark.parametrize("mode", [0o644, None], ids=["replaced", "merged"])
def test_a_file_and_its_backup_keep_what_the_site_gave_it(mode, host):
    require_program("setfacl")
    host.shell("echo old > conf; chown 12:34 conf; chmod 600 conf; setfacl -m u:56:rw conf")
    os.setxattr(host.files / "conf", "trusted.origin", b"site")
    os.setxattr(host.files / "conf", "security.selinux", LABEL)
    before = host.attributes("conf")
    host.apply(host.edit("conf", mode=mode, backup=True))
    assert {path.name: path.read_text() for path in host.files.iterdir()} == {
        "conf": "new",
        "conf.before-gresgen": "old\n",
    }
    assert host.attributes("conf") == host.attributes("conf.before-gresgen") == before
    assert "user:56:rw-\ngroup::---\n" in host.shell("getfacl -n conf")


def test_only_a_new_file_gets_the_default_acl_of_its_folder(host):
    require_program("setfacl")
    host.shell("echo old > old; setfacl -d -m u:56:r,o::- .")
    before = host.attributes("old")
    host.apply(host.edit("old"), host.edit("new"), host.edit("program", mode=0o755))
    assert host.attributes("old") == before
    assert all(entry in host.shell("getfacl -n new") for entry in ("user:56:r--\n", "other::---"))
    assert host.attributes("program")[2] & 0o777 == 0o755


@pytest.mark.parametrize(
    ("present", "wanted", "after"),
    [(0o600, 0o644, 0o600), (0o666, 0o644, 0o664), (0o700, 0o755, 0o700), (0o600, 0o755, 0o755), (0o777, 0o755, 0o755)],
)
def test_a_tightened_mode_stays_and_a_program_can_run(present, wanted, after, host):
    for text in ("old", "new"):
        host.shell(f"printf {text} > file; chmod {present:o} file")
        host.apply(host.edit("file", mode=wanted))
        assert (host.files / "file").stat().st_mode & 0o777 == after


def test_a_backup_stays_out_of_the_folder_that_the_mom_reads_whole(host):
    host.shell("mkdir -p mom_priv/config.d; echo old > mom_priv/config.d/gresgen")
    host.apply(host.edit("mom_priv/config.d/gresgen", backup=True))
    assert os.listdir(host.files / "mom_priv/config.d") == ["gresgen"]
    assert (host.files / "mom_priv/gresgen.before-gresgen").read_text() == "old\n"
