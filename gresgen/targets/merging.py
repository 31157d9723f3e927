"""Edit a site's own file line by line, and keep every other byte."""

import re
from collections.abc import Callable
from typing import NamedTuple

# (key, their value, our value) -> the value to stand in the file
Combine = Callable[[str, str, str], str]


class MergeError(ValueError):
    """The site's file is not in a state that can be edited safely."""


class FittedText(NamedTuple):
    """Our text as it suits one site's file, with the hosts that were left out because that file does not list them."""

    text: str
    unlisted_hosts: list[str]


def line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def append(text: str, lines: list[str]) -> str:
    end = line_end(text)
    gap = end if lines and text and not text.endswith("\n") else ""
    return text + gap + "".join(line + end for line in lines)


def content_lines(ours: str) -> list[str]:
    return [line for line in ours.splitlines() if line.strip() and not line.startswith("#")]


def merge_keys(theirs: str, ours: str, pattern: str, combine: Combine | None = None, any_case: bool = False) -> str:
    """Set our keys where the site has them, and add the rest. `pattern` has the groups `key` and `value`."""
    line_form = re.compile(f"^\ufeff?{pattern}", re.MULTILINE)
    wanted = {match["key"]: match for line in content_lines(ours) if (match := line_form.match(line))}
    present = set()

    def edit(match: re.Match[str]) -> str:
        key = match["key"].lower() if any_case else match["key"]
        if key not in wanted:
            return match[0]
        present.add(key)
        start, end = (position - match.start() for position in match.span("value"))
        value = combine(key, match["value"], wanted[key]["value"]) if combine else wanted[key]["value"]
        return match[0][:start] + value + match[0][end:]

    edited = line_form.sub(edit, theirs)
    return append(edited, [match.string for key, match in wanted.items() if key not in present])
