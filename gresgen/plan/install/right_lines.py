"""Find the nodes whose own lines are right, so that a play has nothing to mend there."""

from collections import defaultdict

from gresgen.plan.install.attempt import Attempt
from gresgen.plan.install.kept_lines import HEADING
from gresgen.plan.node_class import classes_in
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.plan.trial import keeps_own_lines


def nodes_with_right_lines(attempt: Attempt) -> set[str]:
    known, fleet = attempt.known, attempt.fleet
    readers: defaultdict[SlurmCopy, set[str]] = defaultdict(set)
    for hardware, names in fleet.classes.items():
        if hardware.settings.slurm.node_lines == "site" and "slurm" in hardware.settings.targets:
            for name in names:
                readers[known.copy_of(name)].add(name)
    if known.output_folder:
        # The folder has one gres.conf for all nodes, and can keep only the lines that are in it.
        readers = defaultdict(set, {known.reference: readers[known.reference]})
    given_to_tool = known.record.made_with.keys() if known.site.has_other_tool else ()
    with_sites_lines = {
        copy: names.difference(_nodes_with_our_lines(copy), given_to_tool) for copy, names in readers.items()
    }
    unseen = {name for name in with_sites_lines.get(known.reference, ()) if _has_unseen_lines(known, name)}
    views = (copy.view(fleet, names - unseen, known.order_sources) for copy, names in with_sites_lines.items() if names)
    return unseen.union(*(nodes.names for nodes in classes_in(views, fleet) if keeps_own_lines(nodes, fleet.site)))


def _has_unseen_lines(known: KnownFleet, name: str) -> bool:
    """Whether an earlier play left this node its lines, in a file of its own that this run cannot see."""
    was_left_its_lines = name in known.baselines.entries and name not in known.record.made_with
    return name not in known.hosts and was_left_its_lines and known.reads_own_files(name)


def _nodes_with_our_lines(copy: SlurmCopy) -> set[str]:
    """Those above the kept lines of our file, and those that need our links wherever their lines stand."""
    conf = copy.parsed.gres_conf
    ours = "" if copy.is_foreign(copy.gres_path) else copy.texts.get(copy.gres_path, "").partition(HEADING)[0]
    last_of_ours = ours.count("\n")
    found: set[str] = set()
    for names, positions in conf.blocks.values():
        lines = [conf.lines[position] for position in positions]
        if any(line.entry.has_stable_paths for line in lines) or lines[0].place.line <= last_of_ours:
            found.update(names)
    return found
