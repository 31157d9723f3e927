"""Audit, adopt, site and remove on one site, with real Slurm as the judge before and after."""

import re

from tests.adopt import steps
from tests.adopt.real_slurm import observe


def tell(site, all_nodes, left_out=(), move=False, within="socket"):
    """`left_out` has, by node, the addresses of the cards that the site keeps from jobs."""
    left_out, at_first = dict(left_out), site.everything_installed()
    before = {node: observe(site, node, all_nodes, within) for node in site.nodes}
    assert all(seen.state == "works" for seen in before.values()), before
    result = steps.adopt(site, move_node_lines=move)
    summary = result["summary"]
    assert site.everything_installed() == at_first
    patches = steps.patches_in(summary)
    move_patch = patches.pop() if "To move the node lines" in summary else None
    assert bool(patches) == bool(result["held"]), summary
    for patch in patches:
        steps.apply_patch(site, patch)
    steps.install(site)
    if move_patch:
        steps.apply_patch(site, move_patch)
    for node in site.nodes:
        after = observe(site, node, all_nodes, within, before[node].requests)
        _check_node(before[node], after, left_out.get(node, []), summary)
    return summary


def _check_node(before, after, left_out, summary):
    said = f"{summary}\n{before}\n{after}"
    assert after.state == "works" and after.is_in_order, said
    assert not after.far or "they get no Cores=" in summary, said
    assert len(set(after.given)) == len(before.given) and not set(after.given) & set(left_out), said
    assert before.accounts_gpus == after.accounts_gpus, said
    if left_out:
        # Gres= now counts the withheld card too.
        del before.shown["Gres"], after.shown["Gres"]
    assert _without_binding(before.shown) == _without_binding(after.shown), said
    assert before.ran <= after.ran, said


def _without_binding(shown):
    """Gres= shows the sockets of each GRES, and has the Types in the order of the index."""
    return shown | {"Gres": sorted(re.sub(r"\(S:[^)]*\)", "", shown.get("Gres", "")).split(","))}
