"""Take our edit out of a site's file, and keep what the site has changed there since."""

import difflib
from typing import Dict, Iterator, List, Optional, Tuple


class SiteEditedOurLines(Exception):
    """Its argument is the first line of ours that is no longer as we wrote it."""


def unmerge(before: Optional[str], after: str, now: Optional[str]) -> Optional[str]:
    """Our edit turned `before` into `after`. Return what `now` would be without it. None stands for no file."""
    if now == after:
        return before
    if now is None or now == before:
        return now
    theirs, ours, lines = ((text or "").splitlines(keepends=True) for text in (before, after, now))
    position = _positions_now(ours, lines)
    result = list(lines)
    for first, end, original in reversed(list(_our_changes(ours, theirs))):
        found = [position[number] for number in range(first, end) if number in position]
        if first == end:
            following = min((at for number, at in position.items() if number >= first), default=len(lines))
            result[following:following] = [line for line in original if line not in lines]
        elif len(found) == end - first == found[-1] - found[0] + 1:
            result[found[0] : found[-1] + 1] = original
        elif not _was_undone(ours[first:end], original, lines):
            raise SiteEditedOurLines(next((line for line in ours[first:end] if line.strip()), "").strip())
    return _joined(result, "\r\n" if "\r\n" in now else "\n")


def _positions_now(ours: List[str], lines: List[str]) -> Dict[int, int]:
    """For each line of the file as we left it that is still there, its position among `lines`."""
    position: Dict[int, int] = {}
    for start, start_now, size in difflib.SequenceMatcher(None, ours, lines, autojunk=False).get_matching_blocks():
        position.update(zip(range(start, start + size), range(start_now, start_now + size)))
    return position


def _joined(lines: List[str], line_end: str) -> str:
    """Join lines. A file that ended without a line break may have been added to, so such a line gets one."""
    return "".join([line if line.endswith("\n") else line + line_end for line in lines[:-1]] + lines[-1:])


def _our_changes(ours: List[str], theirs: List[str]) -> Iterator[Tuple[int, int, List[str]]]:
    """Yield each range of lines that we wrote, with the lines that stood there before."""
    for kind, first, end, start, stop in difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
        if kind != "equal":
            yield first, end, theirs[start:stop]


def _was_undone(ours: List[str], original: List[str], lines: List[str]) -> bool:
    """Whether the site has itself put its lines back, and left none that starts like one that we added."""
    starts = {line.replace("=", " ").split()[0] for line in ours if line.replace("=", " ").strip()}
    left = [line for line in lines if starts.intersection(line.replace("=", " ").split()[:1])]
    return set(original) <= set(lines) and set(left) <= set(original)
