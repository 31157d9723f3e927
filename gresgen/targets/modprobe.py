"""Options for NVIDIA's kernel module."""

from gresgen.facts.schema import Driver
from gresgen.formats.driver_keys import KEYS, is_older, loaded_name, same_value
from gresgen.normalize.model import Hardware
from gresgen.settings.schema import NodeSettings
from gresgen.targets.rendering import NodeRenderError, Rendering

PATH = "/etc/modprobe.d/gresgen-nvidia.conf"
# dracut copies modprobe.d only into a host-only image, unless this file tells it to.
DRACUT_PATH = "/etc/dracut.conf.d/gresgen-nvidia.conf"
NODE_PATHS = (PATH, DRACUT_PATH)
BANDWIDTH, LINK_COUNT = "NVreg_RmNvlinkBandwidth", "NVreg_RmNvlinkBandwidthLinkCount"
# The driver reads the link count only under this bandwidth mode.
BY_LINK_COUNT = "LINKCOUNT"
# Debian renames the module, and udev then loads it without the options of "nvidia".
MODULES = ("nvidia", "nvidia-current", "nvidia-current-open", "nvidia-tesla")


def module_names(settings: NodeSettings) -> list[str]:
    return list(dict.fromkeys([*MODULES, *settings.driver_modules]))


def wanted_options(hardware: Hardware) -> dict[str, str]:
    return options_in(hardware.settings) if hardware.nvidia_gpus else {}


def options_in(settings: NodeSettings) -> dict[str, str]:
    """Give the module's options by key. A setting with a name of its own wins over driver_options."""
    named = {
        "NVreg_NvLinkDisable": settings.nvlink and int(settings.nvlink == "disabled"),
        BANDWIDTH: settings.nvlink_bandwidth and settings.nvlink_bandwidth.upper(),
        LINK_COUNT: settings.nvlink_link_count,
        "NVreg_RestrictProfilingToAdminUsers": settings.profiling and int(settings.profiling == "admins"),
    }
    given = [*settings.driver_options.items(), *named.items()]
    options = {key: str(value) for key, value in given if value is not None}
    if _limits_links(options):
        options.setdefault(BANDWIDTH, BY_LINK_COUNT)
    return dict(sorted(options.items()))


def _limits_links(options: dict[str, str]) -> bool:
    return not same_value(options.get(LINK_COUNT, "0"), "0")


def not_loaded(options: dict[str, str], driver: Driver | None) -> list[str]:
    """The keys that the running module is known to have other values for."""
    shown = {key: driver.params.get(loaded_name(key) or "") for key in options} if driver else {}
    return [key for key, value in shown.items() if value is not None and not same_value(value, options[key])]


def render(rendering: Rendering) -> None:
    for hardware, names in rendering.fleet.classes.items():
        options = wanted_options(hardware)
        if not options:
            continue
        for key, value in hardware.settings.driver_options.items():
            if value is not None and not same_value(str(value), options[key]):
                cause = f"driver_options sets {key}={value}, and another setting makes it {options[key]}"
                raise NodeRenderError(names, f"{cause}. The driver takes only one value, so keep one of the two")
        if options.get("NVreg_NvLinkDisable") == "1" and any(gpu.switch_lanes for gpu in hardware.gpus):
            rendering.warn(
                names,
                "it has NVSwitches. Disabling NVLink moves all traffic between its GPUs to PCIe, and the fabric "
                "manager may not start. If that is not meant, set nvlink in an override for the other nodes only",
            )
        if _limits_links(options) and options[BANDWIDTH] != BY_LINK_COUNT:
            rendering.warn(
                names,
                f"the driver ignores the link count beside {BANDWIDTH}={options[BANDWIDTH]}, so jobs do not get that "
                "number of links. Set only one of the two",
            )
        _check_drivers(rendering, names, options)
        text = rendering.text("modprobe/nvidia.conf", modules=module_names(hardware.settings), options=options)
        rendering.add_to_nodes(names, PATH, text)
        rendering.add_to_nodes(names, DRACUT_PATH, rendering.text("modprobe/dracut.conf", path=PATH))


def _check_drivers(rendering: Rendering, names: list[str], options: dict[str, str]) -> None:
    """Refuse or warn of options that a node's driver lacks, since the kernel would ignore them silently."""
    drivers = {name: driver for name in names if (driver := rendering.fleet.nodes[name].facts.driver)}
    # The link count goes first, since it needs a newer driver than the bandwidth mode that comes with it.
    for key in sorted(options, key=lambda key: key != LINK_COUNT):
        unlisted = {name: driver for name, driver in drivers.items() if loaded_name(key) not in driver.params}
        if key not in KEYS:
            if doubtful := [name for name, driver in unlisted.items() if driver.params]:
                effect = "so jobs may run without that option. Check its spelling in driver_options"
                rendering.warn(doubtful, f"its driver does not list {key}, {effect}")
            continue
        since = KEYS[key].since or "0"
        if old := [name for name, driver in unlisted.items() if driver.version and is_older(driver.version, since)]:
            advice = "Upgrade the driver, or set the option in an override for the other nodes only"
            raise NodeRenderError(old, f"{key} needs driver {since} or later, and its driver would ignore it. {advice}")
