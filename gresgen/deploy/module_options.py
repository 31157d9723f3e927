"""Check that our modprobe options will reach the module on a host, and whether they have yet."""

from gresgen.common.modprobe_syntax import module_name
from gresgen.deploy.protocol import FileState, ModprobeSurvey
from gresgen.errors import GresgenError
from gresgen.formats.driver_keys import loaded_name, same_value
from gresgen.normalize.model import Node
from gresgen.targets import modprobe
from gresgen.targets.rendering import Rendering


def check_conflicts(node: Node, surveyed: ModprobeSurvey, rendering: Rendering) -> None:
    """Raise GresgenError if another setting would undo ours. The last wins: files by name, then the command line."""
    wanted = modprobe.wanted_options(node.hardware)
    if not wanted:
        return
    modules = set(map(module_name, modprobe.module_names(node.hardware.settings)))
    for name in surveyed.module_names:
        if name.startswith("nvidia") and name not in modules:
            raise GresgenError(
                f"its driver's module is named {name}, so the driver would not get your options. Nothing was installed "
                f"on this host. Add {name} to the setting driver_modules"
            )
    our_file = modprobe.PATH.rpartition("/")[2]
    for source, module, key, value in surveyed.options:
        file = source.rpartition("/")[2].rpartition(":")[0]
        if file != our_file and module in modules and key in wanted and not same_value(value, wanted[key]):
            if not file or file > our_file:
                raise GresgenError(
                    f"{source} sets {key}={value}, which would override {key}={wanted[key]} from your settings. So "
                    "nothing was installed on this host. Take the option out of one of the two places"
                )
            rendering.warn([node.name], f"your settings' {key}={wanted[key]} overrides {key}={value} in {source}")


def needs_reboot(node: Node, installed: FileState | None, changing: bool) -> bool:
    """Whether the running driver has other options than our file gives it."""
    wanted, driver = modprobe.wanted_options(node.hardware), node.facts.driver
    if driver is None:
        return False
    if modprobe.not_loaded(wanted, driver):
        return True
    # Where the driver does not show a value, or an option is taken away, only the file's age tells.
    unseen = any(loaded_name(key) not in driver.params for key in wanted)
    dropping = installed is not None and changing
    return dropping or (unseen and (changing or bool(installed and installed.since_boot)))
