"""Changes in the options of NVIDIA's kernel module."""

from gresgen.normalize.model import Node


def unmet_options(node: Node) -> dict[str | None, str]:
    """The values that the settings give and the running module lacks, by their names in the facts."""
    from gresgen.formats import driver_keys
    from gresgen.targets import modprobe

    wanted = modprobe.wanted_options(node.hardware)
    return {driver_keys.loaded_name(key): wanted[key] for key in modprobe.not_loaded(wanted, node.facts.driver)}
