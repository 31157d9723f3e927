"""The options of NVIDIA's kernel module that gresgen knows more about than their names."""

from typing import NamedTuple


class DriverKey(NamedTuple):
    # The oldest driver that the key was seen in.
    since: str | None
    # Its name in /proc/driver/nvidia/params; None if it is not shown there.
    loaded_as: str | None
    # The values that it takes, as a pattern and in words; None if any will do.
    values: tuple[str, str] | None = None


_SWITCH = ("(?:0x)?0*[01]", "0 or 1")
_BANDWIDTH = ("OFF|MIN|HALF|3QUARTER|FULL|LINKCOUNT", "OFF, MIN, HALF, 3QUARTER, FULL or LINKCOUNT")
_NUMBER = ("[0-9]+|0x[0-9a-fA-F]+", "a number")
_PAIRS = (r"(?:\s*\w+\s*=\s*\w+\s*(?:;|$))*\s*", "Key=Value;Key=Value")
_PLAIN_KEYS = (
    *("DeviceFileUID", "DeviceFileGID", "DeviceFileMode"),
    *("ModifyDeviceFiles", "RegistryDwordsPerDevice", "ExcludedGpus"),
)
KEYS = {
    "NVreg_NvLinkDisable": DriverKey("418", "NvLinkDisable", _SWITCH),
    "NVreg_RmNvlinkBandwidth": DriverKey("535", None, _BANDWIDTH),
    "NVreg_RmNvlinkBandwidthLinkCount": DriverKey("565", "RmNvlinkBandwidthLinkCount", _NUMBER),
    "NVreg_ImexChannelCount": DriverKey("550", "ImexChannelCount"),
    "NVreg_CreateImexChannel0": DriverKey("555", "CreateImexChannel0"),
    "NVreg_CoherentGPUMemoryMode": DriverKey("580", "CoherentGPUMemoryMode"),
    "NVreg_RestrictProfilingToAdminUsers": DriverKey(None, "RmProfilingAdminOnly", _SWITCH),
    "NVreg_RegistryDwords": DriverKey(None, "RegistryDwords", _PAIRS),
    **{f"NVreg_{name}": DriverKey(None, name) for name in _PLAIN_KEYS},
}


def loaded_name(key: str) -> str | None:
    return KEYS[key].loaded_as if key in KEYS else key.removeprefix("NVreg_")


def is_older(version: str, than: str) -> bool:
    return [int(part) for part in version.split(".")] < [int(part) for part in than.split(".")]


def same_value(first: str, second: str) -> bool:
    """Compare two values as the kernel does, which reads 0660 as octal and 0x10 as hexadecimal."""
    return _number_or_text(first) == _number_or_text(second)


def _number_or_text(value: str) -> int | str:
    try:
        return int(value, 8 if value.isdigit() and value[0] == "0" else 0)
    except ValueError:
        return value
