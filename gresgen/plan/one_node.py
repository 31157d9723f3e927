"""The state of one node under lines that no host has yet, as adopt's trial and drift's advice compare it."""

from collections.abc import Iterable

from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.offer import NodeOffer, class_offer
from gresgen.cluster.view import ClusterView, OrderSources, SlurmFiles
from gresgen.formats.slurm import Statement
from gresgen.formats.slurm_node_line import format_parameters
from gresgen.formats.sources import Source
from gresgen.normalize.model import Fleet
from gresgen.plan.compare import node_changes
from gresgen.plan.kinds import Change
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.node_lines import node_lines


def view_of_lines(
    fleet: Fleet, gres_lines: Iterable[str], node_line: str, like: SlurmNodeView | None = None
) -> SlurmNodeView:
    """What Slurm makes of these lines for the fleet's only node, in the cluster that `like` is a part of."""
    (name,) = fleet.nodes
    gres, nodes = "".join(f"NodeName={name} {text}\n" for text in gres_lines), f"NodeName={name} {node_line}\n"
    files = SlurmFiles(Source("gres.conf", gres), nodes=Source("nodes.conf", nodes))
    if like:
        conf = like.slurm_conf
        main, cgroup = _text_of(conf.settings.values()) + nodes, _text_of((conf.cgroup or {}).values())
        files = SlurmFiles(files.gres, Source("slurm.conf", main), Source("cgroup.conf", cgroup))
    in_pci_order = bool(like and like.environment.in_pci_order)
    sources = OrderSources(login_sets_order=in_pci_order, prolog_sets_order=lambda node, path: in_pci_order)
    _, node, _ = next(
        ClusterView(files, fleet, assume_confined=False, only=[name], order_sources=sources).node_classes()
    )
    return node


def changes_between(old: Fleet, new: Fleet) -> tuple[Change, ...]:
    """What changes if the lines that `old` gives its only node make way for those of `new`, on the new hardware."""

    def offer_under(fleet: Fleet) -> NodeOffer | None:
        for layout in lay_out_fleet(fleet).values():
            ((_, node_line),) = node_lines(fleet, fleet.classes, site_sets_memory=False)
            return offer_of(view_of_lines(new, layout.gres_lines, node_line))
        return None

    return node_changes(offer_under(old), offer_under(new))


def offer_of(node: SlurmNodeView) -> NodeOffer:
    return NodeOffer(class_offer(node), frozenset(), frozenset())


def _text_of(statements: Iterable[Statement]) -> str:
    return "".join(f"{format_parameters({statement.key: statement.value})}\n" for statement in statements)
