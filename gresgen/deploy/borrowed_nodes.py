"""What a play must know of the nodes whose lines come, or came, from another node's facts."""

from gresgen.deploy.record import InstallRecord
from gresgen.errors import GresgenError
from gresgen.normalize.model import Fleet
from gresgen.targets.slurm.fleet_layout import lay_out_fleet


def needing_our_files(fleet: Fleet) -> set[str]:
    """The nodes with borrowed facts whose gres.conf lines name the symlinks that the boot unit makes."""
    borrowing = [hardware for hardware in fleet.classes if hardware.is_borrowed]
    layouts = lay_out_fleet(fleet) if borrowing else {}
    with_symlinks = (each for each in borrowing if each in layouts and layouts[each].uses_stable_paths)
    return {name for hardware in with_symlinks for name in fleet.classes[hardware]}


def installed_lenders(record: InstallRecord) -> dict[str, str]:
    """For each node whose installed lines were made from borrowed facts, the node that lent them."""
    without_facts = [name for name in record.made_with if not (name in record.nodes and record.nodes[name].facts)]
    lenders = {key: _lenders_in(record, key) for key in {record.made_with[name] for name in without_facts}}
    return {name: lender for name in without_facts if (lender := lenders[record.made_with[name]].get(name))}


def _lenders_in(record: InstallRecord, settings_key: str) -> dict[str, str]:
    try:
        return record.site(settings_key).lender_of
    except GresgenError:
        # Another release wrote them. Their nodes then keep their lines, and changes to them need consent.
        return {}
