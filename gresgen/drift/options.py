"""Changes in the options of NVIDIA's kernel module."""

from gresgen.facts.schema import Facts
from gresgen.settings.schema import NodeSettings


def option_changes(old: Facts, new: Facts, settings: NodeSettings) -> tuple[str, bool]:
    """A description, and whether an option has left the value that the settings give it.

    Options that only one side has came or went with a driver release, and nobody changed them.
    """
    before, after = (facts.driver.params if facts.driver else {} for facts in (old, new))
    changed = sorted(name for name, value in after.items() if before.get(name, value) != value)
    wanted = _wanted(settings) if changed else {}
    unwanted = {name for name in changed if wanted.get(name, after[name]) != after[name]}
    arrows = (
        f"{name} {before[name] or 'unset'} -> {after[name] or 'unset'}"
        + (f" (the settings give {wanted[name]})" if name in unwanted else "")
        for name in changed
    )
    return "; ".join(arrows), bool(unwanted)


def _wanted(settings: NodeSettings) -> dict[str, str]:
    wanted = {name.removeprefix("NVreg_"): str(v) for name, v in settings.driver_options.items() if v is not None}
    if settings.nvlink:
        wanted["NvLinkDisable"] = str(int(settings.nvlink == "disabled"))
    if settings.profiling:
        wanted["RmProfilingAdminOnly"] = str(int(settings.profiling == "admins"))
    return wanted
