"""Judge the keys and values of slurm.conf and cgroup.conf by the table of keys.

A false error would keep a working cluster's admin from installing. So a flaw is fatal only if every release that may
read the file is known to exit on it. Any other refusal is reported as "may-be-refused".
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from gresgen.common.slurm_releases import NEWEST, FleetReleases
from gresgen.formats.problems import clip
from gresgen.formats.slurm import MAX_PAIRS, Flaw, Statement, describe_stray_text, split_pairs
from gresgen.formats.slurm_keys import SECTION_OF_LINE, SECTIONS, SLURM_CONF, TESTED_RELEASES, Key, keys_of
from gresgen.formats.slurm_values import KINDS, Number
from gresgen.formats.sources import SourceLocation
from gresgen.formats.spelling import closest, one_slip_from

# The search for the key that was meant is slow, and a file with more unknown keys than this is no slurm.conf.
MAX_SUGGESTIONS = 100
# Slurm does not look at the first key where the second is there too.
_READ_IN_PLACE_OF = {
    "acctgatherinfinibandtype": "acctgatherinterconnecttype",
    "cryptotype": "credtype",
    "propagateresourcelimits": "propagateresourcelimitsexcept",
    "shared": "oversubscribe",
}


class Verdict(NamedTuple):
    """What one release makes of a key and its value."""

    id: str
    message: str
    exits: bool
    certain: bool = True


class KeyCheck:
    """Finds the flaws of Key=Value pairs, for the releases of one cluster."""

    def __init__(self, releases: FleetReleases) -> None:
        self._assumed = releases.newest is None
        self._versions = sorted({(version or NEWEST)[:5] for version in releases}, reverse=True)
        around = [TESTED_RELEASES] if self._assumed else [_tested_around(version) for version in self._versions]
        # The tested releases that must all exit for a flaw to be fatal. None if no test bears on these releases.
        self._witnesses = {version for each in around for version in each} if all(around) else None
        self._is_tested = not self._assumed and set(self._versions) <= set(TESTED_RELEASES)
        self._unknown: dict[tuple[str, str], Verdict] = {}
        self._of_pair = functools.cache(self._flaws_of_pair)

    def flaws_of_lines(
        self, section: str, statements: list[Statement]
    ) -> Iterator[tuple[SourceLocation, tuple[Flaw, ...]]]:
        """Judge the lines of SLURM_CONF, apart from node lines, or those of CGROUP_CONF."""
        last = {statement.key.lower(): statement for statement in statements}
        for statement in statements:
            place, name, value, rest = statement
            is_in_force = last[name.lower()] is statement and _READ_IN_PLACE_OF.get(name.lower()) not in last
            yield place, self._of_pair(section, name, value, is_in_force)
            if section == SLURM_CONF and name.lower() in SECTION_OF_LINE:
                yield place, tuple(self._flaws_of_rest(SECTION_OF_LINE[name.lower()], rest))
            elif rest:
                yield place, (("syntax", f"what follows the value of {clip(name)} needs its own line"),)

    def _flaws_of_rest(self, section: str | None, rest: str) -> Iterator[Flaw]:
        pairs, left = split_pairs(rest)
        if left:
            yield "syntax", describe_stray_text(left)
        if not section:
            return
        last = {name.lower(): value for name, value in pairs}
        for name, value in pairs[:MAX_PAIRS]:
            is_in_force = last[name.lower()] == value and _READ_IN_PLACE_OF.get(name.lower()) not in last
            yield from self._of_pair(section, name, value, is_in_force)

    def _flaws_of_pair(self, section: str, name: str, value: str, is_in_force: bool) -> tuple[Flaw, ...]:
        """Judge one pair. Of a value that a later one replaces, Slurm reads only numbers and yes or no."""
        verdicts = [self._verdict(section, name, value, version, is_in_force) for version in self._versions]
        found = sorted(filter(None, verdicts), key=lambda verdict: not verdict.exits)
        if not found:
            return ()
        id, message, exits, certain = found[0]
        if not exits:
            return ((id, message),)
        others = (self._verdict(section, name, value, version, is_in_force) for version in self._witnesses or ())
        if certain and self._witnesses and all(each and each.exits and each.certain for each in (*verdicts, *others)):
            return ((id, message),)
        return (("may-be-refused", message),)

    def _verdict(self, section: str, name: str, value: str, version: str, is_in_force: bool) -> Verdict | None:
        key = keys_of(section).get(name.lower())
        if key is None:
            return self._unknown_key(section, name)
        word, instead = key.word, f"; write {key.replacement} in its place" if key.replacement else ""
        if version < word.added:
            return Verdict("key-too-new", f"{name} needs Slurm {word.added}", exits=True)
        if version >= word.removed:
            return Verdict("key-removed", f"Slurm {word.removed} removed {name}{instead}", exits=True)
        if bad := _bad_value(key, name, value, version, is_in_force):
            return bad
        if version >= word.ignored:
            return Verdict("key-obsolete", f"{name} does nothing from Slurm {word.ignored}{instead}", exits=False)
        if version >= word.renamed:
            return Verdict("key-renamed", f"{name} is an old name{instead}", exits=False)
        return None

    def _unknown_key(self, section: str, name: str) -> Verdict:
        """A key that is much like one of Slurm's is a mistake. Any other may come from a vendor's patch."""
        if (section, name) not in self._unknown:
            keys, lower = keys_of(section), name.lower()
            message, certain = f"{clip(name)} is not a key of {section}", False
            if home := next((other for other in SECTIONS if lower in keys_of(other)), None):
                message, certain = f"{name} is a key of {home}, and not of {section}", True
            elif len(self._unknown) < MAX_SUGGESTIONS:
                slip = one_slip_from(lower, keys)
                if meant := slip or closest(lower, keys):
                    message += f" (did you mean {keys[meant].word.name}?)"
                    certain = bool(slip) or self._is_tested
            self._unknown[section, name] = Verdict("unknown-key", message, True, certain)
        return self._unknown[section, name]


def _bad_value(key: Key, name: str, value: str, version: str, is_in_force: bool) -> Verdict | None:
    kind = KINDS.get(key.kind)
    if kind is None or not (is_in_force or isinstance(kind, Number) or key.kind in ("yes-no", "fraction")):
        return None
    bad = kind.judge(value, version)
    if bad is None:
        return None
    id = "value-invalid" if bad.exits else "value-ignored"
    return Verdict(id, f"{name}={clip(value)} {bad.cause}", bad.exits, bad.certain)


def _tested_around(version: str) -> tuple[str, ...]:
    """The release itself if it was tested, or else the tested ones on both sides. Empty if one side has none."""
    older = [release for release in TESTED_RELEASES if release <= version]
    newer = [release for release in TESTED_RELEASES if release >= version]
    return (older[-1], newer[0]) if older and newer else ()
