"""The syntax of modprobe.d, as kmod reads it."""

import re
from typing import Iterator, List, Tuple

WORD = re.compile(r'(?:[^\s"]|"[^"]*"?)+')


def module_name(name: str) -> str:
    """Spell a module's name in one way, since kmod takes - and _ for the same."""
    return name.replace("_", "-")


def commands(text: str) -> Iterator[Tuple[int, List[str]]]:
    start, pending = 1, []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        pending.append(line[:-1] if line.endswith("\\") else line)
        if not line.endswith("\\"):
            yield start, WORD.findall("".join(pending))
            start, pending = number + 1, []


def parse_options(text: str) -> List[Tuple[int, str, str, str]]:
    """List each option as (line, module, key, value). As in kmod, a trailing '# comment' is more options."""
    options = []
    for number, words in commands(text):
        if words[:1] != ["options"]:
            continue
        for word in words[2:]:
            key, _, value = word.partition("=")
            options.append((number, module_name(words[1]), key, value.strip('"')))
    return options
