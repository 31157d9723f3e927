"""Choose among the records that a run finds: the fleet's on controllers and in folders, and the other hosts' parts."""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from gresgen.common.content import digest, to_bytes
from gresgen.plan.state import host_part
from gresgen.plan.state.host import Host, SlurmCluster
from gresgen.plan.state.record import InstallRecord
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.settings.site import Site


class ChosenRecord(Struct, frozen=True):
    # The record of the files that speak for the cluster.
    record: InstallRecord
    # Whether the run cannot tell that what it knows of the nodes outside it is as new as their installed lines.
    is_partial: bool = False


def files_key(copy: SlurmCopy) -> str:
    """Tells the gres.conf and nodes.conf of one run from those of another."""
    texts = (copy.texts.get(path or "", "") for path in (copy.gres_path, copy.nodes_path))
    return digest(to_bytes("\0".join(texts)))[:16]


def choose_record(
    hosts: Collection[Host],
    slurm: SlurmCluster,
    in_facts_folder: InstallRecord,
    in_output_folder: InstallRecord | None,
    from_files: InstallRecord,
) -> ChosenRecord:
    """`in_output_folder` is None in a run without that folder."""
    reference = slurm.reference
    beside_reference = [host for host in hosts if host.slurm.own_copy is reference]
    by_name = {host.name: host for host in hosts}
    controllers = [by_name[name] for name in slurm.controllers]
    whole = (host.record for host in (*controllers, *(beside_reference or hosts)) if not host.record.part_of)
    if on_host := next((each for each in whole if each.nodes), None):
        return ChosenRecord(on_host)
    parts = [host.record for host in hosts if host.record.part_of]
    in_folders = [each for each in (in_output_folder, in_facts_folder) if each and each.nodes]
    if not parts:
        return ChosenRecord(in_output_folder if in_output_folder and in_output_folder.nodes else from_files)
    has_copy = any(host.slurm.own_copy for host in hosts)
    if not controllers and reference.is_ours and (beside_reference or in_output_folder is None):
        in_folders = [each for each in in_folders if files_key(reference) in each.slurm_files]
    elif not (reference.texts or has_copy or in_output_folder):
        in_folders = [each for each in in_folders if _agrees_with_all(each, parts)]
    else:
        in_folders.append(host_part.joined(parts))
    return ChosenRecord(in_folders[0]) if in_folders else ChosenRecord(host_part.joined(parts), is_partial=True)


def agrees(whole: InstallRecord, sites: Mapping[str, Site], part: InstallRecord) -> bool:
    """Whether the fleet's record says of a node what that node's own part says. `sites` are the former's."""
    name = part.part_of
    facts = [entry.facts if (entry := each.nodes.get(name)) else None for each in (whole, part)]
    site = sites.get(whole.made_with.get(name, whole.last_settings))
    return facts[0] == facts[1] and site is not None and host_part.has_settings(part, site)


def _agrees_with_all(whole: InstallRecord, parts: list[InstallRecord]) -> bool:
    sites = whole.sites()
    return all(agrees(whole, sites, part) for part in parts)


def last_runs(records: Iterable[InstallRecord]) -> list[InstallRecord]:
    """The fleet's record with the latest settings, or else the hosts' parts that tell of a later run than that."""
    records = list(records)
    whole = max((each for each in records if not each.part_of), key=lambda each: each.settings_revision)
    return [each for each in records if each.settings_revision > whole.settings_revision] or [whole]
