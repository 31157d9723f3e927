"""Rules for the options of NVIDIA's kernel module in modprobe.d."""

import re

from gresgen.formats.driver_keys import KEYS, is_older
from gresgen.formats.modprobe import overridden, read_options
from gresgen.formats.problems import clip
from gresgen.formats.sources import Source, SourceLocation
from gresgen.lint.context import Context
from gresgen.lint.findings import Hits, RuleSet

_BY_LOWER_CASE = {key.lower(): key for key in KEYS}


class ModprobeFolder:
    """The files of one modprobe.d, in kmod's order, and the version of the driver that reads them if it is known."""

    def __init__(self, sources: list[Source], context: Context) -> None:
        self.sources, self.options = sources, list(read_options(sources))
        # The files in OUT/nodes/NODE/etc/modprobe.d are that node's.
        owner = re.search(r"([^/]+)/etc/[^/]+/[^/]+$", sources[0].path)
        node = context.fleet.nodes.get(owner[1]) if context.fleet and owner else None
        self.driver = node.facts.driver.version if node and node.facts.driver else None


RULES: RuleSet[ModprobeFolder] = RuleSet("modprobe")


@RULES.warning(
    reason="kmod hands the comment's words to the module as options.",
    fix="Put the comment on a line of its own.",
)
def modprobe_comment(folder: ModprobeFolder) -> Hits:
    for option in folder.options:
        if option.key.startswith("#"):
            yield option.place, "a comment follows the options"


@RULES.warning(
    reason="kmod skips the file or its first line, so the options there do nothing.",
    fix="End the file's name with .conf, and save it without a byte order mark.",
)
def modprobe_ignored(folder: ModprobeFolder) -> Hits:
    for source in dict.fromkeys(option.place.source for option in folder.options):
        if not source.path.endswith(".conf"):
            yield SourceLocation(source, 1), "the name does not end with .conf"
        elif source.has_bom and source.text.startswith("options"):
            yield SourceLocation(source, 1), "the file starts with a byte order mark"


@RULES.warning(
    reason="The kernel ignores an option that the module does not have.",
    fix="Correct the key, or upgrade the driver.",
)
def modprobe_key(folder: ModprobeFolder) -> Hits:
    for place, _, key, _ in folder.options:
        known = _BY_LOWER_CASE.get(key.lower()) or _BY_LOWER_CASE.get(f"nvreg_{key.lower()}")
        if known and known != key:
            yield place, f"{key} is spelt {known}"
        elif key.startswith("NVreg_GpuNvLinkBw"):
            yield place, f"{clip(key)} does not exist; NVreg_RmNvlinkBandwidth does"
        elif known and folder.driver and is_older(folder.driver, KEYS[known].since or "0"):
            yield place, f"{key} needs driver {KEYS[known].since}, and the facts show {folder.driver}"


@RULES.warning(
    reason="The driver ignores the value, or the module does not load.",
    fix="Write a value that the option takes.",
)
def modprobe_value(folder: ModprobeFolder) -> Hits:
    for place, _, key, value in folder.options:
        values = KEYS[key].values if key in KEYS else None
        if values and (len(value) > 1024 or not re.fullmatch(values[0], value)):
            yield place, f"{key} takes {values[1]}, and not {clip(value)!r}"


@RULES.warning(
    reason="kmod joins all files in the order of their names, and the module keeps only the last value.",
    fix="Set the option in one place. Join RegistryDwords with semicolons.",
)
def modprobe_conflict(folder: ModprobeFolder) -> Hits:
    for before, (place, _, key, value) in overridden(folder.options):
        if key.startswith("NVreg_"):
            yield place, f"{clip(key)}={clip(value)} replaces {clip(before.value)} of {before.place}"


@RULES.warning(
    reason="Debian names the module nvidia-current, and udev loads it without the options of nvidia.",
    fix="Repeat the options under that name.",
)
def modprobe_module_name(folder: ModprobeFolder) -> Hits:
    texts = "\n".join(source.text for source in folder.sources)
    if re.search(r"^(?:install|alias)[ \t]+nvidia[ \t].*nvidia-current", texts, re.MULTILINE):
        renamed = {option.key for option in folder.options if option.module.startswith("nvidia-current")}
        for place, module, key, _ in folder.options:
            if module == "nvidia" and key.startswith("NVreg_") and key not in renamed:
                yield place, f"{clip(key)} is set only for the name nvidia"
