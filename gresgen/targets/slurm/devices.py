"""The devices that Slurm hands out on a node: whole GPUs, AMD partitions and MIG instances."""

import itertools
import re

from msgspec import Struct

from gresgen.common.autodetect import detected_mig_type, detected_type
from gresgen.common.slurm_releases import Since, SlurmRelease
from gresgen.normalize.model import Gpu, Hardware, MigInstance
from gresgen.targets.rendering import LayoutError

WITHHELD = "withheld"
TYPE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]*")


class Device(Struct):
    gpu: Gpu
    mig: MigInstance | None
    type: str | None

    @property
    def memory_mib(self) -> int | None:
        return (self.mig or self.gpu).memory_mib


def scheduled_gpus(hardware: Hardware, warnings: list[str]) -> list[Gpu]:
    """The GPUs to list in gres.conf: one vendor's, unless jobs see only their own devices."""
    vendors = list(dict.fromkeys(gpu.vendor for gpu in hardware.gpus if not gpu.withheld))
    if not vendors or hardware.settings.slurm.is_constrained or hardware.gpus[0].vendor == hardware.gpus[-1].vendor:
        return list(hardware.gpus)
    if len(vendors) > 1:
        first, others = vendors[0].upper(), " and ".join(vendors[1:]).upper()
        warnings.append(
            f"it has {first} and {others} GPUs, and Slurm has one index for both, so only {first}'s are listed and "
            f"{others}'s stay open to all jobs. With ConstrainDevices=yes, set slurm.constrain_devices: true to list "
            "both"
        )
    return [gpu for gpu in hardware.gpus if gpu.vendor == vendors[0]]


def devices_of(gpus: list[Gpu], release: SlurmRelease) -> list[Device]:
    """List the devices of these GPUs. Whole GPUs come first, as under AutoDetect."""
    profile_from_size = not release.slurmd_has(Since.MIG_PROFILES_FROM_DRIVER)
    devices = [Device(gpu, None, WITHHELD if gpu.withheld else gpu.type) for gpu in gpus if not gpu.mig_mode]
    for gpu in gpus:
        if gpu.mig_mode and not gpu.mig:
            raise LayoutError(f"GPU {gpu.pci} is in MIG mode and has no instances; make them, and collect again")
        for instance in gpu.mig:
            if not gpu.model or not instance.profile:
                raise LayoutError(f"the facts lack the model or a MIG profile of GPU {gpu.pci}; collect on the node")
            name = detected_mig_type(gpu.model, instance.profile, instance.memory_mib, profile_from_size)
            if not TYPE_NAME.fullmatch(name):
                raise LayoutError(
                    f"Slurm would name a MIG instance {name!r}, which a Gres= list cannot hold. Turn MIG mode off on "
                    f"GPU {gpu.pci}, or give the node `targets: []`"
                )
            devices.append(Device(gpu, instance, WITHHELD if gpu.withheld else name))
    if is_interleaved(devices):
        # A withheld GPU between two of a type would cost the node its types.
        give_withheld_neighbours_type(devices)
    return devices


def is_interleaved(devices: list[Device]) -> bool:
    types = [device.type for device in devices]
    return len(list(itertools.groupby(types))) > len(set(types))


def grouped_by_type(devices: list[Device]) -> list[Device]:
    """The order that Slurm makes of typed lines."""
    types = [device.type for device in devices]
    return sorted(devices, key=lambda device: types.index(device.type))


def check_detectable(devices: list[Device]) -> None:
    """Refuse types that AutoDetect would not give: it picks the longest that is part of the detected name."""
    longest_first = sorted({device.type for device in devices if device.type}, key=lambda name: (-len(name), name))
    for device in devices:
        if device.type and not device.mig:
            name = detected_type(device.gpu.model or "")
            if next((known for known in longest_first if known.lower() in name), None) != device.type:
                raise LayoutError(
                    f"under AutoDetect, Slurm would not give GPU {device.gpu.pci} the type {device.type}: a type must "
                    f"be part of the detected name {name!r}, and the longest such. Change it in `types`"
                )


def give_withheld_neighbours_type(devices: list[Device]) -> None:
    """Give each withheld GPU its neighbour's type, for the nodes where a type of its own would do harm."""
    lent = next((device.type for device in devices if not device.gpu.withheld), WITHHELD)
    for device in devices:
        if device.gpu.withheld:
            device.type = lent
        lent = device.type
