"""Will our modprobe options reach the module on this host, and have they yet?"""

from typing import Any

from gresgen.common.modprobe_syntax import module_name
from gresgen.errors import GresgenError
from gresgen.formats.driver_keys import loaded_name, same_value
from gresgen.normalize.model import Node
from gresgen.targets import modprobe
from gresgen.targets.rendering import Rendering


def check_conflicts(node: Node, surveyed: dict[str, Any], rendering: Rendering) -> None:
    """Of a repeated option the kernel keeps the last: files in name order, then the command line."""
    wanted = modprobe.wanted_options(node.hardware)
    if not wanted:
        return
    modules = set(map(module_name, modprobe.module_names(node.hardware.settings)))
    for name in surveyed["module_names"]:
        if name.startswith("nvidia") and name not in modules:
            raise GresgenError(f"its module is named {name}, which would miss the options; add it to driver_modules")
    our_file = modprobe.PATH.rpartition("/")[2]
    for source, module, key, value in surveyed["options"]:
        file = source.rpartition("/")[2].rpartition(":")[0]
        if file != our_file and module in modules and key in wanted and not same_value(value, wanted[key]):
            if not file or file > our_file:
                raise GresgenError(
                    f"{source} sets {key}={value}, which would override {key}={wanted[key]}; take one of them out"
                )
            rendering.warn([node.name], f"{key}={wanted[key]} overrides {key}={value} in {source}")


def needs_reboot(node: Node, installed: dict[str, Any] | None, changing: bool) -> bool:
    wanted, driver = modprobe.wanted_options(node.hardware), node.facts.driver
    if driver is None:
        return False
    if modprobe.not_loaded(wanted, driver):
        return True
    # Where the driver does not show a value, or an option is taken away, only the file's age tells.
    unseen = any(loaded_name(key) not in driver.params for key in wanted)
    dropping = installed is not None and changing
    return dropping or (unseen and (changing or bool(installed and installed["since_boot"])))
