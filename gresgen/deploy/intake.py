"""Which of a run's fresh facts the fleet takes in, and what that changes."""

from collections.abc import Collection
from typing import Any

from gresgen.deploy.node_lines import changed_nodes, gres_by_node
from gresgen.deploy.spool import Report
from gresgen.errors import GresgenError
from gresgen.facts import baseline
from gresgen.facts.schema import Facts
from gresgen.render import render, render_unchecked
from gresgen.settings.site import Site
from gresgen.targets import slurm
from gresgen.targets.rendering import NodeRenderError, Rendering
from gresgen.util import hostlist

NOT_SERVED = (
    "its Slurm lines change, and no host of this run gets gres.conf, so Slurm would go on with the old ones. "
    "Run the play on the Slurm controller too"
)


class Intake:
    """With `served` false, the new gres.conf would reach nobody, as when a configless node is played alone."""

    def __init__(self, stored: dict[str, Facts], site: Site, only: str | None, served: bool) -> None:
        self.stored, self.site, self.only, self.served = stored, site, only, served
        self.taken: dict[str, Facts] = {}
        # Why each of the others keeps its stored facts.
        self.held: dict[str, str] = {}
        # What the taken facts change: the nodes whose GRES differ, and the hosts whose files do.
        self.changed_gres: set[str] = set()
        self.outdated: set[str] = set()

    def judge(self, reports: list[Report], accepted: Collection[str]) -> None:
        for report in reports:
            node = report.node
            try:
                verdict = baseline.evaluate(self.stored.get(node), report.facts(), node in accepted)
            except GresgenError as error:
                self.held[node] = str(error)
                continue
            if verdict.faults:
                self.held[node] = verdict.report(node, f"-e gresgen_accept={node}")
            elif verdict.facts and verdict.changed:
                self.taken[node] = verdict.facts

    def render(self) -> Rendering:
        """A node whose fresh facts cannot be rendered is held back, so that it does not stop the fleet."""
        while True:
            try:
                rendering = render((self.stored | self.taken).values(), self.site, self.only)
                self._compare(rendering)
                if self.changed_gres and not self.served:
                    raise NodeRenderError(self.changed_gres, NOT_SERVED)
                return rendering
            except NodeRenderError as refusal:
                if refusal.nodes.isdisjoint(self.taken):
                    raise
                for node in refusal.nodes.intersection(self.taken):
                    del self.taken[node]
                    self.held[node] = f"{node}: {refusal.cause}. So its new facts were not stored."

    def _compare(self, rendering: Rendering) -> None:
        self.changed_gres, self.outdated = set(), set()
        try:
            before = (
                render_unchecked(self.stored.values(), self.site, self.only).files if self.taken and self.stored else []
            )
        except NodeRenderError:
            # The fresh facts mend stored ones that gave no files.
            return
        texts = {file.path: file.text for file in before}
        for file in rendering.files:
            if file.place and texts.get(file.path, file.text) != file.text:
                self.outdated.update(file.nodes)
                if file.place in slurm.PLACES:
                    self.changed_gres |= changed_nodes(gres_by_node(texts[file.path]), gres_by_node(file.text))


def accepted_nodes(accept: Any) -> set[str]:
    listed = accept if isinstance(accept, list) else [accept or ""]
    if not all(isinstance(entry, str) for entry in listed):
        raise GresgenError("gresgen_accept: name the nodes whose change you accept, such as gpu[01-02]")
    try:
        return set(hostlist.expand(",".join(listed)))
    except hostlist.HostlistError as error:
        raise GresgenError(f"gresgen_accept: {error}") from error
