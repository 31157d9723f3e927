"""Runs in the virtual machine: carry out the test's requests, a line of JSON each, from the virtio port."""

import base64
import glob
import json
import os
import pwd
import signal
import subprocess
import tempfile

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"


def run(command, user, stdin, timeout, env):
    account = pwd.getpwnam(user)
    env = {"PATH": PATH, "HOME": account.pw_dir, "USER": user, "LANG": "C.UTF-8", "NO_COLOR": "1", **env}
    identity = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []} if account.pw_uid else {}
    # Files and not pipes, so that what a command leaves running does not hold up the answer.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(base64.b64decode(stdin))
        given.seek(0)
        streams = {"stdin": given, "stdout": out, "stderr": err}
        try:
            child = subprocess.Popen(command, env=env, cwd=account.pw_dir, process_group=0, **streams, **identity)
            status = child.wait(timeout)
        except OSError as error:
            return 127, "", str(error)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()
            status = None
        return status, *(os.pread(file.fileno(), 1 << 24, 0).decode(errors="replace") for file in (out, err))


port = os.open(glob.glob("/dev/vport*")[0], os.O_RDWR)
with open(port, closefd=False) as requests, open(port, "w", closefd=False) as answers:
    print('"ready"', file=answers, flush=True)
    for line in requests:
        print(json.dumps(run(**json.loads(line))), file=answers, flush=True)
