"""What one task of a play hands to the next: each host's report and plan, in a scratch folder of the run.

As Ansible variables they would be copied and templated for every host, at a cost that grows with the fleet.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gresgen.common.content import digest, to_bytes, to_text
from gresgen.deploy.install_paths import InstallPaths
from gresgen.deploy.protocol import Edit, LookRequest, Survey
from gresgen.facts import codec
from gresgen.facts.schema import Facts


class Inspection(Struct):
    """What a host has installed. The plan compares with `before`, and edits files as they are `now`."""

    paths: InstallPaths
    before: Survey
    # Set once this run has changed something there.
    after: Survey | None = None

    @property
    def now(self) -> Survey:
        return self.after or self.before


class HostReport(Struct, eq=False):
    """What a host said. Without an observation, it did not answer."""

    host: str
    # The name that gresgen_node_name gave it, until the fleet's step has found the scheduler's.
    node: str
    request: LookRequest
    name_is_explicit: bool = False
    settings_digest: str | None = None
    hostname: str | None = None
    # The name that a scheduler's daemon gives itself there, whatever the scheduler's server lists.
    daemons_name: str | None = None
    observation: dict[str, Any] | None = None
    inspection: Inspection | None = None
    # Whether a step for the fleet has dealt with it, and why the host then failed.
    planned: bool = False
    failure: str | None = None

    def facts(self) -> Facts:
        node = codec.check_node_name(self.node)
        return codec.from_observation(node, self.observation or {}, f"the facts of {node}")


class HostWork(Struct, kw_only=True):
    """An install or a removal on one host, and how it went. With an `error`, the host fails and nothing is done."""

    # The hosts, Slurm's controllers, on which the work must have succeeded first.
    waits_for: list[str] = msgspec.field(default_factory=list)
    # The error for a host on which a Torque job has started since the plan, if the work needs an idle host.
    refusal_if_busy: str | None = None
    # The task's result, once it has worked.
    result: dict[str, Any] | None = None
    error: str | None = None


class HostPlan(HostWork):
    """What to install on one host."""

    node: str
    facts_dir: str = ""
    edits: list[Edit] = msgspec.field(default_factory=list)
    run_boot: bool = False
    force_modes: bool = False
    reload_units: bool = False
    rebuild_initramfs: bool = False
    # Of drain, restart and reboot.
    needs: list[str] = msgspec.field(default_factory=list)
    # The node's new facts, where they go into `facts_dir` only after the install.
    facts_to_store: Facts | None = None
    # Whether an install task on the host itself will come, which then tells how an earlier one went.
    has_own_task: bool = False

    @property
    def has_work(self) -> bool:
        return bool(self.edits or self.run_boot)


PerHost = TypeVar("PerHost", bound=Struct)


class RunState:
    def __init__(self, scratch: str) -> None:
        self._folder = Path(scratch, "gresgen")
        self._digests: dict[str, str] = {}
        self._texts: dict[str, str] = {}

    def put(self, host: str, value: Struct) -> None:
        # The standard encoder, because a site's paths may hold bytes that are not UTF-8.
        self._write(self._path(type(value), host), json.dumps(msgspec.to_builtins(value)).encode())

    def get(self, kind: type[PerHost], host: str) -> PerHost | None:
        with contextlib.suppress(FileNotFoundError):
            return msgspec.convert(json.loads(self._path(kind, host).read_bytes()), kind)
        return None

    def forget_plan(self, host: str) -> None:
        self._path(HostPlan, host).unlink(missing_ok=True)

    def reports(self) -> list[HostReport]:
        paths = sorted(self._folder.glob("HostReport/*.json"))
        return [msgspec.convert(json.loads(path.read_bytes()), HostReport) for path in paths]

    def keep_text(self, text: str) -> str:
        """Store a text once, however many hosts have or get it, and return its digest."""
        if text not in self._digests:
            key = self._digests[text] = digest(to_bytes(text))
            if not self.has_text(key):
                self._write(self._folder / "text" / key, to_bytes(text))
        return self._digests[text]

    def has_text(self, key: str) -> bool:
        return (self._folder / "text" / key).exists()

    def text(self, key: str) -> str:
        if key not in self._texts:
            self._texts[key] = to_text((self._folder / "text" / key).read_bytes())
        return self._texts[key]

    def installed_text(self, survey: Survey, path: str) -> str | None:
        """The text of a host's file; None if there is no such file."""
        return self.text(survey.files[path].digest) if path in survey.files else None

    @contextlib.contextmanager
    def fetching(self, key: str) -> Iterator[None]:
        """Keep other hosts' workers from fetching the same text at the same time."""
        (self._folder / "locks").mkdir(parents=True, exist_ok=True)
        with open(self._folder / "locks" / key, "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _path(self, kind: type, host: str) -> Path:
        return self._folder / kind.__name__ / f"{quote(host, safe='')}.json"

    def _write(self, path: Path, content: bytes) -> None:
        # Other workers read while this one writes.
        os.makedirs(path.parent, exist_ok=True)
        staged = path.with_name(f".{os.getpid()}")
        staged.write_bytes(content)
        staged.replace(path)
