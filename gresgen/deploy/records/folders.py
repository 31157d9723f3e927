"""Read the facts folder and the output folder, and write their copies of the record."""

import os

from gresgen.common import atomic
from gresgen.common.content import to_text
from gresgen.errors import GresgenError
from gresgen.facts import store
from gresgen.facts.fleet_decoder import FleetDecoder
from gresgen.plan.state import record
from gresgen.plan.state.baselines import FactsFolder
from gresgen.plan.state.record import InstallRecord
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.targets import slurm
from gresgen.util.files import MIB, read_text

MAX_RECORD_BYTES = 256 * MIB


def read_facts_folder(path: str, warnings: list[str]) -> FactsFolder:
    """One damaged file does not keep the others from being read."""
    facts, damaged = {}, {}
    decoder, prefix = FleetDecoder(), os.path.join(path, "")
    names = sorted(os.listdir(path)) if os.path.isdir(path) else []
    for name in filter(store.is_facts_name, names):
        try:
            of_node = store.read_fleet_file(prefix + name, decoder)
            facts[of_node.node] = of_node
        except GresgenError as error:
            damaged[name.removesuffix(".json")] = str(error)
    return FactsFolder(path, facts, damaged, store.retired_nodes(path), read_record_copy(path, warnings))


def read_record_copy(folder: str, warnings: list[str]) -> InstallRecord:
    """A damaged record counts as none, since the hosts have it too."""
    path = os.path.join(folder, record.COPY_NAME)
    try:
        if os.path.exists(path):
            return record.decode(read_text(path, MAX_RECORD_BYTES), path)
    except GresgenError as error:
        warnings.append(about_damaged_record(error))
    return InstallRecord()


def about_damaged_record(error: GresgenError) -> str:
    return f"{error}. It is ignored, and gresgen.gpu.site writes it anew"


def write_record_copy(folder: str, new: InstallRecord, old: InstallRecord) -> None:
    if not old.last_settings or record.encode(new) != record.encode(old):
        os.makedirs(folder, exist_ok=True)
        atomic.write(os.path.join(folder, record.COPY_NAME), record.encode(new).encode())


def read_slurm_files(output_folder: str, has_nodes_conf: bool) -> SlurmCopy:
    """The Slurm files of an earlier render, which another role may be installing."""
    folder = os.path.abspath(os.path.join(output_folder, "slurm"))
    texts = {}
    for path in filter(os.path.isfile, (f"{folder}/{place.name}" for place in slurm.PLACES)):
        with open(path, "rb") as file:
            texts[path] = to_text(file.read())
    return SlurmCopy(folder, f"{folder}/nodes.conf" if has_nodes_conf else None, texts)
