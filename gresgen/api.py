"""gresgen as a library; see docs/reference/library.md. Each function imports what it needs, for a fast start."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from gresgen import __version__ as __version__
from gresgen.errors import GresgenError as GresgenError

if TYPE_CHECKING:
    from threading import Event

    from gresgen.adopt.adoption import Adoption
    from gresgen.drift.report import DriftReport
    from gresgen.facts.schema import Facts
    from gresgen.lint.run import Result
    from gresgen.output import OutputChange
    from gresgen.settings.site import Site
    from gresgen.targets.rendering import Rendering
    from gresgen.util.files import StrPath
    from gresgen.verify.report import VerifyReport

VERIFY_PARALLEL, VERIFY_SECONDS = 8, 600


def load_facts(source: StrPath, progress: Callable[[list[str]], Iterable[str]] = iter) -> dict[str, Facts]:
    """Read a facts directory or one facts file, by node. An empty directory is an error, not a fleet without GPUs."""
    from gresgen.facts import store

    fleet = store.read_all(source, progress)
    if not fleet:
        raise GresgenError(f"{source}: holds no facts (NODE.json); make them with gresgen collect or gresgen import")
    return fleet


def load_settings(source: StrPath | dict[str, Any] | None = None) -> Site:
    """Check the settings of a YAML file or a dict. With None, return the defaults."""
    from gresgen.settings.schema import DEFAULT_TARGETS
    from gresgen.settings.site import Site

    site = Site(source) if source is None or isinstance(source, dict) else Site.read(source)
    # The table imports every target, and the default name needs no check.
    if any(part.targets != DEFAULT_TARGETS for part in site.sections):
        from gresgen.targets.table import check_target_names

        check_target_names(site)
    return site


def render(facts: Mapping[str, Facts], settings: Site | None = None, only: str | None = None) -> Rendering:
    """Make and lint the files of every target, or of `only` one. Nothing is written."""
    from gresgen.render import render

    return render(facts.values(), settings, only)


def as_in_play(rendering: Rendering, facts_dir: StrPath, out: StrPath) -> Rendering:
    """Add the Slurm lines that the last play from `facts_dir` kept. It is an error if a node's lines would be lost."""
    from gresgen.deploy.records.without_hosts import as_in_play

    return as_in_play(rendering, str(facts_dir), str(out))


def slurm_data(facts_dir: StrPath, settings: Site | None = None) -> dict[str, Any]:
    """Slurm's lines as plain data, as schemas/slurm.schema.json describes it. They are those that a play gives."""
    import msgspec

    from gresgen.deploy.records.without_hosts import slurm_data

    return msgspec.structs.asdict(slurm_data(str(facts_dir), settings or load_settings()))


def write(
    rendering: Rendering,
    out: StrPath,
    check: bool = False,
    replace_foreign: bool = False,
    *,
    replace_with: str = "replace_foreign=True",
) -> list[OutputChange]:
    """Bring the folder `out` in step with a rendering, and return what differed. With `check`, write nothing.

    `replace_with` is what a refusal calls `replace_foreign`, for a caller whose users know it by another name.
    """
    from gresgen import output

    changes = output.compare(rendering, out)
    if not check:
        if not replace_foreign:
            output.check_replaceable(changes, out, replace_with)
        output.apply(changes, out)
    return changes


def lint(
    paths: Sequence[StrPath],
    facts: Mapping[str, Facts] | None = None,
    settings: Site | None = None,
    slurm_version: str | None = None,
    ignore: Collection[str] = (),
) -> Result:
    """Lint files and folders, and the settings. With `facts`, also compare the files with the hardware."""
    from gresgen.formats.sources import Source
    from gresgen.lint import run
    from gresgen.lint.context import Context

    run.check_rule_ids(ignore, "ignore")
    run.check_slurm_version(slurm_version, "slurm_version")
    fleet, sources = None, []
    if facts is not None:
        from gresgen.normalize.borrowed import borrow
        from gresgen.normalize.fleet import normalize

        borrowed = borrow(facts.values(), settings) if settings else ()
        fleet = normalize(facts.values(), settings, borrowed=borrowed, as_declared=True)
    context = Context(fleet, settings, slurm_version, ignore)
    if settings is not None:
        from gresgen.lint.rules import settings as settings_rules

        run.check_rule_ids(settings.settings.lint.ignore, f"{settings.source}: lint.ignore")
        sources = [Source.read(settings.source) if settings.is_file else Source(settings.source, "")]
        settings_rules.lint(settings, sources[0], settings.lines, context)
    return run.lint_paths(list(map(str, paths)), context, sources)


def diff(
    old: Mapping[str, Facts], new: Mapping[str, Facts], settings: Site | None = None, file_diffs: bool = False
) -> DriftReport:
    """Say what changed between two sets of facts, and whether it matters."""
    from gresgen.drift.compare import compare

    return compare(old, new, settings or load_settings(), file_diffs=file_diffs)


def adopt(
    slurm_dir: StrPath,
    facts: Mapping[str, Facts],
    settings: Site | None = None,
    slurm_version: str | None = None,
    move_node_lines: bool = False,
) -> Adoption:
    """Derive the settings that keep a folder's Slurm site as it is, or what `settings` lack. Nothing is written."""
    from gresgen.adopt.adoption import adopt
    from gresgen.adopt.site_files import files_in_folder

    files = files_in_folder(str(slurm_dir), list(facts))
    return adopt([files], facts.values(), settings, slurm_version=slurm_version, move_node_lines=move_node_lines)


def verify(
    facts: Mapping[str, Facts] | None = None,
    nodes: str | None = None,
    srun_options: Sequence[str] = (),
    parallel: int = VERIFY_PARALLEL,
    deadline: float = VERIFY_SECONDS,
    progress: Callable[[int, int], None] | None = None,
    stop: Event | None = None,
) -> VerifyReport:
    """Run short Slurm jobs on a host list, or on one node of each kind, and judge what they get.

    `progress` is told how many nodes are done, and of how many. Setting `stop` cancels the jobs and ends the run.
    """
    from threading import Event

    from gresgen.verify import run

    return run.verify(facts or {}, nodes, srun_options, parallel, deadline, progress, stop or Event())


def for_ansible(part: Literal["steps", "lookup", "role_variables"]) -> ModuleType:
    """Return the module for the actions, the lookup or the filters. It serves the collection of this version alone."""
    return importlib.import_module(f"gresgen.deploy.{part}")
