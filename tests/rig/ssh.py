"""A real sshd on a simulated node, with an ordinary user who has sudo, a banner and a talkative profile."""

import subprocess
import time

from tests.sim import tree
from tests.support import require_program

USER = "admin"
# Every path here is the node's own: /etc, /run and /usr/local are private to its namespaces.
SET_UP = """
set -eu
mkdir -p /run/sshd /run/home
useradd --badname --non-unique --uid 4242 --no-log-init --password '*' --shell /bin/bash -m -d /run/home/{user} {user}
echo 'echo "Welcome! {{\\"error\\": 1}} gresgen-reply:"; echo "quota is low" >&2' > /run/home/{user}/.bashrc
echo '{user} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers
echo '127.0.0.1 localhost {name}' > /etc/hosts
echo 'Authorised use only' > /etc/banner
install -m 644 {work}/key.pub /etc/authorized_keys
"""
SSHD_CONFIG = """
ListenAddress 127.0.0.1
HostKey {work}/key
AuthorizedKeysFile /etc/authorized_keys
Banner /etc/banner
PidFile none
Subsystem sftp internal-sftp
"""


def serve(node, python):
    """Start sshd on the node's own loopback, and give the host's inventory variables."""
    sshd, _ = require_program("sshd"), require_program("sudo")
    work, name = node.work, node.machine.name
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", work / "key"], check=True)
    node.run("sh", "-c", SET_UP.format(user=USER, name=name, work=work))
    (work / "sshd_config").write_text(SSHD_CONFIG.format(work=work))
    # sudo clears the environment, so the node's python3 itself points at the stand-in NVML.
    variables = " ".join(f"{key}={value}" for key, value in tree.environment(node.machine, work).items())
    node.path("/usr/local/bin/python3").unlink(missing_ok=True)
    node.path("/usr/local/bin/python3").write_text(f'#!/bin/sh\nexec env {variables} {python} "$@"\n')
    node.path("/usr/local/bin/python3").chmod(0o755)
    node.run(sshd, "-f", work / "sshd_config", "-E", work / "sshd.log")
    end = time.monotonic() + 20
    while "Server listening" not in (work / "sshd.log").read_text():
        assert time.monotonic() < end, (work / "sshd.log").read_text()
        time.sleep(0.05)
    # The client joins the node's network, so nothing listens on this machine.
    client = work / "ssh"
    client.write_text(f'#!/bin/sh\nexec nsenter --target {node.pid} --net ssh -F none "$@"\n')
    client.chmod(0o755)
    return {
        "ansible_host": "127.0.0.1",
        "ansible_user": USER,
        "ansible_ssh_executable": str(client),
        "ansible_ssh_private_key_file": str(work / "key"),
        "ansible_ssh_args": "-o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no -o ControlMaster=no",
        "ansible_ssh_transfer_method": "piped",
    }
