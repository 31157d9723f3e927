"""The Slurm files that adopt reads, and the check that they are whole."""

import os
from collections.abc import Callable, Collection
from typing import NamedTuple

from gresgen.cluster.view import ClusterView, SlurmFiles
from gresgen.common.content import digest
from gresgen.common.ownership import is_ours
from gresgen.errors import GresgenError, printable
from gresgen.formats.sources import MAX_BYTES, Source
from gresgen.lint.findings import Findings
from gresgen.lint.rules import cluster, reading
from gresgen.normalize.model import Fleet
from gresgen.util.files import read_bytes

MAX_SHOWN = 10
# The rules under which Slurm starts, and a part of the files is unknown here.
_UNREAD = ("include-elsewhere", "line-ends")


class FilesToAdopt(NamedTuple):
    """One copy of the site's files, which several hosts may share."""

    # A host list for messages; empty for a folder on this machine.
    hosts: str
    folder: str
    # Where gresgen's nodes.conf would go.
    nodes_path: str
    # Gives the view of these nodes.
    view: Callable[[Fleet, Collection[str]], ClusterView]
    # The nodes whose slurmd reads this copy.
    nodes: Collection[str]
    # The SHA-256 of gres.conf and nodes.conf by path, for those that exist and that gresgen did not write.
    digests: dict[str, str]

    @property
    def gres_path(self) -> str:
        return os.path.join(self.folder, "gres.conf")


def files_in_folder(folder: str, nodes: Collection[str]) -> FilesToAdopt:
    """The files of a folder such as /etc/slurm, or of a copy of it."""
    gres, main, cgroup, nodes_path = (os.path.join(folder, f"{name}.conf") for name in SlurmFiles._fields)
    if not os.path.exists(main):
        raise GresgenError(printable(f"{main}: no such file. Adopt needs the folder with slurm.conf and gres.conf"))
    sources = [Source.read(path) if os.path.exists(path) else Source(path, "") for path in (gres, main, cgroup)]
    contents = {path: read_bytes(path, MAX_BYTES) for path in (gres, nodes_path) if os.path.isfile(path)}
    return FilesToAdopt(
        hosts="",
        folder=folder,
        nodes_path=nodes_path,
        view=lambda fleet, only: ClusterView(SlurmFiles(*sources), fleet, assume_confined=False, only=only),
        nodes=nodes,
        digests={path: digest(content) for path, content in contents.items() if not is_ours(content)},
    )


def check_is_whole(files: FilesToAdopt, view: ClusterView) -> list[str]:
    """Raise GresgenError if a part of the files could not be read, or Slurm would not start with them.

    Return a warning for each line that Slurm reads otherwise than it looks.
    """
    findings, where = Findings(), f"{files.hosts}: " if files.hosts else ""
    reading.check_line_ends(view.sources, findings)
    for problem in view.problems:
        findings.add(reading.RULES.by_id[problem.id], problem.place, problem.message)
    cluster.RULES.run(view, findings, view.newest_release)
    causes = [each.describe() for each in findings.listed() if each.rule.effect == "fatal" or each.rule.id in _UNREAD]
    if not causes and not view.slurm_conf.is_main_config:
        causes = [f"{os.path.join(files.folder, 'slurm.conf')}:1: it has no SlurmctldHost, so it is not the whole file"]
    if not causes and view.slurm_conf.value("maxnodecount") and view.gres_conf.common:
        place = view.gres_conf.lines[view.gres_conf.common[0]].place
        causes = [f"{place}: dynamic nodes read this line, and a fleet's gres.conf would lose it. Give it a NodeName="]
    if causes:
        said = [printable(where + cause) for cause in causes[:MAX_SHOWN]]
        raise GresgenError("\n".join(["Slurm's files cannot be adopted as they are, so nothing was written:", *said]))
    odd = [each for each in findings.listed() if each.rule.id == "odd-character"]
    return [printable(f"warning: {where}{each.describe()}") for each in odd[:MAX_SHOWN]]
