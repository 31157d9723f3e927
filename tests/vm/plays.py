"""Real ansible-playbook on the virtual machine, with no gresgen_root."""

import contextlib
import json
import socketserver
import sys
import threading

from tests.plays.harness import Cluster
from tests.vm.machine import USER
from tests.vm.slurm import STOP

# Ansible takes this for the host's Python. It hands the piped program to the test, which runs it in the guest.
PYTHON = """\
#!{python}
import json, socket, sys
with socket.socket(socket.AF_UNIX) as test:
    test.connect({path!r})
    test.sendall(sys.stdin.buffer.read())
    test.shutdown(socket.SHUT_WR)
    output, errors = json.load(test.makefile())
sys.stdout.write(output)
sys.stderr.write(errors)
"""


@contextlib.contextmanager
def under_ansible(vm, folder, before_reply=lambda program: None):
    class InGuest(socketserver.StreamRequestHandler):
        def handle(self):
            program = self.rfile.read()
            done = vm.run("python3", "-I", "-S", "-", input=program, check=False)
            before_reply(program)
            with contextlib.suppress(BrokenPipeError):
                self.wfile.write(json.dumps([done.stdout, done.stderr]).encode())

    cluster, python = Cluster(folder), folder / "python"
    python.write_text(PYTHON.format(python=sys.executable, path=str(folder / "s")))
    python.chmod(0o755)
    cluster.hosts["gpu01"] = {
        "ansible_connection": "local",
        "ansible_python_interpreter": str(python),
        "ansible_become": False,
        # Ansible would run that script outside the guest.
        "gresgen_rebuild_initramfs": False,
    }
    with socketserver.UnixStreamServer(str(folder / "s"), InGuest) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield cluster
        finally:
            server.shutdown()
            vm.sh(f"{STOP}rm -rf /etc/gresgen/* /etc/slurm/*.before-gresgen /home/{USER}/* /usr/local/bin/gresgen-bind")
