"""What a play must know of the nodes whose lines come, or came, from another node's facts."""

from gresgen.deploy.record import InstallRecord
from gresgen.errors import GresgenError
from gresgen.normalize.model import Fleet
from gresgen.targets.slurm.layout import lay_out_fleet


def needing_our_files(fleet: Fleet) -> set[str]:
    """The nodes with borrowed facts whose gres.conf lines name the links that the boot unit makes."""
    borrowing = [hardware for hardware in fleet.classes if hardware.is_borrowed]
    layouts = lay_out_fleet(fleet) if borrowing else {}
    with_links = (each for each in borrowing if each in layouts and layouts[each].relies_on["links"])
    return {name for hardware in with_links for name in fleet.classes[hardware]}


def installed_models(record: InstallRecord) -> dict[str, str]:
    """For each node whose installed lines were made from borrowed facts, the node that lent them."""
    without_facts = [name for name in record.made_with if not (name in record.nodes and record.nodes[name].facts)]
    models = {key: _models_in(record, key) for key in {record.made_with[name] for name in without_facts}}
    return {name: model for name in without_facts if (model := models[record.made_with[name]].get(name))}


def _models_in(record: InstallRecord, settings_key: str) -> dict[str, str]:
    try:
        return record.site(settings_key).model_of
    except GresgenError:
        # Another release wrote them. Their nodes then keep their lines, and changes to them need consent.
        return {}
