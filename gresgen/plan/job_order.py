"""What a plan asks the judge of the binding about CUDA_DEVICE_ORDER."""

import re
from collections.abc import Iterator, Mapping

from gresgen.cluster.binding import binding_of
from gresgen.cluster.node import SlurmNodeView
from gresgen.cluster.view import ClusterView
from gresgen.common.binding import NodeBinding, depends_on_variable
from gresgen.common.harms import harms
from gresgen.common.order_scripts import has_mixed_models
from gresgen.lint.findings import Finding
from gresgen.lint.rules import binding

_OTHER_MODEL = "jobs may get another model than their Type stands for, because"


def is_mended_by_prolog(error: Finding) -> bool:
    return error.rule is binding.RULES.by_id["mixed-models-unordered"]


def nodes_where_variable_decides(view: ClusterView) -> set[str]:
    """The nodes on which the variable may decide a job's card, with those whose cards are not known."""
    found: set[str] = set()
    for names, node, hardware in view.node_classes():
        if hardware is None:
            found.update(names)
        elif has_mixed_models(hardware.gpus):
            judged = binding_of(node)
            if depends_on_variable(judged) or not (judged.is_complete or node.confined):
                found.update(names)
    return found


def nodes_harmed_in_pci_order(view: ClusterView) -> set[str]:
    """The nodes whose jobs suffer if they get the variable. Without facts, those that have several Types."""
    found: set[str] = set()
    for names, node, hardware in view.node_classes():
        has_several_types = len({request.type for request in node.requests.get("gpu", ())}) > 1
        if harms(_in_pci_order(binding_of(node))) if hardware else has_several_types:
            found.update(names)
    return found


def wrong_orders_of_types(restored: ClusterView, before_adopt: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each node whose Gres= does not fit the order that its jobs get after a removal, with what to do.

    Lines that were wrong before gresgen came are the site's own affair. So harm counts only where it comes from an edit
    that was made for gresgen. `before_adopt` has the earlier Gres= of each node whose Types adopt put into PCI order.
    """
    login_sets_order = bool(restored.order_sources and restored.order_sources.login_sets_order)
    for names, node, hardware in restored.node_classes():
        if not (node.line and hardware and depends_on_variable(binding_of(node)) and harms(binding_of(node))):
            continue
        for name in names:
            if not node.environment.in_pci_order:
                text = _on_edit_that_stays(node, before_adopt.get(name))
            elif login_sets_order and name in before_adopt:
                text = _on_edit_taken_back(node, before_adopt[name])
            else:
                text = None
            if text:
                yield name, text


def _on_edit_that_stays(node: SlurmNodeView, earlier: str | None) -> str | None:
    if earlier and has_other_type_order(earlier, _gres_of(node)):
        return (
            f"{_OTHER_MODEL} adopt's edit of Gres= is still there, and CUDA will count the fastest GPU first. At "
            f"{node.place}, or in that file's backup if it has one, change Gres={_gres_of(node)} back to "
            f"Gres={earlier} on every host"
        )
    # The sign of an edit by hand is a Gres= that makes PCI order of gres.conf lines which stand in another.
    by_lines = list(dict.fromkeys(line.entry.type or "" for line in node.lines_of.get("gpu", ())))
    is_reordered = has_other_type_order(",".join(f"gpu:{name}:" for name in by_lines), _gres_of(node))
    places = [gpu.card.place for gpu in binding_of(node).listed if gpu.card]
    if not earlier and is_reordered and places == sorted(places):
        return (
            f"{_OTHER_MODEL} Gres={_gres_of(node)} is in PCI order, and CUDA will count the fastest GPU first. If you "
            f"reordered it for gresgen, put the Types at {node.place} back on every host, to the order of your "
            f"gres.conf: {', '.join(by_lines)}"
        )
    return None


def _on_edit_taken_back(node: SlurmNodeView, earlier: str) -> str | None:
    if has_other_type_order(earlier, _gres_of(node)):
        return None
    return (
        f"{_OTHER_MODEL} your login script sets CUDA_DEVICE_ORDER=PCI_BUS_ID, and Gres={_gres_of(node)} is not in PCI "
        f"order. At {node.place}, or in that file's backup if it has one, put the Types into PCI order on every host. "
        "Or, once the node is drained and idle, take the variable out of /etc/profile.d and /etc/environment"
    )


def has_other_type_order(gres: str, other: str) -> bool:
    """Whether the GPU Types that both values of Gres= have stand in another order."""
    first, second = (dict.fromkeys(re.findall(r"(?:^|,)gpu:([^:,]+):", value)) for value in (gres, other))
    return [name for name in first if name in second] != [name for name in second if name in first]


def _gres_of(node: SlurmNodeView) -> str:
    return node.line.spec.pairs.get("gres", "") if node.line else ""


def _in_pci_order(node: NodeBinding) -> NodeBinding:
    return node._replace(environment=node.environment._replace(in_pci_order=True))
