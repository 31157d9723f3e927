"""Audit, adopt, site and remove on one site, with real Slurm as the judge before and after."""

import re
from dataclasses import dataclass, field, replace

import pytest

from gresgen.errors import GresgenError
from tests.adopt import steps
from tests.adopt.real_slurm import observe
from tests.deploy import runs


@dataclass
class Intent:
    """What the site's admin means by its files."""

    # Every node of slurm.conf.
    nodes: list
    # The model behind each Type.
    models: dict
    # By node, the addresses of the cards that jobs must not get.
    left_out: dict = field(default_factory=dict)
    # Whether gres.conf gives the GPUs cores, even if Slurm then drops them.
    writes_cores: bool = False
    # The nodes that Slurm drains under the site's own files. Adopt must mend them.
    drained: tuple = ()

    def wrong_jobs(self, node, seen):
        left_out = self.left_out.get(node, ())
        return [
            *(f"{gpu.pci} is left out" for _, gpu in seen.given if gpu.pci in left_out),
            *(f"{name} is a {gpu.model}" for name, gpu in seen.given if name and gpu.model != self.models[name]),
            *(f"{address} is far" for address in seen.far if seen.claims_cores or self.writes_cores),
        ]


def tell(site, intent, move=False, within="socket"):
    at_first = site.everything_installed()
    before = {node: observe(site, node, intent.nodes, within) for node in site.nodes}
    states = {node: seen.state for node, seen in before.items() if seen.state != "works"}
    assert states == dict.fromkeys(intent.drained, "drained"), before
    _check_audit(site, intent, before)
    result = steps.adopt(site, move_node_lines=move)
    summary = result["summary"]
    assert site.everything_installed() == at_first
    patches = steps.patches_in(summary)
    gres_patches = patches[: -1 if "To move the node lines" in summary else None]
    prolog_line = steps.prolog_line_in(summary)
    assert bool(gres_patches or prolog_line) == bool(result["held"]), summary
    steps.edit_slurm_conf(site, lambda text: text + prolog_line)
    for patch in gres_patches:
        steps.apply_patch(site, patch)
    steps.install(site)
    for patch in patches[len(gres_patches) :]:
        steps.apply_patch(site, patch)
    # Slurm drops some wrong Cores=. Jobs can then have any cores, and adopt keeps it so.
    intent = replace(intent, writes_cores=intent.writes_cores and "they get no Cores=" not in summary)
    working = {node: seen for node, seen in before.items() if node not in intent.drained}
    after = {node: observe(site, node, intent.nodes, within, working.get(node)) for node in site.nodes}
    for node in site.nodes:
        _check_node(node, intent, before[node], after[node], summary)
    assert set(_check_audit(site, intent, after).values()) == {"right"}
    steps.edit_slurm_conf(site, lambda text: text.replace(prolog_line, ""))
    _check_removal(site, intent, patches, at_first)


def _check_removal(site, intent, patches, at_first):
    for patch in reversed(patches):
        steps.apply_patch(site, patch, "--reverse")
    settings = str(site.folder / "gresgen.yml")
    if intent.drained:
        with pytest.raises(GresgenError, match=r"(?s)earlier files back, .* drains the node.*gresgen_allow=nodes"):
            runs.remove(site, settings=settings)
    runs.remove(site, settings=settings, allow="nodes" if intent.drained else "")
    assert site.everything_installed() == at_first


def _check_audit(site, intent, seen):
    report = runs.audit(site, settings=site.with_version({}))
    for node, each in seen.items():
        wrong = intent.wrong_jobs(node, each)
        expected = ["misbound"] if wrong else ["right", "harmless"] if each.state == "works" else ["broken"]
        # Without CUDA's order, the audit has a verdict only where it is the same in every order.
        if each.depends_on_speed and site.machines[node].cuda == "missing":
            expected.append("unknown")
        assert report["nodes"][node] in expected, f"{report['summary']}\n{wrong}\n{each}"
    return {node: report["nodes"][node] for node in seen}


def _check_node(node, intent, before, after, summary):
    said = f"{summary}\n{before}\n{after}"
    assert after.state == "works" and after.is_in_order, said
    assert not intent.wrong_jobs(node, after), said
    assert not after.far or "they get no Cores=" in summary, said
    if node in intent.drained:
        assert after.given, said
        return
    assert len({gpu.pci for _, gpu in after.given}) == len(before.given), said
    assert before.given or "select/linear" in summary, said
    assert before.accounts_gpus == after.accounts_gpus, said
    # Gres= counts a withheld card too, and Slurm shows that it has no shares.
    ignored = ("gpu", "shard:withheld:0", "mps:withheld:0") if intent.left_out.get(node) else ()
    assert _without_binding(before.shown, ignored) == _without_binding(after.shown, ignored), said
    assert before.requests[0] in before.ran and before.ran <= after.ran, said
    had_cores = before.claims_cores or intent.writes_cores
    assert had_cores or not after.claims_cores, said
    # To mend a wrong Cores= moves GPUs to other sockets, and so changes which of these requests fit.
    if not (had_cores and intent.wrong_jobs(node, before)):
        assert before.ran_across_sockets <= after.ran_across_sockets, said


def _without_binding(shown, ignored):
    """Gres= shows the sockets of each GRES, and has the Types in the order of the index."""
    entries = re.sub(r"\(S:[^)]*\)", "", shown["Gres"]).split(",")
    return shown | {"Gres": sorted(entry for entry in entries if not entry.startswith(ignored))}
