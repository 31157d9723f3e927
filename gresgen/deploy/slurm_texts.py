"""The gres.conf and nodes.conf that a play installs: our lines, fitted to what the cluster already has."""

from collections.abc import Collection

from gresgen.deploy.kept_lines import kept_gres_lines, kept_node_lines
from gresgen.deploy.slurm_copies import SlurmCopy
from gresgen.targets import slurm
from gresgen.targets.rendering import Rendering


class SlurmTexts:
    """Nodes in `left_out` get no lines from us. All that we do not write for keep theirs, except the `removed` ones."""

    def __init__(
        self, rendering: Rendering, reference: SlurmCopy, left_out: Collection[str], removed: Collection[str]
    ) -> None:
        self._rendering, self._reference = rendering, reference
        classes = slurm.slurm_classes(rendering.fleet, left_out)
        self.managed = {name for names in classes.values() for name in names}
        self._replaced = self.managed.union(removed)
        self._our_gres_conf = slurm.gres_conf(rendering, classes)
        self._gres_confs: dict[SlurmCopy, str] = {}
        # A second line for a node would make the daemons exit.
        defined_elsewhere = reference.site_nodes if reference.includes_nodes_conf else set()
        self._with_node_line = slurm.slurm_classes(rendering.fleet, defined_elsewhere.union(left_out))
        sites = (names for hardware, names in classes.items() if hardware.settings.slurm.node_lines == "site")
        rewritten = self._replaced.difference(*sites) | defined_elsewhere
        self._kept_node_lines = kept_node_lines(reference.nodes_conf_lines, rewritten)
        self._nodes_confs: dict[str | None, str] = {}
        # The path that nodes.conf gives as TaskProlog, once that is decided.
        self.task_prolog: str | None = None

    def gres_conf(self, copy: SlurmCopy) -> str:
        """Each copy keeps its own lines for other nodes, since a site may have another gres.conf on each host."""
        if copy.gres_path not in copy.texts:
            copy = self._reference
        if copy not in self._gres_confs:
            self._gres_confs[copy] = self._our_gres_conf + kept_gres_lines(copy.installed, self._replaced)
        return self._gres_confs[copy]

    def nodes_conf(self, task_prolog: str | None) -> str:
        if task_prolog not in self._nodes_confs:
            ours = slurm.nodes_conf(
                self._rendering,
                self._with_node_line,
                more_gres_types=self._gres_types_of_others(),
                task_prolog=task_prolog,
                site_sets_memory="realmemory" in self._reference.inherited_parameters,
            )
            self._nodes_confs[task_prolog] = ours + self._kept_node_lines
        return self._nodes_confs[task_prolog]

    def for_copy(self, copy: SlurmCopy) -> dict[str, str]:
        """The new texts by their paths in this copy."""
        texts = {copy.gres_path: self.gres_conf(copy)}
        return texts | {copy.nodes_path: self.nodes_conf(self.task_prolog)} if copy.nodes_path else texts

    def _gres_types_of_others(self) -> set[str]:
        """The GRES in use on lines that are not ours. Our GresTypes= may replace the site's, and must cover them."""
        reference, view = self._reference, self._reference.installed
        ours = self._replaced - reference.site_nodes if reference.includes_nodes_conf else self._replaced
        lines = (line for line in view.slurm_conf.node_lines if not ours.issuperset(line.names))
        return {request.name for line in lines for request in line.spec.requests}.intersection(view.gres_types)
