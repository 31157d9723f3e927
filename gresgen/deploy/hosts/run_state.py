"""What one task of a play hands to the next: each host's report and plan, in a scratch folder of the run.

As Ansible variables they would be copied and templated for every host, at a cost that grows with the fleet.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gresgen.common.content import digest, to_bytes, to_text
from gresgen.errors import GresgenError
from gresgen.facts import codec
from gresgen.facts.schema import Facts
from gresgen.plan.install.host_files import HostPlan
from gresgen.plan.state.install_paths import InstallPaths
from gresgen.protocol import LookRequest, ModprobeSurvey, ServiceSurvey, Survey
from gresgen.targets.table import SCHEDULERS


class Inspection(Struct):
    """What a host has installed."""

    paths: InstallPaths
    before: Survey
    # Set once this run has changed something there.
    after: Survey | None = None


# What stands for the files of a host that was asked only for its hardware.
NOT_INSPECTED = Inspection(
    InstallPaths("", "", dict.fromkeys(SCHEDULERS, "")),
    Survey({}, {}, {}, [], False, [], False, False, False, False, ModprobeSurvey([], []), {}),
)


class HostReport(Struct, eq=False):
    """What a host said. Without an observation, it did not answer."""

    host: str
    # The name that gresgen_node_name gave it, until the fleet's step has found the scheduler's.
    node: str
    request: LookRequest
    name_is_explicit: bool = False
    settings_digest: str | None = None
    hostname: str | None = None
    observation: dict[str, Any] | None = None
    inspection: Inspection | None = None
    service: ServiceSurvey | None = None
    # Whether a step for the fleet has dealt with it, and why the host then failed.
    planned: bool = False
    failure: str | None = None

    def facts(self, node: str) -> Facts:
        codec.check_node_name(node)
        return codec.from_observation(node, self.observation or {}, f"the facts of {node}")


class HostWork(Struct, kw_only=True):
    """An install or a removal on one host, and how it went. With an `error`, the host fails and nothing is done."""

    # The task's result, once it has worked.
    result: dict[str, Any] | None = None
    error: str | None = None


class HostInstall(HostWork):
    node: str
    plan: HostPlan
    facts_dir: str = ""
    # The node's new facts, where they go into `facts_dir` only after the install.
    facts_to_store: Facts | None = None
    # Whether an install task on the host itself will come, which then tells how an earlier one went.
    has_own_task: bool = False
    # Whether its slurmd is known to have the lines that are installed before this work.
    is_loaded: bool = False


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
        self._path(HostInstall, host).unlink(missing_ok=True)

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


def carry_out_once(
    state: RunState, host: str, work: HostWork, carry_out: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """Return the result of the work, or raise its error. Either is stored, and a later call gives the same.

    Slurm's controller is changed ahead of the other hosts. Its own task comes later, and then only tells how that went.
    """
    if work.error:
        raise GresgenError(work.error)
    if work.result is None:
        try:
            work.result = carry_out()
        except Exception as error:
            work.error = str(error)
            raise
        finally:
            state.put(host, work)
    return work.result


def ahead_of_own_task(carry_out: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Do a host's work from a task that runs once for all hosts. That task's failure would fail every host."""
    with contextlib.suppress(GresgenError):
        carry_out()
    return {"changed": False}
