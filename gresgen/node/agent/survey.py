"""Look at what is installed on a host. gresgen.protocol describes the result."""

import glob
import os
import re
from typing import Any, Callable, Dict, List, Optional, Tuple

from gresgen.common.content import digest, to_text
from gresgen.common.mig import PARTED_PROGRAM, PARTED_UNIT
from gresgen.common.order_scripts import is_our_prolog
from gresgen.common.ownership import is_ours
from gresgen.common.slurm_syntax import DEFAULT_TMP_FS
from gresgen.node.agent import kmod, loaded, permissions, spank, volatile_root
from gresgen.node.agent.file_reading import read_file
from gresgen.node.shared import slurm_host
from gresgen.node.shared.device_links import read_links
from gresgen.node.shared.order_variable import login_sets_pci_order, prolog_sets_pci_order
from gresgen.node.shared.slurm_reader import SlurmReader, values_of
from gresgen.node.shared.sysroot import Sysroot

# A larger text is sent only on request, so that a fleet's equal copies cross the wire once.
MAX_SENT_UNASKED = 4096
SLURM_FILES = ("slurm.conf", "gres.conf", "cgroup.conf", "topology.conf", "topology.yaml")


class _Files:
    """The states of the files that were looked at, and the texts that are small enough to send."""

    def __init__(self, root: str, unmarked_shapes: List[str]) -> None:
        self.root, self._shapes = root, unmarked_shapes
        self._booted = slurm_host.booted_at()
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
    for path in watch["managed"] + watch["marks"]:
        files.look_at(path, needs_text=False)
    for path in watch["with_text"] + [path for paths in merge_paths.values() for path in paths]:
        files.look_at(path, needs_text=True)
    return {
        **_survey_slurm(watch, sysroot, files),
        **volatile_root.survey(root, sysroot, watch["slurm_folder"]),
        "files": files.states,
        "texts": files.texts,
        "merge_paths": merge_paths,
        "programs_in_unfit_folders": [
            path for path in watch["programs"] if not permissions.suits_programs(root, os.path.dirname(path))
        ],
        "modprobe": kmod.survey(Sysroot(root or "/"), Sysroot(root or sysroot)),
        "links": {} if root else read_links(),
        "torque": _survey_torque(watch, sysroot, files),
        "has_mig_parted": _has_mig_parted(root),
    }


def _has_mig_parted(root: str) -> bool:
    units = (f"{root}/{folder}/systemd/system/{PARTED_UNIT}" for folder in ("etc", "usr/lib", "lib"))
    return any(map(os.path.isfile, units)) and any(slurm_host.find_programs(Sysroot(root or "/"), PARTED_PROGRAM))


def _survey_slurm(watch: Dict[str, Any], sysroot: str, files: _Files) -> Dict[str, Any]:
    root, host = files.root, Sysroot(files.root or "/")
    folders = (watch["slurm_folder"], slurm_host.CONFIGLESS_CACHE)
    paths: List[str] = []
    lines: List[str] = []
    for folder in folders:
        texts, own_lines = _read_slurm_files(watch, folder, lambda path: files.look_at(path, needs_text=True))
        paths += texts
        lines += own_lines
    named = values_of(lines, "taskprolog")
    for path in filter(is_our_prolog, named):
        files.look_at(path, needs_text=False)
    return {
        "slurm_paths": {path: os.path.realpath(root + path) for path in paths},
        "prologs_that_set_order": [path for path in named if prolog_sets_pci_order(host, path)],
        "unusable_prologs": [
            path for path in named + watch["chained_prologs"] if not permissions.users_can_run(root, path)
        ],
        "spank_plugins": spank.plugins(root, folders, values_of(lines, "plugstackconfig")),
        "tmp_disk_mib": _sizes_mib(root, [DEFAULT_TMP_FS, *values_of(lines, "tmpfs")]),
        "login_sets_order": login_sets_pci_order(host),
        "has_slurm_client": any(slurm_host.find_programs(host, "sinfo")),
        "has_slurmd": any(slurm_host.find_programs(host, "slurmd")),
        "runs_slurmd": _has_pid_file(root, "slurmd") or os.path.lexists(root + slurm_host.SLURMD_IS_ENABLED),
        "runs_slurmctld": _has_pid_file(root, "slurmctld"),
        "slurmd": loaded.survey(root, sysroot, paths, lambda path: files.look_at(path, needs_text=True)),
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

    texts, _ = _read_slurm_files(watch, watch["slurm_folder"], read)
    return texts


def _read_slurm_files(
    watch: Dict[str, Any], folder: str, read: Callable[[str], Optional[str]]
) -> Tuple[Dict[str, Optional[str]], List[str]]:
    """The texts and the lines of a folder's Slurm files, and of all that they include. A missing file has None."""
    reader = SlurmReader(folder, lambda path: read(path) if os.path.isfile(watch["root"] + path) else None)
    lines = reader.lines_of_any_release([*SLURM_FILES, watch["nodes_conf"]])
    return reader.texts, lines


def _sizes_mib(root: str, folders: List[str]) -> Dict[str, int]:
    """The size of each folder's file system. slurmd reports 0 for a folder that it cannot find."""
    sizes = {}
    for folder in folders:
        try:
            status = os.statvfs(root + folder)
            sizes[folder] = status.f_blocks * status.f_frsize >> 20
        except (OSError, ValueError):
            sizes[folder] = 0
    return sizes


def _has_pid_file(root: str, daemon: str) -> bool:
    return any(os.path.exists(root + path) for path in slurm_host.pid_files(daemon))
