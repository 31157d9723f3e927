"""Which facts hold for each node before this run's are looked at: the folder's, or those that are installed."""

import os
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gresgen.deploy import record
from gresgen.deploy.record import InstallRecord, NodeEntry
from gresgen.errors import GresgenError
from gresgen.facts import store
from gresgen.facts.fleet_decoder import FleetDecoder
from gresgen.facts.schema import Facts
from gresgen.settings.site import Site
from gresgen.util.files import MIB, read_text

MAX_RECORD_BYTES = 256 * MIB


class FactsFolder:
    """All that a facts folder holds. One damaged file does not keep the others from being read."""

    def __init__(self, path: str | None) -> None:
        """None stands for no folder, which holds nothing."""
        self.path = path or ""
        self.facts: dict[str, Facts] = {}
        # The cause, for each node whose file cannot be read.
        self.damaged: dict[str, str] = {}
        self.retired: set[str] = set()
        if path is not None:
            self._read(path)

    def _read(self, path: str) -> None:
        self.retired = store.retired_nodes(path)
        decoder, prefix = FleetDecoder(), os.path.join(path, "")
        for name in filter(store.is_facts_name, sorted(os.listdir(path)) if os.path.isdir(path) else []):
            try:
                facts = store.read_fleet_file(prefix + name, decoder)
                self.facts[facts.node] = facts
            except GresgenError as error:
                self.damaged[name[: -len(".json")]] = str(error)


def read_record_copy(folder: str | None, warnings: list[str]) -> InstallRecord:
    """The record in a folder on the controller. A damaged one counts as none, since the hosts have it too."""
    path = os.path.join(folder or "", record.COPY_NAME)
    try:
        if folder and os.path.exists(path):
            return record.decode(read_text(path, MAX_RECORD_BYTES), path)
    except GresgenError as error:
        warnings.append(f"{error}. It is ignored, and gresgen.gpu.site writes it anew")
    return InstallRecord()


class Baselines:
    """Each known node's facts, from the folder unless a record shows that the folder is behind."""

    def __init__(
        self, folder: FactsFolder, folder_record: InstallRecord, installed: Sequence[InstallRecord], site: Site
    ) -> None:
        self.folder, self.folder_record = folder, folder_record
        self.named_uuids = record.named_uuids(site)
        self.entries = record.latest_entries([*installed, folder_record])
        self.facts: dict[str, Facts] = {}
        # The nodes whose facts come from a record, and so lack the driver, the modes and most UUIDs.
        self.from_record: set[str] = set()
        self.retired: set[str] = set()
        for name in {*folder.facts, *folder.retired, *self.entries}:
            self._choose(name, self.entries.get(name))

    def _choose(self, name: str, latest: NodeEntry | None) -> None:
        stored, known = self.folder.facts.get(name), self.folder_record.nodes.get(name)
        if stored and (latest is None or self._is_current(stored, known, latest)):
            self.facts[name] = stored
        elif not stored and name in self.folder.retired and (known is None or known.facts or known == latest):
            self.retired.add(name)
        elif latest and latest.facts:
            self.facts[name] = replace(latest.facts, node=name)
            self.from_record.add(name)
        else:
            self.retired.add(name)

    def _is_current(self, stored: Facts, known: NodeEntry | None, latest: NodeEntry) -> bool:
        """Whether the folder's facts are the installed ones, or were collected or imported on top of those."""
        if record.shared_facts(stored, self.named_uuids) == latest.facts:
            return True
        is_up_to_date = known is not None and known.revision >= latest.revision
        return is_up_to_date and record.facts_key(stored) not in latest.superseded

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
