"""The Slurm files that the hosts have. Hosts with equal files share one copy, so each is judged once."""

import functools
import os
from collections.abc import Collection, Mapping

from gresgen.cluster.slurm_conf import NodeLine
from gresgen.cluster.view import ClusterView, SlurmFiles
from gresgen.common.content import to_bytes, to_text
from gresgen.common.ownership import is_ours
from gresgen.deploy.run_state import HostReport, Inspection, RunState
from gresgen.formats.openers import MemoryOpener
from gresgen.formats.sources import Source
from gresgen.node.shared.slurm_host import CONFIGLESS_CACHE
from gresgen.normalize.model import Fleet
from gresgen.targets import slurm
from gresgen.targets.rendering import Rendering

# A node line that stands in for nodes.conf, to learn whether that is included and what it inherits there.
_PLACEHOLDER = "gresgen-placeholder"


class SlurmCopy:
    """One set of files, by path. `nodes_path` is None where the role does not install nodes.conf.

    `links` gives, for each other path that leads to gres.conf or nodes.conf, the path that it leads to.
    """

    def __init__(self, folder: str, nodes_path: str | None, texts: dict[str, str], links: dict[str, str]) -> None:
        self.folder, self.nodes_path, self.texts, self._links = folder, nodes_path, texts, links
        self.gres_path = f"{folder}/gres.conf"
        self.has_slurm_conf = f"{folder}/slurm.conf" in texts
        self.hosts: list[HostReport] = []
        self._views_without_facts: dict[frozenset[tuple[str, str]], ClusterView] = {}

    def is_foreign(self, path: str | None) -> bool:
        """Whether there is such a file, and gresgen did not write it."""
        return path in self.texts and not is_ours(to_bytes(self.texts[path or ""][:1024]))

    @functools.cached_property
    def is_ours(self) -> bool:
        return (
            self.gres_path in self.texts
            and not self.is_foreign(self.gres_path)
            and not self.is_foreign(self.nodes_path)
        )

    def with_texts(self, changed: Mapping[str, str | None]) -> "SlurmCopy":
        """These files with some of them changed, added or, where the text is None, gone."""
        changed = {**changed, **{path: changed[target] for path, target in self._links.items() if target in changed}}
        texts = {path: text for path, text in {**self.texts, **changed}.items() if text is not None}
        return SlurmCopy(self.folder, self.nodes_path, texts, self._links)

    def view(
        self, fleet: Fleet | None, replaced: Mapping[str, str] | None = None, only: Collection[str] | None = None
    ) -> ClusterView:
        """What Slurm makes of these files, with the `replaced` ones in their place."""
        changed = {path: text for path, text in (replaced or {}).items() if self.texts.get(path) != text}
        if fleet or only is not None:
            return self._read(fleet, changed, only)
        # A plan asks for these several times.
        key = frozenset(changed.items())
        if key not in self._views_without_facts:
            self._views_without_facts[key] = self._read(None, changed, None)
        return self._views_without_facts[key]

    def _read(self, fleet: Fleet | None, changed: dict[str, str], only: Collection[str] | None) -> ClusterView:
        texts = self.texts | changed
        texts |= {path: texts[target] for path, target in self._links.items() if target in texts}
        opener = MemoryOpener(texts, is_complete=True)
        paths = (self.gres_path, f"{self.folder}/slurm.conf", f"{self.folder}/cgroup.conf", self.nodes_path)
        gres, main, cgroup, nodes = (opener.read(path) if path and path in texts else None for path in paths)
        if main:
            # Beside a slurm.conf, a missing file says that nothing is set.
            gres, cgroup = gres or Source(paths[0], ""), cgroup or Source(paths[2], "")
        return ClusterView(
            SlurmFiles(gres, main, cgroup, nodes), fleet, opener=opener, assume_confined=False, only=only
        )

    @property
    def installed(self) -> ClusterView:
        """The files as they are, without facts."""
        return self.view(None)

    @functools.cached_property
    def nodes_conf_lines(self) -> list[NodeLine]:
        """The lines of nodes.conf itself, without the defaults that slurm.conf gives them."""
        if self.nodes_path not in self.texts:
            return []
        opener = MemoryOpener(self.texts)
        return ClusterView(SlurmFiles(nodes=opener.read(self.nodes_path or "")), opener=opener).slurm_conf.node_lines

    @functools.cached_property
    def _without_nodes_conf(self) -> ClusterView:
        return self.view(None, {self.nodes_path: f"NodeName={_PLACEHOLDER}\n"} if self.nodes_path else None)

    @property
    def includes_nodes_conf(self) -> bool:
        return self.has_slurm_conf and _PLACEHOLDER in self._without_nodes_conf.slurm_conf.line_of

    @property
    def inherited_parameters(self) -> dict[str, str]:
        """What slurm.conf's NodeName=DEFAULT lines give to the lines of nodes.conf."""
        conf = self._without_nodes_conf.slurm_conf
        return conf.node_lines[conf.line_of[_PLACEHOLDER]].spec.pairs if self.includes_nodes_conf else {}

    @functools.cached_property
    def site_nodes(self) -> set[str]:
        """The nodes whose lines stand outside nodes.conf."""
        return self._without_nodes_conf.slurm_conf.line_of.keys() - {_PLACEHOLDER}


