"""The files with which NVIDIA's mig-parted splits a node's cards as the setting mig_layout says, at each boot."""

from collections import Counter
from collections.abc import Iterator, Mapping

from gresgen.common.mig import PARTED_CONFIG_NAME, PARTED_PROGRAM, PARTED_UNIT, layout_of
from gresgen.holds import Cause
from gresgen.normalize.model import Fleet, Hardware
from gresgen.targets.boot import UNITS
from gresgen.targets.guards import HostChange, Objection
from gresgen.targets.rendering import NodeRenderError, Rendering

PATH = "/etc/gresgen/mig-parted.yaml"
# mig-parted rewrites its own override.conf, so ours must sort after that.
DROP_IN = f"{UNITS}/{PARTED_UNIT}.d/zz-gresgen.conf"
NODE_PATHS = (PATH, DROP_IN)
_HOW_TO_END = f"Give them the mig_layout `whole` and run gresgen.gpu.rollout. To split them yourself, delete {DROP_IN}"


class MigCause(Cause):
    NO_MIG_PARTED = (
        f"mig_layout needs NVIDIA's {PARTED_PROGRAM} and its unit {PARTED_UNIT}, and this node lacks them. So "
        "{held_back}. Install NVIDIA's package nvidia-mig-manager"
    )
    LAYOUT_WOULD_NOT_LAST = (
        "its root is a {kind} file system, so its next boot would lose mig-parted's file and the instances. So "
        "{held_back}. Take mig_layout out for this node, and have its image split the cards"
    )
    STILL_SPLIT = f"its cards are split, and would lose their MIG instances at the next boot. {_HOW_TO_END}"


def refuse_impossible_layouts(fleet: Fleet) -> None:
    """Every target's files follow from the layout, so this comes before any of them."""
    for hardware, names in fleet.classes.items():
        if cause := hardware.has_mig_layout and _why_impossible(hardware):
            raise NodeRenderError(names, f"mig_layout: {cause}")


def _why_impossible(hardware: Hardware) -> str | None:
    if hardware.unfit_layout:
        return hardware.unfit_layout
    if set(hardware.settings.targets) != {"slurm"}:
        return "it serves only Slurm, and this node has another scheduler. Set it in an override for Slurm's nodes"
    if hardware.settings.image:
        return "a layout belongs to one node's cards, and `image: true` gives many nodes one tree. Take one of them out"
    if hardware.settings.slurm.mig == "static" and any(gpu.mig_mode for gpu in hardware.gpus):
        return "slurm.mig: static names instances by their ids, which can change at each boot. Take that setting out"
    if any(gpu.withheld for gpu in hardware.gpus) and any(gpu.mig_mode for gpu in hardware.gpus):
        return "Slurm finds the instances by AutoDetect, which cannot `withhold` a card. Take one of the settings out"
    if any(gpu.nvml_index is None for gpu in hardware.nvidia_gpus):
        return "mig-parted names cards by NVML's index, which the facts lack. Collect them on the node"
    return None


def render(rendering: Rendering) -> None:
    for hardware, names in rendering.fleet.classes.items():
        if hardware.has_mig_layout:
            # mig-parted's own check fails unless every card is named, so the others get what they have.
            cards = [
                (gpu.nvml_index, gpu.pci, Counter(layout_of(instance.profile for instance in gpu.mig)))
                for gpu in hardware.nvidia_gpus
            ]
            rendering.add_to_nodes(
                names, PATH, rendering.text("mig/mig-parted.yaml", name=PARTED_CONFIG_NAME, cards=cards)
            )
            rendering.add_to_nodes(names, DROP_IN, rendering.text("mig/unit.conf", name=PARTED_CONFIG_NAME, path=PATH))


def install_guard(hosts: Mapping[str, HostChange]) -> Iterator[Objection]:
    for name, host in hosts.items():
        if host.hardware and host.hardware.has_mig_layout and not host.is_held:
            if not host.survey.has_mig_parted:
                yield Objection([name], MigCause.NO_MIG_PARTED.hold())
            if host.is_stateless:
                yield Objection([name], MigCause.LAYOUT_WOULD_NOT_LAST.hold(kind=host.survey.volatile_root))
        elif _would_lose_instances(host):
            yield Objection([name], path_to_keep=PATH)
            warning = f"mig_layout no longer names its cards, so each boot splits them as before. {_HOW_TO_END}"
            yield Objection([name], path_to_keep=DROP_IN, warning=warning)


def removal_guard(hosts: Mapping[str, HostChange]) -> Iterator[Objection]:
    return (Objection([name], MigCause.STILL_SPLIT.hold()) for name in hosts if _would_lose_instances(hosts[name]))


def _would_lose_instances(host: HostChange) -> bool:
    is_split = host.hardware is not None and any(gpu.mig for gpu in host.hardware.gpus)
    return is_split and host.texts.get(DROP_IN, "") is None
