"""Give a render that sees no host the Slurm lines that a play gives, from the record in the facts folder."""

from msgspec.structs import replace

from gresgen.deploy.records import approved_lines, folders
from gresgen.errors import GresgenError, printable
from gresgen.facts import store
from gresgen.plan.install.kept_lines import HEADING, nodes_in
from gresgen.plan.install.other_tool import lines_of_files, marked
from gresgen.plan.install.slurm_texts import fit_texts
from gresgen.plan.state import record
from gresgen.plan.state.baselines import FactsFolder, choose_baselines
from gresgen.plan.state.host import PlayHosts, SlurmCluster
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.record import InstallRecord, KeptLines
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.plan.state.slurm_data import SlurmData, SlurmLines
from gresgen.render import render
from gresgen.settings.site import Site
from gresgen.targets import slurm
from gresgen.targets.rendering import Rendering
from gresgen.util.hostlist import expand, fold


def as_in_play(rendering: Rendering, facts_dir: str, out: str | None) -> Rendering:
    """Add the lines that the last play kept. Raises GresgenError for nodes whose lines would be lost."""
    if not any(file.place is slurm.GRES_CONF for file in rendering.files):
        return rendering
    if approved := _approved(rendering.fleet.site, facts_dir):
        return _with_texts(rendering, marked(approved.gres_conf), marked(approved.nodes_conf))
    warnings: list[str] = []
    installed, retired = folders.read_record_copy(facts_dir, warnings), store.retired_nodes(facts_dir)
    for warning in warnings:
        rendering.warn([], warning)
    kept = installed.kept_lines
    needed = installed.made_with.keys() - installed.lenders().keys()
    needed = needed - nodes_in(_copy_of(kept, True)) if kept else needed | (_kept_in_folder(out) if out else set())
    if lost := needed.difference(rendering.fleet.nodes, retired) | _with_old_facts(rendering, installed):
        raise GresgenError(
            printable(
                f"{fold(lost)}: {facts_dir} lacks the facts that would give these nodes their installed lines, so "
                "nothing was written. Run gresgen.gpu.site with that folder. If they are gone, use `gresgen retire`"
            )
        )
    if kept is None:
        return rendering
    known = _without_hosts(rendering, _copy_of(kept, rendering.fleet.site.has_nodes_conf))
    left_out = _still_left_out(rendering, installed, kept)
    if elsewhere := left_out.intersection(expand(kept.with_own_file)):
        raise GresgenError(
            f"{fold(elsewhere)}: these nodes keep your lines in a gres.conf of their own, and one file for all would "
            "lack them, so nothing was written. To use gresgen's lines, set slurm.keep_right_lines: false"
        )
    texts = fit_texts(rendering, known, left_out, retired - rendering.fleet.nodes.keys())
    return _with_texts(rendering, texts.gres_conf(known.reference), texts.nodes_conf(None))


def slurm_data(facts_dir: str, site: Site) -> SlurmData:
    """The same lines as data."""
    if approved := _approved(site, facts_dir):
        return approved.data
    facts = store.read_all(facts_dir)
    if not facts:
        raise GresgenError(f"{facts_dir}: holds no facts (NODE.json). Run gresgen.gpu.collect first")
    rendering = as_in_play(render(facts.values(), site, "slurm"), facts_dir, None)
    texts = {file.place: file.text for file in rendering.files}
    left_out = expand((folders.read_record_copy(facts_dir, []).kept_lines or KeptLines()).left_out)
    return lines_of_files(
        rendering.fleet, texts.get(slurm.GRES_CONF, ""), texts.get(slurm.NODES_CONF, ""), left_out
    ).data


def _approved(site: Site, facts_dir: str) -> SlurmLines | None:
    """The lines that a play has passed for the site's own tool. Only a cluster that is new can do without a play."""
    if not site.has_other_tool:
        return None
    lines = approved_lines.read(facts_dir)
    if lines is None and (site.settings.adopted_files or folders.read_record_copy(facts_dir, []).nodes):
        raise GresgenError(
            f"{facts_dir} lacks {approved_lines.NAME}, which has the lines that are safe for the running cluster. Pull "
            "it from git, or run gresgen.gpu.site on the controller and the nodes, which writes it"
        )
    return lines


def _with_texts(rendering: Rendering, gres_conf: str, nodes_conf: str) -> Rendering:
    fitted = {slurm.GRES_CONF: gres_conf, slurm.NODES_CONF: nodes_conf}
    return rendering.with_files(
        [replace(file, text=fitted[file.place]) if file.place in fitted else file for file in rendering.files]
    )


def _copy_of(kept: KeptLines, has_nodes_conf: bool) -> SlurmCopy:
    texts = {"slurm.conf": kept.slurm_conf, "gres.conf": kept.gres_conf, "nodes.conf": kept.nodes_conf}
    by_path = {f"/etc/slurm/{name}": text for name, text in texts.items() if text or name != "slurm.conf"}
    return SlurmCopy("/etc/slurm", "/etc/slurm/nodes.conf" if has_nodes_conf else None, by_path)


def _with_old_facts(rendering: Rendering, installed: InstallRecord) -> set[str]:
    """The nodes whose facts a play has replaced, and would not go back to."""
    nodes = rendering.fleet.nodes
    changed = (name for name, entry in installed.nodes.items() if entry.superseded and name in nodes)
    facts = {name: nodes[name].facts for name in changed if not nodes[name].hardware.is_borrowed}
    return (
        choose_baselines(FactsFolder(facts=facts, record=installed), [], rendering.fleet.site).behind()
        if facts
        else set()
    )


def _kept_in_folder(out: str) -> set[str]:
    """The nodes whose lines a play has kept in the output folder."""
    copy = folders.read_slurm_files(out, has_nodes_conf=True)
    kept = {path: text.partition(HEADING)[2] for path, text in copy.texts.items()}
    return nodes_in(copy.with_texts(kept)) if any(kept.values()) else set()


def _still_left_out(rendering: Rendering, installed: InstallRecord, kept: KeptLines) -> set[str]:
    """The nodes with facts that got no lines from the last play, less those whose facts or settings have changed."""
    fleet, earlier = rendering.fleet, installed.sites().get(installed.last_settings)
    named_uuids = record.named_uuids(fleet.site)

    def is_as_it_was(name: str) -> bool:
        entry = installed.nodes.get(name)
        if entry and entry.role.is_not_a_node:
            return not fleet.site.is_overridden(name, "targets")
        has_same_facts = entry is None or entry.facts == record.shared_facts(fleet.nodes[name].facts, named_uuids)
        return has_same_facts and earlier is not None and _for_lines(earlier, name) == _for_lines(fleet.site, name)

    return set(filter(is_as_it_was, fleet.nodes.keys() & expand(kept.left_out)))


def _for_lines(site: Site, name: str) -> object:
    """The part of a node's settings that shapes its Slurm lines."""
    settings = site.for_node(name)
    return settings.types, settings.withhold, replace(settings.slurm, task_prolog=None)


def _without_hosts(rendering: Rendering, reference: SlurmCopy) -> KnownFleet:
    site = rendering.fleet.site
    return KnownFleet(
        site=site,
        play=PlayHosts(),
        hosts={},
        slurm=SlurmCluster(reference=reference, has_slurm_conf=False, controllers=(), absent_controllers=()),
        baselines=choose_baselines(FactsFolder(), [], site),
        record=InstallRecord(),
        output_folder=None,
        output_record=InstallRecord(),
        text_of=str,
        warnings=(),
    )