class SlurmCopies:
    """Makes the copies, and shares one among the hosts that have the same files."""

    def __init__(self, state: RunState, has_nodes_conf: bool = True) -> None:
        """Without `has_nodes_conf` the site keeps its node lines, and a nodes.conf is one more file of the site's."""
        self._state, self._has_nodes_conf = state, has_nodes_conf
        self._known: dict[object, SlurmCopy] = {}

    def in_own_folder(self, inspection: Inspection) -> SlurmCopy:
        paths = inspection.paths
        return self._copy(inspection, paths.slurm_folder, paths.path(slurm.NODES_CONF))

    def from_controller(self, inspection: Inspection) -> SlurmCopy | None:
        """The files that a configless slurmd last got from the controller, if this host has any."""
        if f"{CONFIGLESS_CACHE}/slurm.conf" not in inspection.before.files:
            return None
        return self._copy(inspection, CONFIGLESS_CACHE, f"{CONFIGLESS_CACHE}/nodes.conf")

    def _copy(self, inspection: Inspection, folder: str, nodes_path: str | None) -> SlurmCopy:
        survey, nodes_path = inspection.before, nodes_path if self._has_nodes_conf else None
        in_cache = folder == CONFIGLESS_CACHE
        real = {path: to for path, to in survey.slurm_paths.items() if path.startswith(CONFIGLESS_CACHE) == in_cache}
        digests = {path: survey.files[path].digest for path in sorted(real) if path in survey.files}
        ours = {real[path]: path for path in (f"{folder}/gres.conf", nodes_path) if path and path in real}
        links = {path: ours[to] for path, to in sorted(real.items()) if ours.get(to, path) != path}
        key = (folder, nodes_path, *digests.items(), *links.items())
        if key not in self._known:
            texts = {path: self._state.text(digest) for path, digest in digests.items()}
            self._known[key] = SlurmCopy(folder, nodes_path, texts, links)
        return self._known[key]


def copy_in_output_folder(dest: str, has_nodes_conf: bool) -> SlurmCopy:
    """The Slurm files of an earlier render, which another role may be installing."""
    folder = os.path.abspath(os.path.join(dest, "slurm"))
    texts = {}
    for path in filter(os.path.isfile, (f"{folder}/{place.name}" for place in slurm.PLACES)):
        with open(path, "rb") as file:
            texts[path] = to_text(file.read())
    return SlurmCopy(folder, f"{folder}/nodes.conf" if has_nodes_conf else None, texts, {})


def copy_from_rendering(rendering: Rendering) -> SlurmCopy:
    texts = {f"/etc/{file.path}": file.text for file in rendering.files if file.place in slurm.PLACES}
    return SlurmCopy("/etc/slurm", "/etc/slurm/nodes.conf" if rendering.fleet.site.has_nodes_conf else None, texts, {})
