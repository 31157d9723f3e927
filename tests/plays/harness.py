"""Run real ansible-playbook over simulated hosts."""

import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.sim import tree
from tests.support import BIN, REPOSITORY

# Late releases of ansible-core 2.16 say this of their own task that checks a role's arguments.
NOT_OURS = "[DEPRECATION WARNING]: Using a mapping for `action`"


def collections_path():
    """The checkout's collection under the name that Ansible looks for."""
    folder = REPOSITORY / "build/collections"
    link = folder / "ansible_collections/gresgen/gpu"
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        link.symlink_to("../../../../ansible")
    except FileExistsError:
        assert link.is_symlink()
    return folder


def ansible_environment(home):
    outside = {key: value for key, value in os.environ.items() if not key.startswith("ANSIBLE_")}
    return outside | {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_HOME": str(home),
        "ANSIBLE_REMOTE_TMP": str(home / "remote"),
        "ANSIBLE_COLLECTIONS_PATH": str(collections_path()),
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_NOCOLOR": "true",
    }


def interpreter(path, environment, python=sys.executable, prefix=()):
    """A script that starts Python as it would be on the simulated host."""
    variables = "".join(f"export {key}={value}\n" for key, value in environment.items())
    path.write_text(f'#!/bin/sh\n{variables}exec {" ".join([*prefix, str(python)])} "$@"\n')
    path.chmod(0o755)
    return str(path)


def kill(play):
    """Ansible's workers have sessions of their own."""
    os.kill(play.pid, signal.SIGSTOP)
    with open(f"/proc/{play.pid}/task/{play.pid}/children") as children:
        workers = [int(pid) for pid in children.read().split()]
    for pid in (*workers, play.pid):
        os.kill(pid, signal.SIGKILL)
    play.wait()


@dataclass
class Outcome:
    status: int
    raw: str

    @property
    def text(self):
        """Without the line breaks that Ansible puts into warnings."""
        return " ".join(self.raw.split())

    def hosts_with(self, counter):
        rows = re.findall(rf"^(\S+)\s+: ok=.*\b{counter}=(\d+)", self.raw, re.MULTILINE)
        assert rows, self.raw
        return {host for host, count in rows if int(count)}

    @property
    def changed(self):
        return self.hosts_with("changed")

    @property
    def failed(self):
        return self.hosts_with("failed")


class Cluster:
    """Hosts on the local connection, each with a machine's tree to read and a root to install under."""

    def __init__(self, folder, *machines):
        self.folder = Path(folder)
        self.facts = self.folder / "gresgen-facts"
        self.hosts = {}
        self.environment = ansible_environment(self.folder / "ansible-home")
        self.programs = BIN
        for machine in machines:
            self.put(machine)

    def put(self, machine):
        """Add a host, or change its hardware."""
        sysroot = tree.write_tree(machine, self.folder / "machines" / machine.name)
        self.hosts[machine.name] = {
            "ansible_connection": "local",
            "ansible_python_interpreter": interpreter(sysroot / "python", tree.environment(machine, sysroot)),
            "gresgen_sysroot": str(sysroot),
            "gresgen_root": str(self.root(machine.name)),
        }

    def put_live(self, node, python=sys.executable):
        """A SimulatedNode as a host, with no root prefix, so that links are made and modes are set."""
        environment = {key: node.environment()[key] for key in ("SIM_NVML", "LD_LIBRARY_PATH")}
        environment["PATH"] = f"{node.work}/bin:/usr/bin:/usr/sbin"
        self.hosts[node.machine.name] = {
            "ansible_connection": "local",
            "ansible_python_interpreter": interpreter(node.work / "python", environment, python, node.enter()),
            # Ansible runs the handler's script outside the node, on this very machine.
            "gresgen_rebuild_initramfs": False,
        }

    def take_down(self, name):
        """Ansible's SSH client is replaced by one that fails, so nothing is contacted."""
        client = self.folder / "unreachable-ssh"
        client.write_text("#!/bin/sh\necho 'No route to host' >&2\nexit 255\n")
        client.chmod(0o755)
        self.hosts[name] |= {"ansible_connection": "ssh", "ansible_ssh_executable": str(client)}

    def mount(self, name, *options):
        """What Ansible runs on this host sees this mount, until the next put()."""
        python = self.hosts[name]["ansible_python_interpreter"]
        script = Path(f"{python}-mount")
        script.write_text(f'#!/bin/sh\nmount {" ".join(map(str, options))} && exec {python} "$@"\n')
        script.chmod(0o755)
        wrapper = interpreter(Path(f"{python}+"), {}, script, ["unshare", "--mount"])
        self.hosts[name]["ansible_python_interpreter"] = wrapper

    def make_unwritable(self, name, path):
        """A file can then be neither written nor replaced, as if it were immutable. A folder takes no new file."""
        self.mount(name, "--bind", "--read-only", self.file(name, path), self.file(name, path))

    def share(self, path, owner):
        """Every other host mounts this host's folder."""
        for name in self.hosts:
            self.file(name, path).mkdir(parents=True, exist_ok=True)
        for name in self.hosts.keys() - {owner}:
            self.mount(name, "--bind", self.file(owner, path), self.file(name, path))

    def root(self, name):
        return self.folder / "roots" / name

    def file(self, name, path):
        return self.root(name) / path.lstrip("/")

    def seed(self, name, path, content):
        """Give a host a file of the site's own."""
        self.file(name, path).parent.mkdir(parents=True, exist_ok=True)
        self.file(name, path).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.file(name, path)

    def snapshot(self):
        files = (path for folder in (self.folder / "roots", self.facts) for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in files}

    def inventory(self):
        (self.folder / "inventory.json").write_text(json.dumps({"all": {"hosts": self.hosts}}))
        return self.folder / "inventory.json"

    def _command(self, playbook, variables):
        extra = json.dumps({f"gresgen_{name}": value for name, value in variables.items()}, default=str)
        return [self.programs / "ansible-playbook", "-i", self.inventory(), playbook, "-e", extra]

    def start(self, playbook, **variables):
        """Start a play that a test may kill(). It writes to plays.log."""
        with open(self.folder / "plays.log", "a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = self._command(playbook, variables)
            return subprocess.Popen(command, cwd=self.folder, env=self.environment, process_group=0, **streams)

    def play(self, *arguments, playbook="gresgen.gpu.site", status=0, **variables):
        """Keywords are role variables, less their gresgen_ prefix. `playbook` may be tasks, or a play.

        With `status=None` the play may end in any way.
        """
        if not isinstance(playbook, str):
            play = {"tasks": playbook} if isinstance(playbook, list) else playbook
            (self.folder / "play.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, **play}]))
            playbook = "play.yml"
        done = subprocess.run(
            [*self._command(playbook, variables), *arguments],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert status in (None, done.returncode), done.stdout
        assert "Traceback" not in done.stdout and "DEPRECATION" not in done.stdout.replace(NOT_OURS, ""), done.stdout
        return Outcome(done.returncode, done.stdout)
