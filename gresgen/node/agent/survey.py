"""Look at what is installed on a host. gresgen.deploy.protocol describes the result."""

import glob
import os
import re
import time
from typing import Any, Callable, Dict, List, Optional

from gresgen.common.content import digest, to_bytes, to_text
from gresgen.common.order_scripts import sets_pci_order
from gresgen.common.ownership import is_ours
from gresgen.node.agent import kmod, spank
from gresgen.node.agent.file_reading import read_file
from gresgen.node.boot import devices
from gresgen.node.probe.slurm import pid_files
from gresgen.node.shared.sysroot import Sysroot

# A larger text is sent only on request, so that a fleet's equal copies cross the wire once.
MAX_SENT_UNASKED = 4096
MAX_SLURM_FILES = 2000
# Where a configless slurmd keeps what the controller sent it.
CONFIGLESS_CACHE = "/run/slurm/conf"
PROGRAM_FOLDERS = ("/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin", "/opt/slurm/bin", "/opt/slurm/sbin")
SLURMD_IS_ENABLED = "/etc/systemd/system/multi-user.target.wants/slurmd.service"
CLOCK_BOOTTIME = 7

# These only find the files to send. The controller reads them with Slurm's full syntax.
_INCLUDE = re.compile(r"(?im)^include[ \t]+([^\s#]+)")
_CLUSTER_NAME = re.compile(r'(?im)^[ \t]*ClusterName[ \t]*=[ \t]*"?([\w.-]+)')
_TASK_PROLOG = re.compile(r'(?im)^[ \t]*TaskProlog[ \t]*=[ \t]*"?(/[^\s"#]+)')


class _Files:
    """The states of the files that were looked at, and the texts that are small enough to send."""

    def __init__(self, root: str, unmarked_shapes: List[str]) -> None:
        self.root, self._shapes = root, unmarked_shapes
        self._booted = time.time() - time.clock_gettime(CLOCK_BOOTTIME)
        self.states: Dict[str, Dict[str, Any]] = {}
        self.texts: List[str] = []

    def look_at(self, path: str, needs_text: bool) -> Optional[str]:
        """Note a file's state. Return its text, if that is needed and the file exists."""
        content = read_file(self.root + path)
        if content is None:
            return None
        status = os.stat(self.root + path)
        self.states[path] = {
            "digest": digest(content),
            "ours": is_ours(content, self._shapes),
            "mode": status.st_mode & 0o7777,
            "since_boot": status.st_mtime > self._booted,
            "needs_text": needs_text,
        }
        text = to_text(content) if needs_text else None
        if text is not None and len(content) <= MAX_SENT_UNASKED:
            self.texts.append(text)
        return text


def survey(watch: Dict[str, Any], sysroot: str) -> Dict[str, Any]:
    root = watch["root"]
    files = _Files(root, watch["unmarked_shapes"])
    merge_paths = {pattern: paths_named(root, pattern) for pattern in watch["merged"]}
    for path in watch["managed"]:
        files.look_at(path, needs_text=False)
    for path in watch["with_text"] + [path for paths in merge_paths.values() for path in paths]:
        files.look_at(path, needs_text=True)
    slurm_texts: Dict[str, Optional[str]] = {}
    slurm_folders = (watch["slurm_folder"], CONFIGLESS_CACHE)
    for folder in slurm_folders:
        slurm_texts.update(_read_slurm_files(root, lambda path: files.look_at(path, True), folder, watch["nodes_conf"]))
    slurm_text = "\n".join(filter(None, slurm_texts.values()))
    return {
        "files": files.states,
        "texts": files.texts,
        "merge_paths": merge_paths,
        "slurm_paths": {path: os.path.realpath(root + path) for path in slurm_texts},
        "prologs_that_set_order": _prologs_that_set_order(root, slurm_text),
        "spank_plugins": spank.plugins(root, slurm_folders, slurm_text),
        "login_sets_order": _login_sets_order(Sysroot(root or "/")),
        "has_slurm_client": _has_program(root, "sinfo"),
        "has_slurmd": _has_program(root, "slurmd"),
        "runs_slurmd": _has_pid_file(root, "slurmd") or os.path.lexists(root + SLURMD_IS_ENABLED),
        "runs_slurmctld": _has_pid_file(root, "slurmctld"),
        "root_is_in_memory": not root and _root_is_in_memory(),
        "modprobe": kmod.survey(Sysroot(root or "/"), Sysroot(root or sysroot)),
        "links": {} if root else devices.read_links(),
        "torque": _survey_torque(watch, sysroot, files),
    }


