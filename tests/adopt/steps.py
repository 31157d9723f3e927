"""The steps of an admin who adopts a site, in this process."""

import functools
import re
import subprocess
import tempfile

from gresgen.deploy import steps
from tests.deploy import runs
from tests.working_cluster.site import CONTROLLER


def adopt(site, limit=None, *, check=False, move_node_lines=False):
    """The result of the adopt playbook. The settings go to gresgen.yml in the site's folder."""
    hosts = limit.split(",") if limit else list(site.hosts)
    options = {"settings": str(site.folder / "gresgen.yml"), "facts_dir": str(site.facts)}
    options |= {"slurm_version": site.version, "move_node_lines": move_node_lines}
    with tempfile.TemporaryDirectory() as scratch:
        state = steps.RunState(scratch)
        runs.collect(site, state, runs.Run(), hosts, options["settings"])
        return steps.adopt_site(state, options, steps.PlayHosts.around(hosts, hosts, hosts, list(site.hosts)), check)


def install(site, limit=None, **options):
    return runs.play(site, limit, settings=str(site.folder / "gresgen.yml"), **options)


def patches_in(text):
    """Each command that adopt printed, as an admin would paste it."""
    return re.findall(r"^(?:patch|sed) .*<<'END'.*\n(?s:.*?)^END$", text, re.MULTILINE)


def paste(patch, *more_options, folder_for=lambda folder: folder):
    """Run such a command in a shell."""
    script = re.sub(
        r" -d (\S+)", lambda match: " ".join([" -d", str(folder_for(match[1])), *more_options]), patch, count=1
    )
    done = subprocess.run(["sh"], input=f"{script}\n".encode(), capture_output=True)
    assert done.returncode == 0 and b"offset" not in done.stdout, done.stdout + done.stderr


def prolog_line_in(text):
    """The line that the advice wants in slurm.conf for nodes with mixed models; empty if it wants none."""
    return "".join(f"{line}\n" for line in re.findall(r"every copy of slurm.conf: `(TaskProlog=\S+)`", text)[:1])


def edit_slurm_conf(site, edit):
    for host in site.hosts:
        if (path := site.file(host, "/etc/slurm/slurm.conf")).exists():
            path.write_bytes(edit(path.read_bytes().decode()).encode())


def apply_patch(site, patch, *more_options):
    """Run the real `patch` on every copy of the site's files. A configless node has none, though it has the folder."""
    for host in [CONTROLLER] if site.configless else site.machines:
        paste(patch, *more_options, folder_for=functools.partial(site.file, host))
