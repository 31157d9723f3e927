"""Changes in the options of NVIDIA's kernel module."""

from gresgen.facts.schema import Facts
from gresgen.normalize.model import Node


def changed_options(old: Facts, new: Facts) -> dict[str, tuple[str, str]]:
    """Options that only one side has came or went with a driver release, and nobody changed them."""
    before, after = (facts.driver.params if facts.driver else {} for facts in (old, new))
    names = sorted(name for name, value in after.items() if before.get(name, value) != value)
    return {name: (before[name] or "unset", after[name] or "unset") for name in names}


def unmet_options(node: Node) -> dict[str | None, str]:
    """The values that the settings give and the running module lacks, by their names in the facts."""
    from gresgen.targets import driver_keys, modprobe

    wanted = modprobe.wanted_options(node.hardware)
    return {driver_keys.loaded_name(key): wanted[key] for key in modprobe.not_loaded(wanted, node.facts.driver)}
