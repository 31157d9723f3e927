"""Read facts as they were at a git revision, without touching the working tree."""

import os
import subprocess
import tempfile

from gresgen.errors import GresgenError, printable
from gresgen.facts import codec, store
from gresgen.facts.schema import Facts


def is_folder(path: str) -> bool:
    """Say whether the path is a facts directory. One that the working tree lacks is told by its name."""
    return os.path.isdir(path) or not (os.path.exists(path) or path.endswith(".json"))


def read_revision(revision: str, path: str, progress: store.Progress = iter) -> dict[str, Facts]:
    """Read the facts directory or file at `path` from a revision. The working tree need not have it now."""
    one_file = not is_folder(path)
    folder = os.path.normpath(path)
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder) or os.curdir
    inside = os.path.relpath(path, folder) + ("" if one_file else "/")
    git = ["git", "--literal-pathspecs", "-C", folder]
    listing = subprocess.run([*git, "ls-tree", "-zl", "--end-of-options", revision, inside], capture_output=True)
    if listing.returncode:
        cause = os.fsdecode(listing.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
        raise GresgenError(printable(f"{path} at {revision}: git: {cause}"))
    blobs = {}
    for entry in os.fsdecode(listing.stdout).split("\0")[:-1]:
        fields, _, name = entry.partition("\t")
        _, kind, blob, size = fields.split()
        if kind == "blob" and (one_file or store.is_facts_name(os.path.basename(name))):
            source = printable(f"{revision}:{os.path.join(folder, name)}")
            if int(size) > store.MAX_FACTS_BYTES:
                raise GresgenError(f"{source}: larger than a facts file can be")
            blobs[source] = blob
    if not blobs:
        raise GresgenError(printable(f"{path}: git has no facts there at {revision}"))
    fleet = {}
    # The requests come from a file, so that neither side waits on a full pipe.
    with tempfile.TemporaryFile("w+") as requests:
        requests.writelines(f"{blob}\n" for blob in blobs.values())
        requests.seek(0)
        with subprocess.Popen([*git, "cat-file", "--batch"], stdin=requests, stdout=subprocess.PIPE) as reader:
            assert reader.stdout
            for source in progress(list(blobs)):
                length = reader.stdout.readline().strip().rpartition(b" ")[2]
                if not length.isdigit():
                    raise GresgenError(f"{source}: git cannot read it")
                facts = _decode(reader.stdout.read(int(length) + 1)[:-1], source)
                fleet[facts.node] = facts if one_file else store.check_filename(facts, source)
    return fleet


def _decode(content: bytes, source: str) -> Facts:
    try:
        return codec.decode(content.decode("utf-8-sig"), source)
    except UnicodeDecodeError as error:
        raise GresgenError(f"{source}: not UTF-8 text") from error
