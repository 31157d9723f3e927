"""Check that our modprobe options will reach the module on a host, and whether they have yet."""

from collections.abc import Iterator, Mapping

from gresgen.common.modprobe_syntax import module_name
from gresgen.formats.driver_keys import loaded_name, same_value
from gresgen.holds import Cause
from gresgen.normalize.model import Hardware, Node
from gresgen.protocol import FileState, ModprobeSurvey
from gresgen.targets import modprobe
from gresgen.targets.guards import HostChange, Objection


class ModprobeCause(Cause):
    MODULE_NAME = (
        "its driver's module is named {module}, so the driver would not get your options. Nothing was installed on "
        "this host. Add {module} to the setting driver_modules"
    )
    OPTION_OVERRIDDEN = (
        "{source} sets {theirs}, which would override {ours} from your settings. So nothing was installed on this "
        "host. Take the option out of one of the two places"
    )


def guard(hosts: Mapping[str, HostChange]) -> Iterator[Objection]:
    for name, host in hosts.items():
        if host.hardware and not host.is_held:
            yield from _conflicts(name, host.hardware, host.survey.modprobe)


def _conflicts(name: str, hardware: Hardware, surveyed: ModprobeSurvey) -> Iterator[Objection]:
    """Other settings of our options. The last wins: files by name, then the command line."""
    wanted = modprobe.wanted_options(hardware)
    if not wanted:
        return
    modules = set(map(module_name, modprobe.module_names(hardware.settings)))
    for module in surveyed.module_names:
        if module.startswith("nvidia") and module not in modules:
            yield Objection([name], ModprobeCause.MODULE_NAME.hold(module=module))
    our_file = modprobe.PATH.rpartition("/")[2]
    for source, module, key, value in surveyed.options:
        file = source.rpartition("/")[2].rpartition(":")[0]
        if file == our_file or module not in modules or key not in wanted or same_value(value, wanted[key]):
            continue
        ours, theirs = f"{key}={wanted[key]}", f"{key}={value}"
        if not file or file > our_file:
            yield Objection([name], ModprobeCause.OPTION_OVERRIDDEN.hold(source=source, theirs=theirs, ours=ours))
        else:
            yield Objection([name], warning=f"your settings' {ours} overrides {theirs} in {source}")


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
