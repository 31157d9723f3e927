"""Lose no node through a controller that was restored from a backup, or installed anew."""

import functools
from collections.abc import Callable

from gresgen.errors import GresgenError
from gresgen.facts.schema import Facts
from gresgen.plan.install.kept_lines import HEADING, kept_gres_lines, kept_node_lines, nodes_in
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.known_records import files_key
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.util.hostlist import fold


def with_missing_nodes(known: KnownFleet) -> Callable[[SlurmCopy], SlurmCopy]:
    """A function that adds to a copy the lines of the nodes which only other hosts' files still know."""
    sources = _sources(known)

    @functools.cache
    def completed(copy: SlurmCopy) -> SlurmCopy:
        for source, names in sources.items():
            if lacking := names - nodes_in(copy):
                others = (nodes_in(source) | source.slurm_conf.line_of.keys()) - lacking
                added = {copy.gres_path: kept_gres_lines(source.parsed, others)}
                if copy.nodes_path:
                    added[copy.nodes_path] = kept_node_lines(source.nodes_conf_lines, others)
                copy = copy.with_texts({path: copy.texts.get(path, "") + text for path, text in added.items()})
        return copy

    return completed


def _sources(known: KnownFleet) -> dict[SlurmCopy, set[str]]:
    """The copies from a run that the record lacks, each with the nodes that we wrote there and now know nothing of."""
    reference, baselines = known.reference, known.baselines
    of_cluster = (host for host in known.hosts.values() if host.record.cluster == reference.cluster_name)
    copies = dict.fromkeys(host.slurm.last_read for host in of_cluster if host.record.part_of)
    later = [each for each in copies if each and each.is_ours and files_key(each) not in known.record.slurm_files]
    if later in ([], [reference]):
        return {}
    accounted_for = {*baselines.facts, *baselines.retired, *known.hosts, *known.site.lender_of, *nodes_in(reference)}
    if reference.gres_path in reference.texts:
        accounted_for |= reference.site_nodes
    return {copy: names for copy in later if (names := _written_by_us(copy) - accounted_for)}


def _written_by_us(copy: SlurmCopy) -> set[str]:
    return nodes_in(copy.with_texts({path: text.partition(HEADING)[0] for path, text in copy.texts.items()}))


def check_controller_gets_nodes(known: KnownFleet) -> None:
    """Refuse a run under --limit that knows too little of the cluster to give the controller its nodes' lines."""
    play = known.play
    outside = play.inventory - play.earlier - play.batch - play.later
    if not outside or play.later:
        return
    if known.controllers:
        _check_first_files(known, outside)
    elif _may_be_configless(known):
        raise GresgenError(
            "no host has a slurm.conf in this run, so nothing was changed. Their slurmd would ask a controller for its "
            "files, and that would lack the new lines. Add the controller to the run. Run the play without --limit if "
            "the cluster is new"
        )


def _may_be_configless(known: KnownFleet) -> bool:
    """Whether the hosts that would get Slurm's files all start a slurmd, which has no slurm.conf to read them by."""
    if known.slurm.has_slurm_conf or known.output_folder or known.recorded_controllers or not known.hosts_by_copy:
        return False
    return all(host.before.runs_slurmd and not host.record.nodes for host in known.hosts.values())


def _check_first_files(known: KnownFleet, outside: frozenset[str]) -> None:
    """Refuse to give a controller its first files, if nothing tells of the nodes outside the run."""
    reference = known.reference
    if reference.gres_path in reference.texts:
        return
    hosts = [host for host in known.hosts.values() if not host.slurm.is_controller]
    has_other_copy = any(host.slurm.last_read and host.slurm.last_read.is_ours for host in hosts)
    if has_other_copy or known.baselines.facts.keys() - known.hosts.keys():
        return
    was_installed = any(host.record.part_of for host in hosts) and not known.baselines.folder.record.nodes
    has_gpus = any(isinstance(host.facts, Facts) and host.facts.gpus for host in known.hosts.values())
    if was_installed or (reference.includes_nodes_conf and not reference.site_nodes and not has_gpus):
        raise GresgenError(
            f"the controller has no gres.conf, and no facts tell of {fold(outside)}, so nothing was changed. Slurm "
            "would lack the nodes among them. Run the play without --limit, or from the folder that has their facts"
        )
