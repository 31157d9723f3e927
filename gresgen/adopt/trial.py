"""Render one node under some settings, and compare what Slurm makes of that with what it has today."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gresgen.adopt.node_class import NodeClass, errors_of
from gresgen.cluster import merge
from gresgen.cluster.changes import OfferChange, node_changes
from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.offer import NodeOffer, class_offer
from gresgen.cluster.view import ClusterView, SlurmFiles
from gresgen.errors import GresgenError
from gresgen.formats.slurm import Statement
from gresgen.formats.slurm_node_line import format_parameters
from gresgen.formats.sources import Source
from gresgen.normalize.fleet import normalize
from gresgen.settings.site import Site
from gresgen.targets.rendering import NodeRenderError
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.slurm.layout import Layout
from gresgen.targets.slurm.node_lines import node_lines


class Trial(NamedTuple):
    changes: tuple[OfferChange, ...] = ()
    # Why the settings give no files that work; empty if they do.
    failure: str = ""
    # The Gres= that the site's node line needs, if it needs another.
    new_gres: str | None = None
    warnings: tuple[str, ...] = ()
    loses_cores: bool = False

    @property
    def losses(self) -> list[OfferChange]:
        """The changes other than the binding, and than gains that take nothing."""
        return [change for change in self.changes if change.needs_consent or change.kind in ("types", "gres")]

    @property
    def keeps_all(self) -> bool:
        return not self.failure and not self.losses


def try_settings(nodes: NodeClass, site: Site, with_our_line: bool = False) -> Trial:
    """The node has the site's node line, patched if need be, unless `with_our_line`."""
    name = nodes.facts.node
    fleet = normalize([nodes.facts], site, nodes.releases, is_partial=True)
    try:
        layout = lay_out_fleet(fleet)[fleet.nodes[name].hardware]
        new_gres = None if with_our_line else _gres_to_fit(nodes, layout)
        line = format_parameters(nodes.parameters | ({"gres": new_gres} if new_gres else {}))
        if with_our_line:
            line = node_lines(fleet, fleet.classes, site_sets_memory=False)[0][1]
    except GresgenError as error:
        return Trial(failure=error.cause if isinstance(error, NodeRenderError) else str(error))
    conf = nodes.node.slurm_conf
    files = SlurmFiles(
        Source("gres.conf", "".join(f"NodeName={name} {text}\n" for text in layout.gres_lines)),
        Source("slurm.conf", f"{_text_of(conf.settings.values())}NodeName={name} {line}\n"),
        Source("cgroup.conf", _text_of((conf.cgroup or {}).values())),
    )
    _, after, _ = next(ClusterView(files, fleet, assume_confined=False, only=[name]).node_classes())
    errors = errors_of(after)
    return Trial(
        changes=(*node_changes(_offer(nodes.node), _offer(after)), *_moved_shares(nodes.node, after)),
        failure=f"{errors[0].message}. {errors[0].rule.reason}".removesuffix(".") if errors else "",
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


def _moved_shares(before: SlurmNodeView, after: SlurmNodeView) -> Iterator[OfferChange]:
    """Shares that go to GPUs of another Type. Gres= is the same, and each model would take another number of jobs."""
    if any(len(node.gpus) != node.configured_count("gpu") for node in (before, after)):
        return
    for name, requests in before.requests.items():
        if before.is_shared(name) and name in after.matched and not any(request.type for request in requests):
            had, has = _shares_by_type(before, name), _shares_by_type(after, name)
            for type_name in had - has:
                yield OfferChange("gres", f"{name}:{type_name}:{had[type_name]} becomes {has[type_name]}", True)


def _shares_by_type(node: SlurmNodeView, name: str) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for gpu, amount in zip(node.gpus, merge.shares(node.matched[name].records, node.gpus), strict=True):
        if gpu.type:
            amounts[gpu.type] += amount
    return amounts


def _text_of(statements: Iterable[Statement]) -> str:
    return "".join(f"{format_parameters({statement.key: statement.value})}\n" for statement in statements)


def _offer(node: SlurmNodeView) -> NodeOffer:
    return NodeOffer(class_offer(node), frozenset(), frozenset())


def _binds_cores(node: SlurmNodeView) -> bool:
    return bool(node.topology) and any(
        gpu.cores and node.topology and gpu.cores.bit_count() < node.topology.cores for gpu in node.gpus
    )
