"""The options that the files of a modprobe.d give to NVIDIA's modules."""

from collections.abc import Iterator
from typing import NamedTuple

from gresgen.common.modprobe_syntax import parse_options
from gresgen.formats.driver_keys import same_value
from gresgen.formats.sources import Source, SourceLocation


class ModuleOption(NamedTuple):
    place: SourceLocation
    module: str
    key: str
    value: str


def read_options(sources: list[Source]) -> Iterator[ModuleOption]:
    for source in sources:
        for line, module, key, value in parse_options(source.text):
            if module.startswith("nvidia"):
                yield ModuleOption(SourceLocation(source, line), module, key, value)


def overridden(options: list[ModuleOption]) -> Iterator[tuple[ModuleOption, ModuleOption]]:
    """Yield each option with the later one that changes its value. The module keeps only the last."""
    last: dict[tuple[str, str], ModuleOption] = {}
    for option in options:
        before = last.get((option.module, option.key))
        if before and not same_value(before.value, option.value):
            yield before, option
        last[option.module, option.key] = option
