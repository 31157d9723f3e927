"""Which facts hold for each node before this run's are looked at: the folder's, or those that are installed."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from gresgen.facts.schema import Facts
from gresgen.plan.state import record
from gresgen.plan.state.record import InstallRecord, NodeEntry
from gresgen.settings.site import Site


class FactsFolder(Struct, frozen=True):
    """All that a facts folder holds."""

    path: str = ""
    facts: dict[str, Facts] = {}
    # The cause, for each node whose file cannot be read.
    damaged: dict[str, str] = {}
    retired: set[str] = set()
    record: InstallRecord = field(default_factory=InstallRecord)


class Baselines(Struct, frozen=True):
    """Each known node's facts, from the folder unless a record shows that the folder is behind."""

    folder: FactsFolder
    # Each node's latest entry in any record.
    entries: dict[str, NodeEntry]
    facts: dict[str, Facts]
    # The nodes whose facts come from a record, and so lack the driver, the modes and most UUIDs.
    from_record: set[str]
    retired: set[str]
    named_uuids: frozenset[str]

    def to_compare_with(self, stored_as: str, name: str, uuid_by_address: Mapping[str, str]) -> Facts | None:
        """A node's baseline, under `name`. One from a record gets its UUIDs from the node's GPU map."""
        facts = self.facts.get(stored_as)
        if facts and stored_as in self.from_record:
            gpus = tuple(replace(gpu, uuid=uuid_by_address.get(gpu.pci)) for gpu in facts.gpus)
            return replace(facts, node=name, gpus=gpus)
        return replace(facts, node=name) if facts and stored_as != name else facts

    def behind(self) -> set[str]:
        """The nodes whose facts in the folder are older than the installed ones."""
        return self.folder.facts.keys() & (self.from_record | self.retired)


def choose_baselines(folder: FactsFolder, installed: Sequence[InstallRecord], site: Site) -> Baselines:
    named_uuids, entries = record.named_uuids(site), record.latest_entries([*installed, folder.record])
    facts, from_record, retired = {}, set(), set()
    for name in {*folder.facts, *folder.retired, *entries}:
        stored, in_folder, latest = folder.facts.get(name), folder.record.nodes.get(name), entries.get(name)
        if stored and (latest is None or _is_current(stored, in_folder, latest, named_uuids)):
            facts[name] = stored
        elif not stored and name in folder.retired and (in_folder is None or in_folder.facts or in_folder == latest):
            retired.add(name)
        elif latest and latest.facts:
            facts[name] = replace(latest.facts, node=name)
            from_record.add(name)
        else:
            retired.add(name)
    return Baselines(folder, entries, facts, from_record, retired, named_uuids)


def _is_current(stored: Facts, in_folder: NodeEntry | None, latest: NodeEntry, named_uuids: frozenset[str]) -> bool:
    """Whether the folder's facts are the installed ones, or were collected or imported on top of those."""
    if record.shared_facts(stored, named_uuids) == latest.facts:
        return True
    is_up_to_date = in_folder is not None and in_folder.revision >= latest.revision
    return is_up_to_date and record.facts_key(stored) not in latest.superseded
