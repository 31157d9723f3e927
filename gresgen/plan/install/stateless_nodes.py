"""Let no line rely on a file that a node would lack after its next boot."""

import functools
from collections.abc import Iterator, Set

from gresgen.common import boot_conf
from gresgen.common.content import digest, to_bytes
from gresgen.common.image_tree import TABLE
from gresgen.holds import Hold
from gresgen.plan.causes import InstallCause
from gresgen.plan.install.attempt import Attempt
from gresgen.plan.install.slurm import SlurmPlan
from gresgen.plan.kinds import ChangeKind
from gresgen.plan.state.host import Host
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.targets import image
from gresgen.targets.slurm.fleet_layout import lay_out_fleet
from gresgen.targets.table import NODE_PATHS, with_placed


def holds(plan: SlurmPlan) -> Iterator[tuple[str, Hold]]:
    attempt, known = plan.attempt, plan.attempt.known
    layouts = lay_out_fleet(attempt.fleet)
    for name in plan.texts.managed - attempt.held:
        hardware, host = attempt.fleet.nodes[name].hardware, known.inspected.get(name)
        if not (hardware.settings.image or name in known.stateless):
            continue
        is_stable, comparison = layouts[hardware].uses_stable_paths, plan.review.read_by(name)
        changes = plan.changes.get(name, ())
        gets_links = is_stable and bool(changes) and not comparison.before.has_stable_paths(name)
        if host is None:
            may_need_tree = (is_stable or name in known.record.made_with) and not hardware.is_borrowed
            if may_need_tree and any(change.in_gres_conf or change.kind is ChangeKind.NODES for change in changes):
                yield name, InstallCause.NODE_MISSING.hold()
        elif hardware.settings.image:
            offered = {gpu.index for gpu in hardware.gpus if not gpu.withheld}
            relies_on_tree = is_stable or boot_conf.PATH in host.before.files
            if (gets_links and TABLE not in host.before.files) or (relies_on_tree and offered - _opened(known, host)):
                yield name, InstallCause.NEEDS_TREE.hold()
        elif gets_links:
            yield name, InstallCause.LINKS_WOULD_NOT_LAST.hold(kind=host.before.volatile_root)
        elif loses_slurm_files(host) and comparison.changes_registration(name):
            yield name, InstallCause.LINES_WOULD_NOT_LAST.hold(kind=host.before.volatile_root)


def _opened(known: KnownFleet, host: Host) -> set[int]:
    """The GPUs that the host's boot program links and does not close, by the files that it has now."""
    try:
        text = known.installed_text(host.before, boot_conf.PATH)
        withheld = boot_conf.BootConf(text or "").withheld
    except ValueError:
        return set()
    return {index for index, row in enumerate(known.map_rows(host) if text else ()) if row["pci"] not in withheld}


def loses_slurm_files(host: Host) -> bool:
    """Whether a stateless host's daemons read Slurm's files from its image."""
    return host.slurm.own_copy is not None and host.before.has_gres_conf_in_root


def unlike_tree(attempt: Attempt) -> dict[str, list[str]]:
    """For each host that has not booted with today's tree, the paths that show it. Other nodes' rows do not count."""
    possible, found = with_placed(attempt.fleet.site, NODE_PATHS), {}
    digest_of = functools.cache(lambda text: digest(to_bytes(text)))
    for name, host in attempt.active.items():
        if host.is_inspected and attempt.fleet.site.for_node(name).image:
            files = host.now.files
            wanted = {file.path: digest_of(file.text) for file in image.files_after_boot(attempt.rendering, name)}
            present = {path: files[path].digest for path in possible if path in files and files[path].ours}
            paths = [path for path in possible if wanted.get(path) != present.get(path)]
            if paths or TABLE not in files:
                found[name] = paths if TABLE in files else [TABLE]
    return found


def missing_from_tree(attempt: Attempt, fresh: Set[str]) -> set[str]:
    """The nodes that the tree would lose, or describe by a record, which lacks their NICs."""
    known = attempt.known
    names = {*known.baselines.facts, *known.site.lender_of}
    described = (attempt.fleet.nodes.keys() - known.baselines.from_record) | fresh
    return {name for name in names - described - attempt.gone if known.site.for_node(name).image}
