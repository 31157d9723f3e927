"""Render one node under some settings, and compare what Slurm makes of that with what it has today."""

from typing import NamedTuple

from gresgen.cluster.binding import binding_of
from gresgen.cluster.node import SlurmNodeView
from gresgen.errors import GresgenError
from gresgen.formats.slurm_node_line import format_parameters
from gresgen.normalize.fleet import normalize
from gresgen.plan.compare import node_changes
from gresgen.plan.job_order import is_mended_by_prolog
from gresgen.plan.kinds import Change, ChangeKind
from gresgen.plan.node_class import NodeClass, errors_of
from gresgen.plan.one_node import offer_of, view_of_lines
from gresgen.settings.site import Site
from gresgen.targets.rendering import NodeRenderError
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.layout import Layout
from gresgen.targets.slurm.node_lines import node_lines


class Trial(NamedTuple):
    changes: tuple[Change, ...] = ()
    # Why the settings give no files that work; empty if they do.
    failure: str = ""
    # The Gres= that the site's node line needs, if it needs another.
    new_gres: str | None = None
    warnings: tuple[str, ...] = ()
    loses_cores: bool = False
    # Whether the new lines are right only once jobs get CUDA_DEVICE_ORDER.
    needs_prolog: bool = False

    @property
    def losses(self) -> list[Change]:
        """The changes other than the binding, and than gains that take nothing."""
        return [
            change
            for change in self.changes
            if change.needs_consent or change.kind in (ChangeKind.TYPES, ChangeKind.GRES)
        ]

    @property
    def keeps_all(self) -> bool:
        return not self.failure and not self.losses


def keeps_own_lines(nodes: NodeClass, site: Site) -> bool:
    """Whether the site's lines stay: they are right, and the settings ask for nothing that they lack."""
    slurm = site.for_node(nodes.facts.node).slurm
    if not slurm.keep_right_lines or slurm.node_lines != "site" or slurm.device_paths == "stable":
        return False
    # An edit of Gres= that adopt asked for may make the lines right, and it still needs its drain.
    if slurm.gres_before_adopt or errors_of(nodes.node) or not binding_of(nodes.node).is_complete:
        return False
    trial = try_settings(nodes, site)
    unasked = (ChangeKind.NUMBERING, ChangeKind.AFFINITY, ChangeKind.PLACEMENT)
    return not trial.failure and all(change.kind in unasked for change in trial.changes)


def try_settings(nodes: NodeClass, site: Site, with_our_line: bool = False) -> Trial:
    """The node has the site's node line, patched if need be, unless `with_our_line`."""
    name = nodes.facts.node
    fleet = normalize([nodes.facts], site, nodes.releases, is_partial=True, as_declared=True)
    try:
        layout = lay_out_fleet(fleet)[fleet.nodes[name].hardware]
        new_gres = None if with_our_line else _gres_to_fit(nodes, layout)
        line = format_parameters(nodes.parameters | ({"gres": new_gres} if new_gres else {}))
        if with_our_line:
            line = node_lines(fleet, fleet.classes, site_sets_memory=False)[0][1]
    except GresgenError as error:
        return Trial(failure=error.cause if isinstance(error, NodeRenderError) else str(error))
    after = view_of_lines(fleet, layout.gres_lines, line, like=nodes.node)
    found = errors_of(after)
    errors = [error for error in found if not is_mended_by_prolog(error)]
    return Trial(
        changes=node_changes(offer_of(nodes.node), offer_of(after)),
        failure=f"{errors[0].message}. {errors[0].rule.reason}".removesuffix(".") if errors else "",
        needs_prolog=errors != found,
        new_gres=new_gres,
        warnings=layout.warnings,
        loses_cores=_binds_cores(nodes.node) and not _binds_cores(after),
    )


def _gres_to_fit(nodes: NodeClass, layout: Layout) -> str | None:
    """Static lines are taken in the order and the numbers of Gres=, so there its GPU entries must be the layout's."""
    if layout.gres_lines[0] != "AutoDetect=off":
        return None
    amounts: dict[str | None, int] = {}
    for request in nodes.node.requests["gpu"]:
        amounts[request.type] = amounts.get(request.type, 0) + request.amount
    theirs = [f"gpu:{name}:{count}" if name else f"gpu:{count}" for name, count in amounts.items() if count]
    ours = [entry for entry in layout.gres if entry.startswith("gpu:")]
    others = [entry for entry in nodes.parameters["gres"].split(",") if entry.partition(":")[0] != "gpu"]
    return None if ours == theirs else ",".join(ours + others)


def _binds_cores(node: SlurmNodeView) -> bool:
    return bool(node.topology) and any(
        gpu.cores and node.topology and gpu.cores.bit_count() < node.topology.cores for gpu in node.gpus
    )