def _survey_torque(watch: Dict[str, Any], sysroot: str, files: _Files) -> Optional[Dict[str, Any]]:
    # A play without the target takes its scripts away, which matters to running jobs too.
    if not watch["torque"]["is_target"] and files.states.keys().isdisjoint(watch["torque"]["scripts"]):
        return None
    from gresgen.node.agent import torque_jobs

    return torque_jobs.survey(watch, sysroot)


def read_texts(root: str, paths: List[str]) -> List[str]:
    return [to_text(read_file(root + path) or b"") for path in paths]


def paths_named(root: str, pattern: str) -> List[str]:
    """The paths that a pattern names, in folders that exist. A * is an LSF cluster's name, not a backup's ending."""
    form = re.escape(pattern).replace(r"\*", r"[\w-]+")
    paths = [path[len(root) :] for path in glob.glob(glob.escape(root) + pattern)] if "*" in pattern else [pattern]
    return sorted(path for path in paths if re.fullmatch(form, path) and os.path.isdir(os.path.dirname(root + path)))


def slurm_texts_after(watch: Dict[str, Any], changed: Dict[str, Optional[str]]) -> Dict[str, Optional[str]]:
    """The Slurm files that the host would read once these files have changed."""
    root = watch["root"]

    def read(path: str) -> Optional[str]:
        return changed[path] if path in changed else read_texts(root, [path])[0]

    return _read_slurm_files(root, read, watch["slurm_folder"], watch["nodes_conf"])


def _read_slurm_files(
    root: str, read: Callable[[str], Optional[str]], folder: str, nodes_conf: str
) -> Dict[str, Optional[str]]:
    """Read a folder's Slurm files and all that they include. None stands for a file that is missing."""
    texts: Dict[str, Optional[str]] = {}
    names = ("topology.yaml", "topology.conf", "cgroup.conf", "gres.conf", "slurm.conf")
    pending = [nodes_conf, *(f"{folder}/{name}" for name in names)]
    cluster_name = "%c"
    while pending and len(texts) < MAX_SLURM_FILES:
        path = os.path.normpath(pending.pop())
        if path in texts:
            continue
        text = texts[path] = read(path) if os.path.isfile(root + path) else None
        for name in _CLUSTER_NAME.findall(text or ""):
            cluster_name = name.lower()
        # Some releases look beside the including file, and some beside the first.
        for name in _INCLUDE.findall(text or ""):
            pending += [
                os.path.join(each, name.replace("%c", cluster_name)) for each in (folder, os.path.dirname(path))
            ]
    return texts


def _prologs_that_set_order(root: str, slurm_text: str) -> List[str]:
    paths = [path for path in _TASK_PROLOG.findall(slurm_text) if os.path.isfile(root + path)]
    return [path for path in paths if sets_pci_order(to_text(read_file(root + path) or b""))]


def _login_sets_order(files: Sysroot) -> bool:
    # /etc/profile runs only what *.sh matches.
    scripts = [name for name in files.names("/etc/profile.d") if name.endswith(".sh") and not name.startswith(".")]
    paths = ["/etc/environment", *(f"/etc/profile.d/{name}" for name in scripts)]
    texts = (files.text(path) or "" for path in paths)
    return any(sets_pci_order(text) and not is_ours(to_bytes(text)) for text in texts)


def _has_program(root: str, name: str) -> bool:
    folders = list(PROGRAM_FOLDERS) if root else [*PROGRAM_FOLDERS, *os.get_exec_path()]
    # A client in PATH may have its daemons in an sbin beside it.
    folders += [os.path.join(os.path.dirname(folder), "sbin") for folder in folders]
    return any(os.path.exists(f"{root}{folder}/{name}") for folder in folders)


def _has_pid_file(root: str, daemon: str) -> bool:
    return any(os.path.exists(root + path) for path in pid_files(daemon))


def _root_is_in_memory() -> bool:
    """Whether what is installed now is gone after the next boot, as on a stateless node."""
    mounts = (line.split() for line in (Sysroot().text("/proc/mounts") or "").splitlines())
    kinds = [fields[2] for fields in mounts if fields[1] == "/"]
    return kinds[-1:] in (["tmpfs"], ["rootfs"], ["ramfs"])
