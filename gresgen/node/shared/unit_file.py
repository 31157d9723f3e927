"""Read from a systemd unit how it starts its daemon.

`systemctl show` cannot do that: it reads no EnvironmentFile=, expands no $OPTIONS, and drops the quotes of a command.
"""

import glob
import os
import re
from typing import Dict, List, Sequence, Tuple

from gresgen.node.shared.sysroot import Sysroot

# In systemd's order of precedence.
UNIT_FOLDERS = (
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
)
# As in systemd, a quote that is never closed runs to the end of the text.
_QUOTED = r"""'[^']*'?|"(?:\\.|[^"\\])*"?"""
_WORD = rf"""(?s)(?:{_QUOTED}|\\.|[^\s'"\\])+"""
# In an environment file, a quote counts only at the start of a value, or right after another quoted part.
_ASSIGNMENT = rf"(?ms)^[ \t]*(\w+)[ \t]*=[ \t]*((?:{_QUOTED})*)((?:\\.|[^\n\\])*)"


def read_command(sysroot: Sysroot, unit: str, programs: Sequence[str]) -> Tuple[List[str], Dict[str, str]]:
    """The words of the last ExecStart=, from the program with one of these names on, and the unit's environment."""
    text = _unit_text(sysroot, unit)
    environment = _environment(sysroot, text)
    line = ["", *_values(text, "ExecStart")][-1]
    words = _expanded(line.lstrip("-@:+!"), environment)
    # The daemon may stand behind a wrapper such as numactl, or in a script for sh -c, where it comes last.
    scripts = [script for option, script in zip(words, words[1:]) if re.fullmatch(r"-\w*c", option)]
    in_scripts = [_expanded(part, environment) for script in scripts for part in re.split(r"[;&|]", script)]
    for command in [*reversed(in_scripts), words]:
        for position, word in enumerate(command):
            if os.path.basename(word) in programs:
                return command[position:], environment
    return [], environment


def _unit_text(sysroot: Sysroot, unit: str) -> str:
    """The unit's file and then its drop-ins in systemd's order, without comments and with continued lines joined."""
    files = (sysroot.text(f"{folder}/{unit}") for folder in UNIT_FOLDERS)
    drop_ins = {
        name: f"{folder}/{unit}.d/{name}"
        for folder in reversed(UNIT_FOLDERS)
        for name in sysroot.names(f"{folder}/{unit}.d")
        if name.endswith(".conf")
    }
    main = next((text for text in files if text is not None), "")
    text = "\n".join([main, *(sysroot.text(drop_ins[name]) or "" for name in sorted(drop_ins))])
    return re.sub(r"\\\r?\n", " ", re.sub(r"(?m)^[ \t]*[#;].*\n?", "", text))


def _values(text: str, key: str) -> List[str]:
    """A unit's values for a key. An empty one clears those before it."""
    values: List[str] = []
    for value in re.findall(rf"(?m)^[ \t]*{key}[ \t]*=(.*)", text):
        values = [*values, value.strip()] if value.strip() else []
    return values


def _environment(sysroot: Sysroot, text: str) -> Dict[str, str]:
    pairs = (word.partition("=") for line in _values(text, "Environment") for word in _words(line))
    environment = {name: value for name, _, value in pairs}
    for pattern in _values(text, "EnvironmentFile"):
        for path in sorted(glob.glob(glob.escape(sysroot.prefix) + pattern.lstrip("-"))):
            for name, quoted, rest in re.findall(_ASSIGNMENT, sysroot.text(path[len(sysroot.prefix) :]) or ""):
                environment[name] = _unquoted(quoted) + _unescaped(rest.rstrip())
    return environment


def _expanded(line: str, environment: Dict[str, str]) -> List[str]:
    """Split a command line as systemd does: $NAME gives any number of words, and ${NAME} stays in its word."""
    words: List[str] = []
    for word in _words(line):
        if re.fullmatch(r"\$\w+", word):
            words += _words(environment.get(word[1:], ""))
        else:
            words.append(re.sub(r"\$\{(\w+)\}", lambda name: environment.get(name[1], ""), word))
    return words


def _words(line: str) -> List[str]:
    return [_unquoted(word) for word in re.findall(_WORD, line)]


def _unquoted(text: str) -> str:
    parts = re.findall(r"""(?s)'([^']*)'?|"((?:\\.|[^"\\])*)"?|(\\.|.)""", text)
    return "".join(single + _unescaped(double + bare) for single, double, bare in parts)


def _unescaped(text: str) -> str:
    """A backslash before the end of a line continues that line."""
    return re.sub(r"\\(?:\n|(.))", r"\1", text)
