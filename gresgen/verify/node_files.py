"""What Slurm makes of a node's own files, which a job reads for us."""

import os
from collections.abc import Iterator, Mapping

from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.view import ClusterView, SlurmFiles
from gresgen.formats.openers import MemoryOpener
from gresgen.normalize.model import Fleet
from gresgen.verify.answers import FileAnswer
from gresgen.verify.controller import SlurmNode
from gresgen.verify.job import Job

# A configless slurmd writes its copies as it starts.
START_SLACK_SECONDS = 5


class NodeFiles(Mapping[str, str]):
    """The texts of the node's files by path. Each is fetched when it is first asked for."""

    def __init__(self, job: Job, node: SlurmNode) -> None:
        self._job, self._node = job, node
        self._files: dict[str, FileAnswer | None] = {}
        self._slurm_conf = os.path.normpath(job.ask(str | None, "slurm_conf") or "/etc/slurm/slurm.conf")
        self._gres_conf, self._cgroup_conf = (
            os.path.join(os.path.dirname(self._slurm_conf), name) for name in ("gres.conf", "cgroup.conf")
        )

    def __getitem__(self, path: str) -> str:
        if path not in self._files:
            self._files[path] = self._job.ask(FileAnswer | None, "file", path)
        if (file := self._files[path]) is None:
            raise KeyError(path)
        return file.text

    def __iter__(self) -> Iterator[str]:
        return (path for path, file in self._files.items() if file)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def view(self, fleet: Fleet | None = None) -> SlurmNodeView | None:
        """The node as its slurmd sees it; None if a job cannot read all the files."""
        if self._slurm_conf not in self or self._gres_conf not in self:
            return None
        opener = MemoryOpener(self, is_complete=True)
        cgroup = opener.read(self._cgroup_conf) if self._cgroup_conf in self else None
        files = SlurmFiles(opener.read(self._gres_conf), opener.read(self._slurm_conf), cgroup)
        cluster = ClusterView(files, fleet, opener=opener, slurm_version=self._node.version, only=[self._node.name])
        if not cluster.gres_conf.parsed_fully:
            return None
        return next((view for _, view, _ in cluster.node_classes()), None)

    def gres_conf_is_newer_than_slurmd(self) -> bool:
        file, started = self._files.get(self._gres_conf), self._node.number("SlurmdStartTime")
        return bool(file and started and file.modified > started + START_SLACK_SECONDS)
