"""Drift of a node's NVLink fabric. It is judged by itself, since its values differ from node to node."""

from collections.abc import Iterator

from gresgen.drift.outcomes import NodeDrift
from gresgen.drift.report import FileChange
from gresgen.facts.fabric import chassis_of, domain_of, fabrics_of, tray_of, trouble_of, with_stored_fabric
from gresgen.facts.schema import Facts
from gresgen.present.describe import arrow
from gresgen.settings.site import Site


def fabric_outcomes(old: Facts | None, new: Facts | None, site: Site) -> Iterator[NodeDrift]:
    """A value that only one side knows is no change. A degraded fabric is told until it is repaired."""
    if new is None or not fabrics_of(new):
        return
    if trouble := trouble_of(new):
        yield NodeDrift("fabric-degraded", trouble, "repair", True)
    if old is None or old == new:
        return
    new = with_stored_fabric(old, new)
    if trouble_of(old) and not trouble_of(new):
        yield NodeDrift("fabric-recovered", f"before, {trouble_of(old)}", "none", False)
    pairs = {"chassis": (chassis_of(old), chassis_of(new)), "tray": (tray_of(old), tray_of(new))}
    moves = {label: (a, b) for label, (a, b) in pairs.items() if None not in (a, b) and a != b}
    said = [f"{label} {arrow(*values)}" for label, values in moves.items()]
    before, after = _domain_in_words(old), _domain_in_words(new)
    changes_domain = bool(before and after and before != after)
    if changes_domain:
        said.append(f"NVLink domain {arrow(before, after)}")
    slurm = site.settings.slurm
    if changes_domain or "chassis" in moves:
        files = (FileChange(f"slurm/{slurm.topology_file or 'topology.conf'}"),) if slurm.topology else ()
        yield NodeDrift("tray-moved", "; ".join(said), "render", True, files)
    elif said:
        yield NodeDrift("tray-moved", "; ".join(said), "none", False)


def _domain_in_words(facts: Facts) -> str | None:
    """None if it is unknown."""
    if domain := domain_of(facts):
        return str(domain)
    fabrics = fabrics_of(facts)
    return "none" if fabrics and all(each.state == "completed" and not each.cluster for each in fabrics) else None
