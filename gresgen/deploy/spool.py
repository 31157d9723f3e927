"""Hand reports and plans from one task to the next through a run's scratch folder.

As Ansible variables they would be copied and templated for every host, at a cost that grows with the fleet.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gresgen.common.content import digest, to_bytes, to_text
from gresgen.deploy.places import Places
from gresgen.facts import codec
from gresgen.facts.schema import Facts

T = TypeVar("T")


class Report(Struct):
    """What a host said. Without an observation, it did not answer."""

    host: str
    node: str
    look: dict[str, Any]
    places: Places | None = None
    settings_digest: str | None = None
    observation: dict[str, Any] | None = None
    survey: dict[str, Any] | None = None
    # Whether a render has taken its facts in.
    settled: bool = False

    def facts(self) -> Facts:
        return codec.from_observation(self.node, self.observation or {}, f"the facts of {self.node}")


class Edit(Struct):
    """`text` is a key for Spool.text, or None to remove the file. gresgen.node.installed.apply explains the rest."""

    path: str
    text: str | None
    expected: str | None
    mode: int | None = None
    backup: bool = False


class Plan(Struct):
    facts_dir: str = ""
    error: str | None = None
    edits: list[Edit] = msgspec.field(default_factory=list)
    run_boot: bool = False
    force_modes: bool = False
    reload_units: bool = False
    rebuild_initramfs: bool = False
    # Of drain, restart and reboot.
    needs: list[str] = msgspec.field(default_factory=list)

    @property
    def has_work(self) -> bool:
        return bool(self.edits or self.run_boot)


class Spool:
    def __init__(self, scratch: str) -> None:
        self._folder = Path(scratch, "gresgen")
        self._keys: dict[str, str] = {}

    def put(self, host: str, record: Report | Plan) -> None:
        # The standard encoder, because a site's file may hold bytes that are not UTF-8.
        self._write(self._path(type(record), host), json.dumps(msgspec.to_builtins(record)).encode())

    def get(self, kind: type[T], host: str) -> T | None:
        with contextlib.suppress(FileNotFoundError):
            return msgspec.convert(json.loads(self._path(kind, host).read_bytes()), kind)
        return None

    def reports(self) -> list[Report]:
        paths = sorted(self._folder.glob("Report/*"))
        return [msgspec.convert(json.loads(path.read_bytes()), Report) for path in paths]

    def keep_text(self, text: str) -> str:
        """Stores a text once, however many hosts get it."""
        if text not in self._keys:
            self._keys[text] = digest(to_bytes(text))
            self._write(self._folder / "text" / self._keys[text], to_bytes(text))
        return self._keys[text]

    def text(self, key: str) -> str:
        return to_text((self._folder / "text" / key).read_bytes())

    def _path(self, kind: type, host: str) -> Path:
        return self._folder / kind.__name__ / f"{quote(host, safe='')}.json"

    def _write(self, path: Path, content: bytes) -> None:
        os.makedirs(path.parent, exist_ok=True)
        path.write_bytes(content)
