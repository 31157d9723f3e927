"""The options of NVIDIA's kernel module that gresgen knows more about than their names."""

from typing import NamedTuple


class DriverKey(NamedTuple):
    # The oldest driver that the key was seen in.
    since: str | None
    # Its name in /proc/driver/nvidia/params; None if it is not shown there.
    loaded_as: str | None


KEYS = {
    "NVreg_NvLinkDisable": DriverKey("418", "NvLinkDisable"),
    "NVreg_RmNvlinkBandwidth": DriverKey("535", None),
    "NVreg_RmNvlinkBandwidthLinkCount": DriverKey("565", "RmNvlinkBandwidthLinkCount"),
    "NVreg_ImexChannelCount": DriverKey("550", "ImexChannelCount"),
    "NVreg_CreateImexChannel0": DriverKey("555", "CreateImexChannel0"),
    "NVreg_CoherentGPUMemoryMode": DriverKey("580", "CoherentGPUMemoryMode"),
    "NVreg_RestrictProfilingToAdminUsers": DriverKey(None, "RmProfilingAdminOnly"),
    **{
        f"NVreg_{name}": DriverKey(None, name)
        for name in (
            *("DeviceFileUID", "DeviceFileGID", "DeviceFileMode", "ModifyDeviceFiles"),
            *("RegistryDwords", "RegistryDwordsPerDevice", "ExcludedGpus"),
        )
    },
}


def loaded_name(key: str) -> str | None:
    return KEYS[key].loaded_as if key in KEYS else key.removeprefix("NVreg_")


def is_older(version: str, than: str) -> bool:
    return [int(part) for part in version.split(".")] < [int(part) for part in than.split(".")]


def same_value(first: str, second: str) -> bool:
    """The kernel reads 0660 as octal and 0x10 as hexadecimal, and shows both in decimal."""
    return _number_or_text(first) == _number_or_text(second)


def _number_or_text(value: str) -> int | str:
    try:
        return int(value, 8 if value.isdigit() and value[0] == "0" else 0)
    except ValueError:
        return value
