"""Tell the changes that the admin asked for from those that nobody did.

A change is asked for in three ways: by gresgen_allow, by a change of hardware, or by an edit of the settings.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec import Struct

from gresgen.errors import GresgenError
from gresgen.facts import baseline
from gresgen.facts.schema import Facts
from gresgen.normalize.fleet import normalize
from gresgen.normalize.model import Fleet, Node
from gresgen.plan.compare import Changes
from gresgen.plan.kinds import ON_CLUSTER, ON_NODE, Change, ChangeKind
from gresgen.plan.state import record
from gresgen.plan.state.host_part import had_settings_before, has_settings, own_settings
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.state.record import InstallRecord

_FOLLOWING_LAYOUT = (ChangeKind.TYPES, ChangeKind.GPUS, ChangeKind.GRES, ChangeKind.ACCOUNTING)


class Consent(Struct, frozen=True):
    """What the admin has named for this run."""

    # The nodes whose lost hardware becomes their baseline.
    accepted: frozenset[str] = frozenset()
    allowed: frozenset[ChangeKind] = frozenset()
    replace_foreign: bool = False

    def lacking(self, changes: Iterable[Change]) -> list[Change]:
        """Those of the changes that need consent, and are not of an allowed kind."""
        return [change for change in changes if change.needs_consent and change.kind not in self.allowed]

    def how_to_allow(self, kinds: Iterable[ChangeKind]) -> str:
        """The step that allows these kinds. It repeats those that this run allows, since the next needs them too."""
        words = dict.fromkeys([*sorted(map(str, self.allowed)), *map(str, kinds)])
        return f"run again with -e gresgen_allow={','.join(words)}"


class InstalledFrom(Struct, frozen=True):
    """What a node's installed lines were made from, as far as that is known."""

    record: InstallRecord
    facts: Facts | None
    lines_are_ours: bool


def check_settings_are_given(known: KnownFleet, consent: Consent | None) -> None:
    """Refuse a run without settings where the last run had some, which is most often a forgotten -e.

    `consent` is None in a play that takes no gresgen_allow.
    """
    had_settings = any(each.had_settings for each in known.last_runs)
    if known.site.data or not had_settings or (consent and ChangeKind.SETTINGS in consent.allowed):
        return
    go_on = f". To go on without settings, {consent.how_to_allow([ChangeKind.SETTINGS])}" if consent else ""
    raise GresgenError(
        "the last run had settings, and this one has none, so nothing was changed. "
        f"{ON_CLUSTER[ChangeKind.SETTINGS].how_to_keep}. If they are lost, {record.PATH} on the controller may have a "
        f"copy{go_on}"
    )


def check_settings_are_current(known: KnownFleet, consent: Consent) -> None:
    """Refuse the settings of a checkout that has missed a later run, since they would undo what that run asked for."""
    in_folder = known.baselines.folder.record
    missed = (each for each in known.last_runs if each.settings_revision > in_folder.settings_revision)
    others = [each for each in missed if not has_settings(each, known.site)]
    are_old = (others and has_settings(in_folder, known.site)) or any(
        had_settings_before(each, known.site) for each in others
    )
    if are_old and ChangeKind.SETTINGS not in consent.allowed:
        raise GresgenError(
            "these settings are older than the installed ones, so nothing was changed. Bring this checkout up to date. "
            f"{record.PATH} on the controller has a copy of the newer settings. To go back to the older ones, "
            f"{consent.how_to_allow([ChangeKind.SETTINGS])}"
        )


def unasked_changes(
    changes: Changes,
    fleet: Fleet,
    consent: Consent,
    installed_from: Callable[[str], InstalledFrom],
    changes_under: Callable[[Fleet], Changes],
) -> dict[str, list[Change]]:
    """Pick the changes that need consent and lack it. `changes_under` gives those that another fleet would make."""
    unasked: dict[str, list[Change]] = {}
    # The nodes with such changes, by the settings that made their installed lines.
    by_settings: defaultdict[str, list[str]] = defaultdict(list)
    for name, of_node in changes.items():
        lacking = [change for change in consent.lacking(of_node) if not _is_spelt_out(change, fleet, name)]
        if lacking:
            origin, facts = installed_from(name), fleet.nodes[name].facts
            is_accepted = name in consent.accepted
            unasked[name] = [each for each in lacking if not _follows_hardware(each, origin, facts, is_accepted)]
            key = record.settings_key(origin.record.settings_of(name))
            if key != record.settings_key(own_settings(fleet.site, name)):
                by_settings[key].append(name)
    by_settings.pop(record.settings_key(fleet.site.data), None)
    for names in by_settings.values():
        of_nodes = {name: unasked[name] for name in names}
        unasked |= _not_from_edited_settings(of_nodes, fleet, installed_from(names[0]).record, changes_under)
    return {name: of_node for name, of_node in unasked.items() if of_node}


def _is_spelt_out(change: Change, fleet: Fleet, name: str) -> bool:
    """Whether the settings say `slurm.cores: true`. That is the default too, so writing it changes no line."""
    return change.kind is ChangeKind.CORES and fleet.site.asks_for_cores(name)


def _follows_hardware(change: Change, origin: InstalledFrom, facts: Facts, is_accepted: bool) -> bool:
    """Whether added hardware explains the change, or a loss that the admin accepted, now or in the facts folder."""
    part = ON_NODE[change.kind].explained_by
    if change.direction is None or part is None:
        return False
    differs = origin.facts is not None and part(origin.facts) not in (None, part(facts))
    if change.direction == "more":
        return differs or (is_accepted and origin.lines_are_ours)
    if is_accepted:
        return differs or origin.lines_are_ours
    return differs and bool(baseline.evaluate(origin.facts, facts).faults)


def _not_from_layout(changes: list[Change], before: Node, now: Node) -> list[Change]:
    """Leave out what a new mig_layout asks for. The cards may have it already, so the facts cannot tell."""
    pairs = zip(before.hardware.gpus, now.hardware.gpus, strict=True)
    is_edited = any(gpu.mig_layout not in (None, was.mig_layout) for was, gpu in pairs)
    return [change for change in changes if not (is_edited and change.kind in _FOLLOWING_LAYOUT)]


def _not_from_edited_settings(
    changes: Changes, fleet: Fleet, installed: InstallRecord, changes_under: Callable[[Fleet], Changes]
) -> Changes:
    """Keep the changes that the earlier settings would make too. An edit of the settings has asked for the others."""
    try:
        earlier = installed.site(installed.made_with.get(next(iter(changes)), ""))
        facts = [fleet.nodes[name].facts for name in changes]
        as_before = normalize(facts, earlier, fleet.slurm_releases, is_partial=True, as_declared=True)
        changes = {
            name: _not_from_layout(each, as_before.nodes[name], fleet.nodes[name]) for name, each in changes.items()
        }
        anyway = changes_under(as_before)
    except GresgenError:
        return changes

    def comes_anyway(name: str, change: Change) -> bool:
        # Where the earlier settings give Types that the site's Gres= lacks, Slurm would find no GPUs, and so `anyway`
        # would show no new Cores=. An edit of `types` would then seem to ask for Cores=. So this goes by the setting.
        if change.kind is ChangeKind.CORES and earlier.for_node(name).slurm.cores:
            return True
        return change.needs_allow or any(map(change.is_same_as, anyway.get(name, ())))

    return {name: [each for each in of_node if comes_anyway(name, each)] for name, of_node in changes.items()}
