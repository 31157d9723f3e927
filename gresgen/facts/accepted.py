"""Remember the losses that were accepted, for as long as they last.

FACTS_DIR/before-loss/<node>.json has the node's earlier facts. What its stored facts lack of those is the loss.
"""

import os
from collections.abc import Iterator, Mapping

from gresgen.facts import store
from gresgen.facts.losses import losses_between
from gresgen.facts.network import with_stored_nics
from gresgen.facts.schema import Facts
from gresgen.util.files import StrPath

FOLDER = "before-loss"


def remember(folder: StrPath, before: Facts | None, now: Facts) -> None:
    """Call it under store.locked(), before `now` is stored in the place of `before`."""
    kept_in = os.path.join(folder, FOLDER)
    kept = store.read_node(kept_in, now.node)
    if kept and _describe(kept, now):
        return
    if before and _describe(before, now):
        os.makedirs(kept_in, exist_ok=True)
        store.write(kept_in, before)
    elif kept:
        os.unlink(store.facts_path(kept_in, now.node))


def losses(folder: StrPath, stored: Mapping[str, Facts]) -> Iterator[tuple[str, str]]:
    """Each of these nodes that still has an accepted loss, with its wording."""
    kept_in = os.path.join(folder, FOLDER)
    for name, kept in store.read_all(kept_in).items() if os.path.isdir(kept_in) else ():
        if name in stored and (text := _describe(kept, stored[name])):
            yield name, text


def _describe(before: Facts, now: Facts) -> str:
    found = losses_between(before, now)
    return "; ".join([*found.values(), *with_stored_nics(before.network, now.network)[1]])
