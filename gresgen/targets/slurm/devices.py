"""The devices that Slurm hands out on a node: whole GPUs, AMD partitions and MIG instances."""

import itertools
import re

from msgspec import Struct

from gresgen.normalize.model import Gpu, Hardware, MigInstance
from gresgen.normalize.names import detected_mig_type, detected_type
from gresgen.targets.rendering import LayoutError
from gresgen.targets.slurm.releases import Releases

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
    vendors = list(dict.fromkeys(gpu.vendor for gpu in hardware.gpus if not gpu.withheld))
    if not vendors or hardware.settings.slurm.is_constrained or hardware.gpus[0].vendor == hardware.gpus[-1].vendor:
        return list(hardware.gpus)
    if len(vendors) > 1:
        warnings.append(
            "it has NVIDIA and AMD GPUs, and Slurm has one index for both, so only NVIDIA's are listed and AMD's stay "
            "open to all jobs. With ConstrainDevices=yes, set slurm.constrain_devices: true to list both"
        )
    return [gpu for gpu in hardware.gpus if gpu.vendor == vendors[0]]


def devices_of(gpus: list[Gpu], releases: Releases) -> list[Device]:
    """Whole GPUs come first, as under AutoDetect."""
    devices = [Device(gpu, None, WITHHELD if gpu.withheld else gpu.type) for gpu in gpus if not gpu.mig_mode]
    for gpu in gpus:
        if gpu.mig_mode and not gpu.mig:
            raise LayoutError(f"GPU {gpu.pci} is in MIG mode and has no instances; make them, and collect again")
        for instance in gpu.mig:
            if not gpu.model or not instance.profile:
                raise LayoutError(f"the facts lack the model or a MIG profile of GPU {gpu.pci}; collect on the node")
            name = detected_mig_type(gpu.model, instance.profile, instance.memory_mib, releases.invents_mig_profiles)
            if not TYPE_NAME.fullmatch(name):
                raise LayoutError(f"Slurm would name a MIG instance {name!r}, which a Gres= list cannot hold")
            devices.append(Device(gpu, instance, WITHHELD if gpu.withheld else name))
    if is_interleaved(devices):
        _lend_types_to_withheld(devices)
    return devices


def is_interleaved(devices: list[Device]) -> bool:
    types = [device.type for device in devices]
    return len(list(itertools.groupby(types))) > len(set(types))


def grouped_by_type(devices: list[Device]) -> list[Device]:
    """The order that Slurm makes of typed lines."""
    types = [device.type for device in devices]
    return sorted(devices, key=lambda device: types.index(device.type))


def check_detectable(devices: list[Device]) -> None:
    """AutoDetect gives a GPU the longest configured type that is part of its detected name."""
    longest_first = sorted({device.type for device in devices if device.type}, key=lambda name: (-len(name), name))
    for device in devices:
        if device.type and not device.mig:
            name = detected_type(device.gpu.model or "")
            if next((known for known in longest_first if known.lower() in name), None) != device.type:
                raise LayoutError(
                    f"under AutoDetect, Slurm would not give GPU {device.gpu.pci} the type {device.type}: a type must "
                    f"be part of the detected name {name!r}, and the longest such. Change it in `types`"
                )


def _lend_types_to_withheld(devices: list[Device]) -> None:
    """A withheld card between two GPUs of one type would otherwise cost the node its types."""
    lent = next((device.type for device in devices if not device.gpu.withheld), WITHHELD)
    for device in devices:
        if device.gpu.withheld:
            device.type = lent
        lent = device.type
