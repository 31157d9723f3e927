"""A facts directory: FACTS_DIR/<node>.json."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterable, Iterator

from gresgen.common import atomic
from gresgen.errors import GresgenError
from gresgen.facts import codec
from gresgen.facts.fleet_decoder import FleetDecoder
from gresgen.facts.schema import Facts, empty_facts
from gresgen.util.files import MIB, StrPath, read_text

MAX_FACTS_BYTES = 4 * MIB
RETIRED = "retired"

# Wraps a long list of paths, to show how far the reading has come.
Progress = Callable[[list[str]], Iterable[str]]


def facts_path(folder: StrPath, node: str) -> str:
    return os.path.join(folder, f"{codec.check_node_name(node)}.json")


def is_facts_name(name: str) -> bool:
    """Whether a file counts as facts. NODE.JSON does, so that it is refused by its name and not passed over."""
    return name.lower().endswith(".json") and not name.startswith(".")


def read_file(path: StrPath) -> Facts:
    return codec.decode(read_text(path, MAX_FACTS_BYTES), os.fspath(path))


def read_fleet_file(path: str, decoder: FleetDecoder) -> Facts:
    """Read one file of a facts directory."""
    return check_filename(decoder.decode(read_text(path, MAX_FACTS_BYTES), path), path)


def read_node(folder: StrPath, node: str) -> Facts | None:
    path = facts_path(folder, node)
    return check_filename(read_file(path), path) if os.path.exists(path) else None


def read_all(source: StrPath, progress: Progress = iter) -> dict[str, Facts]:
    """The facts of a directory, or of one file, by node."""
    if not os.path.isdir(source):
        facts = read_file(source)
        return {facts.node: facts}
    prefix = os.path.join(source, "")
    paths = [prefix + name for name in sorted(os.listdir(source)) if is_facts_name(name)]
    decoder = FleetDecoder()
    fleet = (read_fleet_file(path, decoder) for path in progress(paths))
    return {facts.node: facts for facts in fleet}


def check_filename(facts: Facts, path: str) -> Facts:
    """Refuse facts whose file is not named after their node, so that no node has two files."""
    if path.rpartition("/")[2] != f"{facts.node}.json":
        raise GresgenError(f"{path}: node: the facts of {facts.node} belong in a file named {facts.node}.json")
    return facts


@contextlib.contextmanager
def locked(folder: StrPath) -> Iterator[None]:
    """Make the folder, and keep other writers out of it. The kernel drops the lock of a killed run."""
    os.makedirs(folder, exist_ok=True)
    # NFS locks files, and not folders.
    path = os.path.join(folder, ".lock")
    while True:
        with open(path, "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            # The run that we waited for has removed this file, so that none is left for git to see.
            if not _is_at(lock.fileno(), path):
                continue
            try:
                yield
            finally:
                os.unlink(path)
            return


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def write(folder: StrPath, facts: Facts) -> None:
    """Store a node's facts, and end its retirement. Call it under locked()."""
    atomic.write(facts_path(folder, facts.node), codec.encode(facts))
    with contextlib.suppress(FileNotFoundError):
        os.unlink(facts_path(os.path.join(folder, RETIRED), facts.node))


def retire(folder: StrPath, node: str) -> None:
    """Move a node's facts to retired/, which tells a play that its lines may go. Call it under locked()."""
    path, retired = facts_path(folder, node), facts_path(os.path.join(folder, RETIRED), node)
    os.makedirs(os.path.dirname(retired), exist_ok=True)
    if os.path.exists(path):
        os.replace(path, retired)
    elif not os.path.exists(retired):
        atomic.write(retired, codec.encode(empty_facts(node)))


def retired_nodes(folder: StrPath) -> set[str]:
    retired = os.path.join(folder, RETIRED)
    names = os.listdir(retired) if os.path.isdir(retired) else []
    return {name.removesuffix(".json") for name in names if is_facts_name(name)}
